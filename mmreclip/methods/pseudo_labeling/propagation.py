"""ReCLIP's projection and label propagation (Hu et al., WACV 2024, Algorithm 1)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmreclip.methods.pseudo_labeling.graph import (
    diffuse_labels,
    find_nearest_neighbors,
    symmetrize_graph,
)

RANK_TOLERANCE = 1e-4  # of the largest singular value
CLASS_BLOCK_SIZE = 128


def compute_projection_basis(texts: Tensor) -> Tensor:
    """Return (d, r) columns that span the (K, d) unit texts, without their common direction.

    Duplicate names add no direction. Two classes keep the shared one: without it, every unit
    vector would be one of two points.
    """
    _, singular_values, directions = torch.linalg.svd(texts, full_matrices=False)
    rank = int((singular_values > RANK_TOLERANCE * singular_values[0]).sum())
    return directions[1 if rank > 2 else 0 : rank].T


def propagate_labels(
    images: Tensor, texts: Tensor, neighbours: int = 20, alpha: float = 0.99, steps: int = 20
) -> Tensor:
    """Propagate each text's label over the graph of projected texts and images.

    Solves (I - alpha S) F = Y for many classes together, and returns F's image rows, (N, K), scaled
    to sum to 1. An image that no label reaches keeps its zero-shot probabilities.

    Args:
        images, texts: (N, d) and (K, d) unit features.
        neighbours: the number of outgoing edges per node.
        steps: the number of conjugate gradient iterations.
    """
    class_count = len(texts)
    nodes = F.normalize(torch.cat([texts, images]) @ compute_projection_basis(texts), dim=1)
    cosines, indices = find_nearest_neighbors(nodes, neighbours)
    graph = symmetrize_graph((1 + cosines) / 2, indices, normalize=True)
    scores = images.new_empty(len(images), class_count)
    for first in range(0, class_count, CLASS_BLOCK_SIZE):
        columns = scores[:, first : first + CLASS_BLOCK_SIZE]
        seeds = nodes.new_zeros(len(nodes), columns.shape[1])
        seeds.diagonal(-first).fill_(1)
        columns.copy_(
            _solve_conjugate_gradient(graph, alpha, seeds, steps)[class_count:].clamp_(min=0)
        )
    unreached = scores.sum(1) == 0
    scores[unreached] = (100 * images[unreached] @ texts.T).softmax(1)
    return scores.div_(scores.sum(1, keepdim=True))


def _solve_conjugate_gradient(graph: Tensor, alpha: float, residual: Tensor, steps: int) -> Tensor:
    """Solve each column independently, from zero. Overwrites `residual`, the right-hand side."""
    solution, direction = torch.zeros_like(residual), residual.clone()
    error = residual.square().sum(0)
    for _ in range(steps):
        product = diffuse_labels(graph, direction).mul_(-alpha).add_(direction)
        # Converged columns get a step size of 0, which avoids 0 / 0.
        step_size = torch.where(error > 1e-12, error / (direction * product).sum(0), 0)
        solution.addcmul_(direction, step_size)
        residual.addcmul_(product, step_size, value=-1)
        error, previous = residual.square().sum(0), error
        torch.addcmul(residual, direction, error / previous.clamp(min=1e-12), out=direction)
    return solution


def compute_class_centroids(features: Tensor, labels: Tensor, fallback: Tensor) -> Tensor:
    """Return (K, d) unit class means of (N, d) `features` with (N,) `labels`.

    A class without images gets its row of the (K, d) `fallback`.
    """
    sums = torch.zeros_like(fallback).index_add_(0, labels, features)
    return torch.where(sums.any(1, keepdim=True), F.normalize(sums, dim=1), fallback)
