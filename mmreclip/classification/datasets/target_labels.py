"""Reading a classifier's `target_labels`: tables that label some of the target's images."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from mmreclip.classification.datasets.image_source import ImageSource
from mmreclip.classification.datasets.image_table import read_table
from mmreclip.classification.datasets.lists import read_label_column
from mmreclip.classification.datasets.soft_labels import build_pseudo_labels
from mmreclip.engine.domain_pair import PinnedLabels
from mmreclip.engine.target_labels import TargetLabelFiles, TargetLabelsConfig, require_class_index
from mmreclip.errors import InputError
from mmreclip.utils.class_map import ClassMap
from mmreclip.utils.image_index import ImageIndex


def read_target_labels(
    config: TargetLabelsConfig, image_source: ImageSource, classes: Sequence[str]
) -> tuple[Tensor, Tensor]:
    """Return the (M,) sorted indices of the labeled target images, and their (M,) class indices.

    A row with a blank label is not labeled.

    Raises:
        InputError: an image is not in the target, a class is unknown, or two rows conflict.
    """
    if not image_source.are_files:
        raise InputError('target_labels names image files, so it needs a target of files.')
    files = TargetLabelFiles.from_config(config)
    class_map, image_index = ClassMap(classes, files.merge), ImageIndex(image_source.names)
    labels: dict[int, tuple[int, str]] = {}  # each image's class, and the row that gave it
    for path in files.paths:
        table = read_table(path)
        names = read_label_column(table, files.label_column)
        rows = [(row, name) for row, name in zip(table.rows, names, strict=True) if name]
        images = image_index.locate_names([row.cells[table.image_column] for row, _ in rows], path)
        for (row, name), image in zip(rows, images, strict=True):
            origin = f'{path}, line {row.line_number}'
            label = require_class_index(class_map, name, origin)
            first_label, first_origin = labels.setdefault(
                image_index.get_index(image), (label, origin)
            )
            if first_label != label:
                raise InputError(
                    f'{image} is {classes[first_label]!r} in {first_origin}, and '
                    f'{classes[label]!r} in {origin}. Keep one.'
                )
    indices = sorted(labels)
    return (
        torch.tensor(indices, dtype=torch.long),
        torch.tensor([labels[index][0] for index in indices], dtype=torch.long),
    )


def read_pinned_labels(
    config: TargetLabelsConfig, image_source: ImageSource, classes: Sequence[str]
) -> PinnedLabels:
    """Return the labels of `read_target_labels` with their record. There must be at least one."""
    indices, labels = read_target_labels(config, image_source, classes)
    counts = dict(zip(classes, labels.bincount(minlength=len(classes)).tolist(), strict=True))
    summary = TargetLabelFiles.from_config(config).describe(len(indices), counts)
    rows = build_pseudo_labels(F.one_hot(labels, len(classes)).float())
    return PinnedLabels(indices, replace(rows, image_indices=indices), summary)
