"""COCO's average precision on compact arrays.

The result equals that of pycocotools' `COCOeval`, which keeps several dicts for each box and so
needs over 10 GB for 50,000 images.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pycocotools.mask import iou as compute_iou

from mmreclip.storage.matches import UNMATCHED, UNSCORED
from mmreclip.utils.class_map import IGNORE_INDEX
from mmreclip.utils.precision_recall import interpolate_precision

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
MAX_DETECTIONS = 100  # of one class in one image
FALSE_POSITIVE, TRUE_POSITIVE, IGNORED = 0, 1, 2


class GroundTruth(NamedTuple):
    """One image's labels."""

    boxes: np.ndarray  # (M, 4) as x1, y1, x2, y2
    labels: np.ndarray  # (M,) class indices; `IGNORE_INDEX` is a crowd of every class
    is_crowd: np.ndarray  # (M,)


class Predictions(NamedTuple):
    """One image's detections."""

    boxes: np.ndarray  # (N, 4) as x1, y1, x2, y2
    labels: np.ndarray  # (N,)
    scores: np.ndarray  # (N,)


def compute_average_precision(
    images: Sequence[tuple[GroundTruth, Predictions]], class_count: int
) -> np.ndarray:
    """Return the AP from 0 to 1, of shape (thresholds, classes). Classes without boxes get NaN."""
    outcomes = np.concatenate([match_detections(*image) for image in images])
    labels = np.concatenate([predictions.labels for _, predictions in images])
    scores = np.concatenate([predictions.scores for _, predictions in images])
    true_labels = np.concatenate([truth.labels[~truth.is_crowd] for truth, _ in images])
    result = np.full((len(IOU_THRESHOLDS), class_count), np.nan)
    for label, box_count in zip(*np.unique(true_labels, return_counts=True), strict=True):
        indices = np.flatnonzero(labels == label)
        ranked = outcomes[indices[np.argsort(-scores[indices], kind='stable')]]
        result[:, label] = [_integrate_precision(column, box_count) for column in ranked.T]
    return result


def match_detections(truth: GroundTruth, predictions: Predictions) -> np.ndarray:
    """Return each detection's outcome at each IoU threshold, of shape (N, thresholds)."""
    indices = assign_detections(truth, predictions)
    outcomes = np.where(indices >= 0, TRUE_POSITIVE, FALSE_POSITIVE).astype(np.int8)
    outcomes[indices == UNSCORED] = IGNORED
    return outcomes


def assign_detections(truth: GroundTruth, predictions: Predictions) -> np.ndarray:
    """Return the index in `truth` of each detection's match, of shape (N, thresholds).

    A false positive has `UNMATCHED`. A detection in a crowd, or beyond `MAX_DETECTIONS`, has
    `UNSCORED`.
    """
    labels = predictions.labels
    indices = np.full((len(labels), len(IOU_THRESHOLDS)), UNMATCHED, np.int32)
    order = np.argsort(-predictions.scores, kind='stable')
    if len(labels) and len(truth.labels):
        ious = compute_iou(
            _convert_to_xywh(predictions.boxes),
            _convert_to_xywh(truth.boxes),
            truth.is_crowd.tolist(),
        )
        ious[(labels[:, None] != truth.labels) & (truth.labels != IGNORE_INDEX)] = 0
        crowd_ious = ious[:, truth.is_crowd].max(1, initial=0)
        indices[crowd_ious[:, None] >= IOU_THRESHOLDS] = UNSCORED
        # Reversed, since pycocotools takes the last of equally good boxes.
        candidates = np.flatnonzero(~truth.is_crowd)[::-1]
        ious = ious[:, candidates]
        is_unmatched = np.ones((len(IOU_THRESHOLDS), len(candidates)), bool)
        for index in order[ious.max(1, initial=0)[order] >= IOU_THRESHOLDS[0]]:
            available = ious[index] * is_unmatched
            is_match = available.max(1) >= IOU_THRESHOLDS
            columns = available.argmax(1)[is_match]
            is_unmatched[is_match, columns] = False
            indices[index, is_match] = candidates[columns]
    if len(labels) > MAX_DETECTIONS:
        for label in np.unique(labels):
            indices[order[labels[order] == label][MAX_DETECTIONS:]] = UNSCORED
    return indices


def _integrate_precision(outcomes: np.ndarray, box_count: int) -> float:
    """Return the mean interpolated precision of `outcomes`, which are sorted by score."""
    is_correct = outcomes[outcomes != IGNORED] == TRUE_POSITIVE
    return float(interpolate_precision(is_correct, box_count).mean())


def _convert_to_xywh(boxes: np.ndarray) -> np.ndarray:
    converted = boxes.astype(np.float64)
    converted[:, 2:] -= converted[:, :2]
    return converted
