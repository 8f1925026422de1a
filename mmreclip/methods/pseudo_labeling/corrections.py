"""Spreading the corrections that a few labels make to an assignment over similar images."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from mmreclip.methods.pseudo_labeling.graph import iterate_row_blocks

LENGTH_SCALE = 0.4  # of the kernel, in cosine distance
NOISE_VARIANCE = 0.1
MAX_LABELS = 2048  # the regression is cubic in them, so more are subsampled


def interpolate_corrections(features: Tensor, z: Tensor, indices: Tensor, labels: Tensor) -> Tensor:
    """Return the (N, K) Gaussian process regression of `one_hot(labels) - z[indices]`.

    A label that agrees with the assignment changes nothing, so the classes need not be
    represented in proportion.

    Args:
        features: (N, D), centered.
        z: (N, K) soft assignments.
        indices, labels: (P,) the labeled rows and their classes.
    """
    stride = math.ceil(len(indices) / MAX_LABELS)
    indices, labels = indices[::stride], labels[::stride]
    labeled = F.normalize(features[indices])

    def compute_kernel(points: Tensor) -> Tensor:
        return ((F.normalize(points) @ labeled.T - 1) / LENGTH_SCALE).exp()

    covariance = compute_kernel(labeled) + NOISE_VARIANCE * torch.eye(len(labels)).to(z)
    weights = torch.linalg.solve(covariance, F.one_hot(labels, z.shape[1]) - z[indices])
    blocks = iterate_row_blocks(len(z), len(labels))
    return torch.cat([compute_kernel(features[rows]) @ weights for rows in blocks])
