"""Saving which prediction matches which true box, for the report's error analysis."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from mmreclip.detection.evaluation.average_precision import (
    GroundTruth,
    Predictions,
    assign_detections,
)
from mmreclip.storage.matches import Boxes, Matches, write_matches
from mmreclip.utils.images import ImageFile


def save_matches(
    path: Path,
    files: Sequence[ImageFile],
    truths: Sequence[GroundTruth],
    predictions: Sequence[Predictions],
) -> None:
    """Match as AP50 does, and write the result. The sequences have one entry for each image."""

    @cache
    def get_relative_path(directory: Path) -> Path:
        return Path(os.path.relpath(directory.resolve(), path.parent.resolve()))

    true_indices, offset = [], 0
    for truth, detections in zip(truths, predictions, strict=True):
        indices = assign_detections(truth, detections)[:, 0]
        true_indices.append(np.where(indices >= 0, indices + offset, indices))
        offset += len(truth.labels)
    names = [(get_relative_path(file.path.parent) / file.path.name).as_posix() for file in files]
    matches = Matches(
        images=np.array(names),
        sizes=np.array([(file.width, file.height) for file in files]),
        truth=_concatenate_boxes(truths, np.ones(offset)),
        is_crowd=np.concatenate([truth.is_crowd for truth in truths]),
        predictions=_concatenate_boxes(
            predictions, np.concatenate([each.scores for each in predictions])
        ),
        true_indices=np.concatenate(true_indices),
    )
    write_matches(path, matches)


def _concatenate_boxes(images: Sequence[GroundTruth | Predictions], scores: np.ndarray) -> Boxes:
    return Boxes(
        np.arange(len(images), dtype=np.int32).repeat([len(image.labels) for image in images]),
        np.concatenate([image.boxes for image in images], dtype=np.float32),
        np.concatenate([image.labels for image in images]),
        scores,
    )
