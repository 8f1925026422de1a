"""COCO's interpolated precision-recall curve."""

import numpy as np

RECALL_THRESHOLDS = np.linspace(0, 1, 101)


def interpolate_precision(
    is_correct: np.ndarray, true_count: int, scores: np.ndarray | None = None
) -> np.ndarray:
    """Return the best precision at or above each of `RECALL_THRESHOLDS`, or 0 if none reaches it.

    Args:
        is_correct: (N,) for one class's predictions, in descending order of score.
        true_count: that class's objects or images in the ground truth, at least 1.
        scores: (N,) in the same order. If given, predictions with equal scores count together.
    """
    true_positives = np.cumsum(is_correct)
    precision = true_positives / (np.arange(1, len(true_positives) + 1) + np.spacing(1))
    if scores is not None:
        precision[:-1][scores[:-1] == scores[1:]] = 0
    envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
    return envelope[np.searchsorted(true_positives / true_count, RECALL_THRESHOLDS)]
