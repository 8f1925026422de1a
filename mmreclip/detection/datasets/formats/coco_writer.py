"""Writing COCO JSON."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any

from mmreclip.detection.datasets.formats.records import Annotation, Box
from mmreclip.errors import InputError
from mmreclip.storage.work_dir import WorkDir
from mmreclip.utils.files import atomic_write, read_json, write_json
from mmreclip.utils.images import ImageFile

FORMAT_VERSION = 1  # of the fields under info.mmreclip


def write_coco(
    path: Path,
    images: Sequence[tuple[ImageFile, Iterable[Box | Annotation]]],
    classes: Sequence[str],
    protocol: dict[str, str] | None = None,
    content: str = 'labels',
) -> None:
    """Write COCO JSON with `open_coco`, which describes the other arguments.

    Args:
        images: each image and its boxes (xyxy, in pixels), which may be a lazy iterable.
    """
    root = find_image_root(file.path for file, _ in images)
    with open_coco(path, root, classes, protocol, content) as add_image:
        for file, boxes in images:
            add_image(file, boxes, {})


def find_image_root(paths: Iterable[Path]) -> Path:
    """Return the common directory of the files in `paths`, as an absolute path."""
    return Path(os.path.commonpath({_make_absolute(path).parent for path in paths}))


@contextmanager
def open_coco(
    path: Path,
    root: Path,
    classes: Sequence[str],
    protocol: dict[str, str] | None = None,
    content: str = 'labels',
) -> Iterator[Callable[[ImageFile, Iterable[Box | Annotation], dict[str, Any]], None]]:
    """Yield a function that adds an image, its boxes and further fields of its entry to `path`.

    The file is written atomically, with only one image's annotations in memory at a time. Ids start
    at 1, because pycocotools uses annotation id 0 for no match.

    Args:
        root: from `find_image_root`. File names are relative to it, as labeling tools expect, and
            `info` has its path.
        protocol: how the boxes were derived, for `results.json`.
        content: 'labels', 'pseudo_labels' or 'predictions'. Reading the last needs `min_score`.
    """
    category_ids = {name: category_id for category_id, name in enumerate(classes, 1)}
    metadata = dict(
        format_version=FORMAT_VERSION,
        images=_get_relative_path(path.parent, root),
        protocol=protocol or {},
        content=content,
    )
    header = dict(
        info=dict(mmreclip=metadata),
        licenses=[],
        categories=[dict(id=category_id, name=name) for name, category_id in category_ids.items()],
    )
    image_ids, annotation_ids = count(1), count(1)

    def add_image(
        image: ImageFile, boxes: Iterable[Box | Annotation], fields: dict[str, Any]
    ) -> None:
        name = _make_absolute(image.path).relative_to(root).as_posix()
        image_id = next(image_ids)
        entry = dict(id=image_id, file_name=name, width=image.width, height=image.height, **fields)
        _append_entries(file, [entry])
        _append_entries(
            annotations_file,
            [
                _build_annotation(box, next(annotation_ids), image_id, category_ids[box.name])
                for box in boxes
            ],
        )

    with (
        atomic_write(path) as temporary,
        temporary.open('w', encoding='utf-8', newline='') as file,
        tempfile.TemporaryFile('w+', encoding='utf-8', dir=path.parent) as annotations_file,
    ):
        file.write(json.dumps(header).removesuffix('}') + ', "images": [')
        yield add_image
        file.write('], "annotations": [')
        annotations_file.seek(0)
        shutil.copyfileobj(annotations_file, file)
        file.write(']}\n')


def copy_coco(source: Path, out: Path) -> None:
    """Copy a COCO file from the top of a run's directory to `out`, with paths relative to `out`."""
    content = read_json(source)
    try:
        metadata = content['info']['mmreclip']
        names = [f'{metadata["images"]}/{image["file_name"]}' for image in content['images']]
    except (KeyError, TypeError) as error:
        raise InputError(
            f'{source} no longer has info.mmreclip. An edited file needs no export: give it as '
            '--source.'
        ) from error
    base = WorkDir(source.parent).find_base_directory(source, names)
    metadata['images'] = _get_relative_path(out.parent, (base / metadata['images']).resolve())
    metadata['content'] = 'pseudo_labels'
    for annotation in content['annotations']:  # a labeling tool may drop `info` and keep the scores
        annotation['is_pseudo_label'] = True
    write_json(out, content)


def _make_absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100  keeps links


def _append_entries(file: IO[str], entries: list[dict[str, Any]]) -> None:
    """Append to the items of a JSON array, whose ids count from 1."""
    if entries:
        separator = ', ' * (entries[0]['id'] > 1)
        file.write(separator + json.dumps(entries, allow_nan=False)[1:-1])


def _build_annotation(
    box: Box | Annotation, annotation_id: int, image_id: int, category_id: int
) -> dict[str, Any]:
    x1, y1, x2, y2 = box.corners
    annotation = dict(
        id=annotation_id,
        image_id=image_id,
        category_id=category_id,
        bbox=[round(value, 4) for value in (x1, y1, x2 - x1, y2 - y1)],
        area=round((x2 - x1) * (y2 - y1), 4),
        iscrowd=int(box.crowd),
        segmentation=[],
    )
    if isinstance(box, Annotation) and box.score is not None:
        annotation['score'] = round(box.score, 6)
    return annotation


def _get_relative_path(start: Path, target: Path) -> str:
    """Return the path from `start` to `target`. Links are resolved only if `..` would cross one."""
    relative_path = Path(os.path.relpath(target, start))
    if (start / relative_path).resolve() == target.resolve():
        return relative_path.as_posix()
    return Path(os.path.relpath(target.resolve(), start.resolve())).as_posix()
