"""Choosing the images whose boxes teach a detector most."""

import torch
from torch import Tensor

from mmreclip.methods.kmeans import cluster_points

UNCERTAIN_RANGE = 0.4  # on either side of a class's threshold, as a fraction of it
SIZE_BOUNDARIES = (0.1, 0.3)  # of a box's side as a fraction of the image's
SIZE_COUNT = len(SIZE_BOUNDARIES) + 1


def compute_uncertainty(
    relative_scores: Tensor, labels: Tensor, relative_sides: Tensor, class_count: int
) -> Tensor:
    """Return one image's uncertainty for each class and box size, (class_count * SIZE_COUNT,).

    A box counts most where its score equals the threshold. The total grows with the square root of
    the boxes' sum, because a crowded image also takes longer to label.

    Args:
        relative_scores: (B,) each box's score divided by its class's threshold.
        labels: (B,) class indices.
        relative_sides: (B,) the square root of each box's area as a fraction of the image's.
    """
    weights = (1 - (relative_scores - 1).abs() / UNCERTAIN_RANGE).clamp(min=0)
    bins = labels * SIZE_COUNT + torch.bucketize(relative_sides, torch.tensor(SIZE_BOUNDARIES))
    totals = torch.zeros(class_count * SIZE_COUNT).index_add_(0, bins, weights)
    return totals / weights.sum().clamp(min=1).sqrt()


def select_uncertain_images(descriptors: Tensor, uncertainty: Tensor, count: int) -> Tensor:
    """Return the (count,) indices of one image from each cluster of similar images.

    Each step adds the image that most increases the sum of the square roots of the chosen images'
    total `uncertainty`, so a class or size that they lack outweighs more of one that they have.

    Args:
        descriptors: (N, d) of the images' appearance.
        uncertainty: (N, C) rows from `compute_uncertainty`.
    """
    clusters, _ = cluster_points(descriptors, count)
    totals = torch.zeros(uncertainty.shape[1])
    is_available, indices = torch.ones(len(clusters), dtype=torch.bool), []
    for _ in range(count):
        index = (totals + uncertainty).sqrt().sum(1).where(is_available, -1).argmax()
        totals += uncertainty[index]
        is_available &= clusters != clusters[index]
        indices.append(index)
    return torch.stack(indices)
