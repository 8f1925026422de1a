"""Choosing the images whose labels teach a classifier most."""

import torch
from torch import Tensor

from mmreclip.methods.kmeans import cluster_points

UNCERTAIN_FRACTION = 0.1  # of each predicted class
MIN_CANDIDATES_PER_LABEL = 3


def select_representatives(
    features: Tensor, probabilities: Tensor, count: int, excluded: Tensor
) -> Tensor:
    """Return the (count,) indices of the k-means medoids of each class's least certain images.

    Those of larger clusters come first. Certainty is ranked within each predicted class, so that
    a class that is confidently misnamed is sampled too.

    Args:
        features: (N, D) of the target's images, on the CPU.
        probabilities: (N, K) the model's class probabilities.
        count: at most the number of images that are not excluded.
        excluded: (N,) True for an image that must not be chosen.
    """
    candidates = (~excluded).nonzero()[:, 0]
    scores, labels = (each[candidates] for each in probabilities.max(1))
    candidate_count = max(round(UNCERTAIN_FRACTION * len(scores)), MIN_CANDIDATES_PER_LABEL * count)
    ranks = _rank_within_classes(scores, labels)
    candidates = candidates[ranks.argsort(stable=True)[:candidate_count]]
    clusters, distances = cluster_points(features[candidates], count)
    order = clusters.bincount().argsort(descending=True, stable=True)
    medoids = [distances.where(clusters == cluster, torch.inf).argmin() for cluster in order]
    return candidates[torch.stack(medoids)]


def _rank_within_classes(scores: Tensor, labels: Tensor) -> Tensor:
    """Return the (N,) fraction of each image's class that has a lower score."""
    order = scores.argsort(stable=True)
    order = order[labels[order].argsort(stable=True)]
    sizes = labels.bincount()
    return (order.argsort() - (sizes.cumsum(0) - sizes)[labels]) / sizes[labels]
