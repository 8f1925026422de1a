"""Writing images and their boxes as a YOLO or Pascal VOC dataset, one image at a time."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from itertools import chain, count
from pathlib import Path
from typing import ClassVar
from xml.etree import ElementTree

import yaml
from PIL import ExifTags, Image

from mmreclip.detection.datasets.formats.records import Annotation
from mmreclip.utils.images import read_image

JPEG_QUALITY = 95
MAX_STEM_BYTES = 200


class DatasetWriter:
    """Fills the empty `directory`. Images are in one subdirectory, each under a unique stem."""

    image_directory: ClassVar[str]
    label_directory: ClassVar[str]
    label_suffix: ClassVar[str]
    copied_formats: ClassVar[dict[str, str]]  # the suffix by Pillow's format name

    def __init__(self, directory: Path, classes: Sequence[str]) -> None:
        self.directory, self.classes = directory, classes
        for name in (self.image_directory, self.label_directory):
            (directory / name).mkdir(parents=True)

    def add_image(
        self,
        name: str,
        source: Path | Image.Image,
        size: tuple[int, int],
        boxes: Iterable[Annotation],
    ) -> None:
        """Add an image and its boxes, which are clipped to it. Scores are not written.

        Args:
            name: the preferred stem.
            source: an image file, or an upright RGB image.
            size: the upright image's width and height, in the pixels of `boxes`.
        """
        label_path = self._choose_label_path(name)
        image_path = self._save_image(source, label_path.stem)
        clipped = (box._replace(corners=_clip_corners(box.corners, size)) for box in boxes)
        visible = [box for box in clipped if _has_area(box.corners)]
        self.write_labels(label_path, image_path, size, visible)

    def write_labels(
        self, path: Path, image_path: Path, size: tuple[int, int], boxes: list[Annotation]
    ) -> None:
        raise NotImplementedError

    def _choose_label_path(self, name: str) -> Path:
        """Lists of stems are split at whitespace, and some readers cut a stem at its first dot."""
        stem = os.fsencode(name)[-MAX_STEM_BYTES:].decode(errors='ignore')
        stem = re.sub(r'[\s./\\\x00-\x1f]', '_', stem)
        stems = chain([stem], (f'{stem}_{number}' for number in count(2)))
        paths = (self.directory / self.label_directory / f'{s}{self.label_suffix}' for s in stems)
        return next(path for path in paths if not path.exists())

    def _save_image(self, source: Path | Image.Image, stem: str) -> Path:
        """Copy a file that every library decodes alike, and save any other as an upright JPEG."""
        directory = self.directory / self.image_directory
        if isinstance(source, Path):
            with Image.open(source) as file:
                suffix = self.copied_formats.get(file.format or '')
                is_plain = file.mode == 'RGB' and not file.has_transparency_data
                if suffix and is_plain and file.getexif().get(ExifTags.Base.Orientation, 1) == 1:
                    return shutil.copyfile(source, directory / f'{stem}{suffix}')
            source = read_image(source)
        source.save(path := directory / f'{stem}.jpg', quality=JPEG_QUALITY)
        return path


class YOLOWriter(DatasetWriter):
    """The layout of ultralytics. An image without boxes has an empty label file."""

    image_directory, label_directory, label_suffix = 'images/train', 'labels/train', '.txt'
    copied_formats: ClassVar = {'JPEG': '.jpg', 'PNG': '.png'}

    def __init__(self, directory: Path, classes: Sequence[str]) -> None:
        super().__init__(directory, classes)
        # ultralytics requires the key `val`.
        splits = dict.fromkeys(('train', 'val'), self.image_directory)
        description = yaml.safe_dump(dict(splits, names=dict(enumerate(classes))), sort_keys=False)
        comment = '# These labels are predictions. To measure accuracy, set val to labeled data.\n'
        (directory / 'data.yaml').write_text(comment + description, encoding='utf-8')

    def write_labels(
        self, path: Path, image_path: Path, size: tuple[int, int], boxes: list[Annotation]
    ) -> None:
        lines = []
        for box in boxes:
            x1, y1, x2, y2 = (
                value / side for value, side in zip(box.corners, size * 2, strict=True)
            )
            values = (f'{value:.6f}' for value in ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1))
            lines.append(f'{self.classes.index(box.name)} {" ".join(values)}\n')
        path.write_text(''.join(lines), encoding='utf-8')


class VOCWriter(DatasetWriter):
    """The layout of a VOCdevkit year. Corners are rounded, because most readers need integers."""

    image_directory, label_directory, label_suffix = 'JPEGImages', 'Annotations', '.xml'
    copied_formats: ClassVar = {'JPEG': '.jpg'}

    def __init__(self, directory: Path, classes: Sequence[str]) -> None:
        super().__init__(directory, classes)
        self._list_path = directory / 'ImageSets/Main/train.txt'
        self._list_path.parent.mkdir(parents=True)

    def write_labels(
        self, path: Path, image_path: Path, size: tuple[int, int], boxes: list[Annotation]
    ) -> None:
        root = ElementTree.Element('annotation')
        _add_fields(root, folder=self.image_directory, filename=image_path.name)
        _add_fields(ElementTree.SubElement(root, 'size'), width=size[0], height=size[1], depth=3)
        for box in boxes:
            xmin, ymin, xmax, ymax = corners = tuple(map(round, box.corners))
            if _has_area(corners):
                element = ElementTree.SubElement(root, 'object')
                _add_fields(element, name=box.name, pose='Unspecified', truncated=0, difficult=0)
                bounds = ElementTree.SubElement(element, 'bndbox')
                _add_fields(bounds, xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax)
        ElementTree.indent(root)
        ElementTree.ElementTree(root).write(path, 'utf-8')
        with self._list_path.open('a', encoding='utf-8') as file:
            file.write(f'{path.stem}\n')


DATASET_WRITERS: dict[str, type[DatasetWriter]] = {'yolo': YOLOWriter, 'voc': VOCWriter}


def _add_fields(parent: ElementTree.Element, /, **fields: object) -> None:
    for tag, value in fields.items():
        ElementTree.SubElement(parent, tag).text = str(value)


def _clip_corners(
    corners: Sequence[float], size: tuple[int, int]
) -> tuple[float, float, float, float]:
    x1, y1, x2, y2 = corners
    return max(x1, 0), max(y1, 0), min(x2, size[0]), min(y2, size[1])


def _has_area(corners: Sequence[float]) -> bool:
    return corners[2] > corners[0] and corners[3] > corners[1]
