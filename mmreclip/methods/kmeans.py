"""K-means clustering, with the k-means++ initialization of Arthur and Vassilvitskii (2007)."""

import torch
from torch import Tensor

from mmreclip.methods.pseudo_labeling.graph import iterate_row_blocks

MAX_ITERATIONS = 30


def cluster_points(points: Tensor, cluster_count: int, seed: int = 0) -> tuple[Tensor, Tensor]:
    """Partition (N, d) `points` on the CPU into `cluster_count` <= N clusters, none of them empty.

    Returns:
        Each point's cluster index, and its distance to that cluster's mean, both (N,).
    """
    seeds = _sample_seeds(points, cluster_count, torch.Generator().manual_seed(seed))
    centers, clusters = points[seeds], torch.full((len(points),), -1)
    for _ in range(MAX_ITERATIONS):
        blocks = iterate_row_blocks(len(points), cluster_count)
        previous = clusters
        clusters = torch.cat([torch.cdist(points[rows], centers).argmin(1) for rows in blocks])
        if not clusters.bincount(minlength=cluster_count).all():  # as with duplicate points
            clusters[seeds] = torch.arange(cluster_count)
        centers = torch.zeros_like(centers).index_add_(0, clusters, points)
        centers /= clusters.bincount()[:, None]
        if torch.equal(clusters, previous):
            break
    return clusters, (points - centers[clusters]).norm(dim=1)


def _sample_seeds(points: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Return `count` distinct indices, each drawn by its squared distance to the earlier ones."""
    weights, norms = torch.ones(len(points)), points.square().sum(1)
    seeds: list[int] = []
    for _ in range(count):
        index = int(torch.multinomial(weights, 1, generator=generator))
        distances = (norms + norms[index] - 2 * points @ points[index]).clamp(min=1e-12)
        weights = weights.minimum(distances) if seeds else distances
        weights[index] = 0
        seeds.append(index)
    return torch.tensor(seeds)
