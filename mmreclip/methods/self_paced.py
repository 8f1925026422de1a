"""Class-balanced selection of confident pseudo-labels, for self-training in rounds."""

import torch
from torch import Tensor


def select_most_confident(labels: Tensor, scores: Tensor, fraction: float) -> Tensor:
    """Return the (N,) mask of the highest-scored `fraction` of each class's rows.

    A threshold for all classes would drop the classes that the model finds hard, which have the
    most to gain. Counts are rounded down, because a class's only row is often a false one of an
    absent class. If that selects no row, all are selected. Ties go to the earlier row.

    Args:
        labels: (N,) class indices.
        scores: (N,) confidences.
        fraction: above 0, and at most 1.
    """
    order = scores.argsort(descending=True, stable=True)
    order = order[labels[order].argsort(stable=True)]
    counts = labels.bincount()
    ranks = order.argsort() - (counts.cumsum(0) - counts)[labels]
    is_selected = (ranks + 1).double() / counts[labels] <= fraction
    return is_selected if is_selected.any() else torch.ones_like(is_selected)
