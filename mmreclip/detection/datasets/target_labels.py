"""Reading a detector's `target_labels`: files with the boxes of some of the target's images."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from mmreclip.detection.datasets.formats.assembly import assemble_labels
from mmreclip.detection.datasets.formats.discovery import read_single_file
from mmreclip.detection.datasets.formats.records import Box, Corners, Skipped, add_skipped
from mmreclip.detection.datasets.images import IGNORED_NAMES, BaseDetectionDataset
from mmreclip.engine.domain_pair import PinnedLabels, PseudoLabels
from mmreclip.engine.target_labels import TargetLabelFiles, TargetLabelsConfig, require_class_index
from mmreclip.errors import InputError
from mmreclip.utils.class_map import IGNORE_INDEX, ClassMap
from mmreclip.utils.image_index import ImageIndex


class _Instance(NamedTuple):
    corners: Corners
    label: int
    is_selected: bool  # False for a crowd or an ignored region


def read_pinned_labels(config: TargetLabelsConfig, target: BaseDetectionDataset) -> PinnedLabels:
    """Return the boxes of the images that the files list. One without boxes has no objects.

    Raises:
        InputError: an image is not in `target`, a class is unknown, or two entries conflict.
    """
    files, classes = TargetLabelFiles.from_config(config), target.class_map.classes
    class_map = ClassMap(classes, files.merge, files.ignore, IGNORED_NAMES)
    image_index = ImageIndex(target.get_image_set().paths)
    instances: dict[int, list[_Instance]] = {}
    origins: dict[int, str] = {}
    notes: list[str] = []
    skipped: Skipped = {}
    for path in files.paths:
        labels = assemble_labels(read_single_file(path, image_index, 'train'), files.min_score)
        notes += labels.notes
        add_skipped(skipped, labels.skipped)
        for file, boxes in labels.images:
            index = image_index.get_index(file.path)
            converted = _convert_boxes(boxes, class_map, f'{path}, image {file.path.name}')
            if instances.setdefault(index, converted) != converted:
                raise InputError(
                    f'{file.path} is listed twice with different boxes, in {origins[index]} and '
                    f'in {path}. Keep one entry.'
                )
            origins.setdefault(index, str(path))
    indices = sorted(instances)
    rows = _build_rows({index: instances[index] for index in indices})
    if empty_count := sum(not each for each in instances.values()):
        notes.append(
            f'{empty_count} of the {len(indices)} images have no box, so they are trained as '
            'background. Remove those that were not labeled from the file.'
        )
    counts = dict(zip(classes, rows.count_selected(len(classes)).tolist(), strict=True))
    summary = dict(files.describe(len(indices), counts), notes=notes, skipped=skipped)
    return PinnedLabels(torch.tensor(indices), rows, summary)


def _convert_boxes(boxes: Sequence[Box], class_map: ClassMap, origin: str) -> list[_Instance]:
    """Return the instances in an order that does not depend on the file's."""
    labels = [require_class_index(class_map, box.name, origin) for box in boxes]
    return sorted(
        _Instance(box.corners, max(label, 0), not box.crowd and label != IGNORE_INDEX)
        for box, label in zip(boxes, labels, strict=True)
    )


def _build_rows(instances: dict[int, list[_Instance]]) -> PseudoLabels:
    rows = [(index, each) for index, image in instances.items() for each in image]
    return PseudoLabels(
        torch.tensor([index for index, _ in rows], dtype=torch.long),
        torch.tensor([each.label for _, each in rows], dtype=torch.long),
        torch.ones(len(rows)),
        torch.tensor([each.is_selected for _, each in rows], dtype=torch.bool),
        torch.tensor([each.corners for _, each in rows], dtype=torch.float).view(-1, 4),
    )
