"""A detector's boxes: reading them from a run's COCO files, and showing them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torchvision.ops import box_iou

from mmreclip.report.gallery import Overlay, Tag, merge_tags, shorten_name
from mmreclip.report.run import Run
from mmreclip.storage.matches import Boxes
from mmreclip.storage.run_files import TARGET_PREDICTIONS
from mmreclip.utils.drawing import DEFAULT_DRAWING_THRESHOLD
from mmreclip.utils.files import read_json

MATCH_IOU = 0.5
MAX_OVERLAYS = 100  # of one style in one panel


@dataclass
class ImageBoxes:
    """The boxes of the images `paths`, whose (I, 2) `sizes` are widths and heights in pixels."""

    paths: list[str]
    sizes: np.ndarray
    boxes: Boxes
    classes: Sequence[str]

    def get_indices(self, image_index: int) -> np.ndarray:
        """Return the indices of one image's boxes."""
        column = self.boxes.image_indices
        # With another dtype, NumPy would convert the whole column in each call.
        return np.arange(
            *column.searchsorted(np.array([image_index, image_index + 1], column.dtype))
        )

    def get_image(self, image_index: int) -> Boxes:
        return self.filter_boxes(self.get_indices(image_index)).boxes

    def filter_boxes(self, selection: np.ndarray) -> 'ImageBoxes':
        """Keep all images, and the boxes of a mask or of ascending indices."""
        return replace(self, boxes=Boxes._make(column[selection] for column in self.boxes))

    def filter_scores(self, thresholds: np.ndarray) -> 'ImageBoxes':
        """Keep the boxes whose scores reach their class's entry of the (K,) `thresholds`."""
        return self.filter_boxes(self.boxes.scores >= thresholds[self.boxes.labels])

    def select(self, image_indices: Sequence[int]) -> 'ImageBoxes':
        """Keep the given images, in that order."""
        groups = list(map(self.get_indices, image_indices))
        boxes = self.filter_boxes(np.concatenate(groups)).boxes._replace(
            image_indices=np.arange(len(groups)).repeat(list(map(len, groups)))
        )
        paths = [self.paths[index] for index in image_indices]
        return ImageBoxes(paths, self.sizes[list(image_indices)], boxes, self.classes)

    def create_overlays(
        self, image_index: int, style: str = 'predicted', caption: str = '{name} {score:.2f}'
    ) -> list[Overlay]:
        """Return an image's best boxes, lowest score first. `caption` is a format string."""
        boxes = self.get_image(image_index)
        fractions = (boxes.corners / np.tile(self.sizes[image_index], 2)).clip(0, 1)
        return [
            Overlay(
                fractions[index].tolist(),
                label := int(boxes.labels[index]),
                caption.format(name=shorten_name(self.classes[label]), score=boxes.scores[index]),
                style,
            )
            for index in self._list_shown(boxes)
        ]

    def create_tags(self, image_index: int, kind: int = 0) -> list[Tag]:
        boxes = self.get_image(image_index)
        return merge_tags(
            Tag(int(boxes.labels[index]), float(boxes.scores[index]), kind)
            for index in self._list_shown(boxes)
        )

    def count_boxes(self) -> np.ndarray:
        """Return the (I,) number of boxes in each image."""
        return np.bincount(self.boxes.image_indices, minlength=len(self.paths))

    @staticmethod
    def _list_shown(boxes: Boxes) -> np.ndarray:
        return boxes.scores.argsort(kind='stable')[-MAX_OVERLAYS:]


def compute_ious(first: Boxes, second: Boxes) -> np.ndarray:
    """Return the IoU of each pair, of shape (N, M). Two boxes without area have 0."""
    corners = (torch.from_numpy(boxes.corners).double() for boxes in (first, second))
    return box_iou(*corners).nan_to_num().numpy()


def get_thresholds(run: Run) -> np.ndarray:
    """Return the run's suggested thresholds by the page's classes, and inf for those it lacks."""
    names, thresholds = run.results.classes, np.full(len(run.classes), np.inf)
    thresholds[run.convert_labels(range(len(names)))] = [
        run.results.thresholds.get(name, DEFAULT_DRAWING_THRESHOLD) for name in names
    ]
    return thresholds


def describe_thresholds(run: Run) -> str:
    if run.results.thresholds:
        return "their class's suggested threshold"
    return f'a score of {DEFAULT_DRAWING_THRESHOLD}'


def read_target(run: Run, stage: str) -> ImageBoxes | None:
    return read_coco_boxes(run, f'{TARGET_PREDICTIONS}/{stage}.json')


def read_coco_boxes(run: Run, name: str) -> ImageBoxes | None:
    """Return the content of the run's COCO file `name`, or None if it is absent or was edited."""
    return run.read_file(name, partial(_read_coco, run))


def _read_coco(run: Run, path: Path) -> ImageBoxes:
    content = read_json(path)
    root, images = content['info']['mmreclip']['images'], content['images']
    index_by_id = {image['id']: index for index, image in enumerate(images)}
    annotations = sorted(content['annotations'], key=lambda each: index_by_id[each['image_id']])
    corners = np.array([each['bbox'] for each in annotations], float).reshape(-1, 4)
    corners[:, 2:] += corners[:, :2]
    boxes = Boxes(
        np.array([index_by_id[each['image_id']] for each in annotations], int),
        corners,
        run.convert_labels([each['category_id'] - 1 for each in annotations]),
        np.array([each['score'] for each in annotations], float),
    )
    return ImageBoxes(
        run.locate_images(path, [f'{root}/{image["file_name"]}' for image in images]),
        np.array([(image['width'], image['height']) for image in images]),
        boxes,
        run.classes,
    )
