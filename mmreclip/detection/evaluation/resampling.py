"""AP50 and mAP for resamples of the images, from one matching of detections to labels.

A detection's outcome depends on its own image alone, so a resample only changes its weight.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor

from mmreclip.detection.evaluation.average_precision import (
    FALSE_POSITIVE,
    TRUE_POSITIVE,
    GroundTruth,
    Predictions,
    match_detections,
)
from mmreclip.utils.precision_recall import RECALL_THRESHOLDS


class _Curve(NamedTuple):
    """One class's T true positives at one IoU threshold, best first, over N images."""

    image_indices: np.ndarray  # (T,)
    false_positives: csr_array  # (T, N) counts of those ranked just before each true positive

    @classmethod
    def build(cls, outcomes: np.ndarray, image_indices: np.ndarray, image_count: int) -> '_Curve':
        """Take the (D,) outcomes and image indices of the class's detections, best first."""
        is_true = outcomes == TRUE_POSITIVE
        true_count, rows = int(is_true.sum()), np.cumsum(is_true)
        # A false positive after the last true one changes no interpolated precision.
        is_false = (outcomes == FALSE_POSITIVE) & (rows < true_count)
        entries = np.ones(is_false.sum()), (rows[is_false], image_indices[is_false])
        return cls(image_indices[is_true], csr_array(entries, shape=(true_count, image_count)))

    def integrate(self, weights: np.ndarray, box_counts: Tensor) -> Tensor:
        """Return the (R,) AP for (N, R) image weights, under which the class has `box_counts`."""
        true_positives, false_positives = (
            torch.from_numpy(increments).T.contiguous().cumsum_(1)
            for increments in (weights[self.image_indices], self.false_positives @ weights)
        )
        precision = true_positives / false_positives.add_(true_positives).clamp_(min=1)
        # Column j is the highest precision among the last j true positives.
        envelope = F.pad(precision.flip(1), (1, 0)).cummax(1).values
        recall = true_positives.div_(box_counts.clamp(min=1)[:, None])
        thresholds = torch.from_numpy(RECALL_THRESHOLDS).repeat(len(recall), 1)
        return envelope.gather(1, recall.shape[1] - torch.searchsorted(recall, thresholds)).mean(1)


class ResampledAveragePrecision:
    """A `Statistic` that returns AP50 and mAP in percent, over the classes in each resample."""

    def __init__(self, images: Sequence[tuple[GroundTruth, Predictions]]) -> None:
        outcomes = np.concatenate([match_detections(*image) for image in images])
        scores = np.concatenate([predictions.scores for _, predictions in images])
        labels, image_indices = _concatenate([predictions.labels for _, predictions in images])
        true_labels, true_indices = _concatenate(
            [each.labels[~each.is_crowd] for each, _ in images]
        )
        # For each class: the image index of each true box, and a curve per IoU threshold.
        self.classes: list[tuple[np.ndarray, list[_Curve]]] = []
        for label in np.unique(true_labels):
            rows = np.flatnonzero(labels == label)
            rows = rows[np.argsort(-scores[rows], kind='stable')]
            curves = [
                _Curve.build(column, image_indices[rows], len(images))
                for column in outcomes[rows].T
            ]
            self.classes.append((true_indices[true_labels == label], curves))

    def __call__(self, counts: Tensor) -> Tensor:
        weights = counts.T.contiguous().numpy()
        sums, class_counts = counts.new_zeros(len(counts), 2), counts.new_zeros(len(counts), 1)
        for true_indices, curves in self.classes:
            box_counts = torch.from_numpy(weights[true_indices].sum(0))
            precision = torch.stack([curve.integrate(weights, box_counts) for curve in curves])
            sums += torch.stack([precision[0], precision.mean(0)], 1)
            class_counts[:, 0] += box_counts > 0
        return 100 * sums / class_counts


def _concatenate(labels_by_image: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return all labels, and the index of the image of each."""
    lengths = [len(labels) for labels in labels_by_image]
    return np.concatenate(labels_by_image), np.repeat(np.arange(len(lengths)), lengths)
