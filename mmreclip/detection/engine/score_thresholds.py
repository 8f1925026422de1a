"""Estimating each class's score threshold from a detector's output on unlabeled images."""

from collections.abc import Sequence

import torch
from mmengine.structures import InstanceData
from torch import Tensor

FLOOR_RATIO = 0.25  # of an image's typical best score; lower scores are certainly background
PRIOR_BOX_COUNT = 20  # a class with this many boxes gets half its own threshold, half the pooled
MAX_DEVIATION = 0.25  # of a class's threshold from the pooled one, as a fraction of the latter


def compute_otsu_threshold(scores: Tensor) -> float:
    """Return the value that splits (N,) scores with the least within-group variance (Otsu)."""
    ordered = scores.double().sort().values
    if len(ordered) < 2:
        return float(ordered[0])
    lower_counts = torch.arange(1, len(ordered))
    offsets = (ordered - ordered.mean()).cumsum(0)[:-1]
    split = int((offsets.square() / (lower_counts * (len(ordered) - lower_counts))).argmax())
    return float(ordered[split : split + 2].mean())


def compute_typical_best_score(detections: Sequence[InstanceData]) -> float:
    """Return the upper quartile of the images' best scores, which holds if most show no object."""
    scores = [each.scores.max() for each in detections if len(each)]
    return float(torch.stack(scores).quantile(0.75)) if scores else 0.0


def estimate_thresholds(detections: Sequence[InstanceData], defaults: Tensor) -> Tensor:
    """Return the (K,) thresholds for images' `scores` and `labels`, or `defaults` without any.

    Multiplying all scores by a factor multiplies the thresholds by it, so the rule applies to
    softmax heads, whose confident boxes score near 1, and to OWL-ViT, whose boxes score near 0.3.
    A class's own estimate is shrunk towards the pooled one: a class that the images do not contain
    has only false positives to split.
    """
    detections = [each for each in detections if len(each)]
    if not detections:
        return defaults.clone()
    scores, labels = (
        torch.cat([each.get(key) for each in detections]).cpu() for key in ('scores', 'labels')
    )
    is_candidate = scores >= FLOOR_RATIO * compute_typical_best_score(detections)
    pooled = compute_otsu_threshold(scores[is_candidate])
    thresholds = torch.full_like(defaults, pooled)
    for label in labels[is_candidate].unique().tolist():
        class_scores = scores[is_candidate & (labels == label)]
        weight = len(class_scores) / (len(class_scores) + PRIOR_BOX_COUNT)
        thresholds[label] += weight * (compute_otsu_threshold(class_scores) - pooled)
    return thresholds.clamp((1 - MAX_DEVIATION) * pooled, (1 + MAX_DEVIATION) * pooled)
