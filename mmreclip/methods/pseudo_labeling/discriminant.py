"""Clustering by discriminant analysis on a neighbor graph, with the texts' logits as a prior.

docs/methods.md gives the equations.
"""

import math
from dataclasses import dataclass
from functools import reduce
from operator import add

import torch
from torch import Tensor

from mmreclip.methods.pseudo_labeling.graph import (
    diffuse_labels,
    iterate_row_blocks,
    normalize_scores,
    smooth_labels,
)
from mmreclip.ops.matmul import linear

NUM_ROUNDS, NUM_ASSIGNMENT_STEPS, NUM_BALANCING_STEPS = 10, 3, 8
EMPTY_CHECK_ROUND = 2  # the round in which the fraction of empty classes is measured
SHRINKAGE = 1 / 40  # of the covariance's trace, added to its diagonal
MAX_OFFSET = 30.0  # keeps the exponentials finite in fp32
PSEUDO_COUNT = 3.0  # the prior weight of the global mean in each class mean, in images


@dataclass
class DiscriminantClustering:
    """The inputs that all candidate assignments of N images to K classes share.

    Attributes:
        features: (N, D), centered.
        graph: the sparse (N, N) normalized neighbor graph.
        text_logits: (N, K).
        anchors: sparse (N, K) logits from labeled images.
        clusters, smoothing, debias, sparsity: see `compute_robust_labels`.
    """

    features: Tensor
    graph: Tensor
    text_logits: Tensor
    anchors: Tensor
    clusters: float
    smoothing: float
    debias: float
    sparsity: float

    def __post_init__(self) -> None:
        self.scatter = self.features.T @ self.features

    def assign(self, balance: float = 0.0, initial: Tensor | None = None) -> Tensor:
        """Return (N, K) soft assignments.

        Args:
            balance: the weight of the penalty on unequal class sizes. At 0, small classes are
                penalized instead if many classes are empty.
            initial: (N, K) assignments to start from, which are overwritten. By default the texts'.
        """
        features, text_logits = self.features, self.text_logits
        image_count, class_count = text_logits.shape
        blocks = iterate_row_blocks(image_count, max(class_count, features.shape[1]))
        unary_logits, buffer = text_logits + self.anchors, torch.empty_like(text_logits)
        z = normalize_scores(unary_logits) if initial is None else initial
        logit_sums, size_offsets = text_logits.sum(0), text_logits.new_zeros(class_count)
        graph, empty_fraction = self.smoothing * self.graph, 0.0
        for round_index in range(NUM_ROUNDS):
            counts = z.sum(0)
            mean_distance = self._compute_distances(z, counts, blocks, out=unary_logits)
            own_sums = reduce(add, ((text_logits[rows] * z[rows]).sum(0) for rows in blocks))
            offsets = -self.debias * (logit_sums - own_sums) / (image_count - counts).clamp(min=1)
            if round_index == EMPTY_CHECK_ROUND and not balance:
                empty_fraction = _compute_empty_fraction(z)
            mean_class_size = counts.square().sum() / image_count  # averaged over images
            log_prior = ((counts + 1) / (mean_class_size / 2 + 1)).clamp(max=1).log()
            offsets += self.sparsity * empty_fraction**2 * log_prior
            unary_logits.mul_(-self.clusters / mean_distance).add_(text_logits).add_(offsets)
            unary_logits.add_(self.anchors)
            if balance:
                logits = diffuse_labels(graph, z).add_(unary_logits)
                size_offsets = _update_size_offsets(logits, size_offsets, balance)
                unary_logits.add_(size_offsets)
            z, buffer = smooth_labels(unary_logits, graph, z, buffer, NUM_ASSIGNMENT_STEPS)
        return z

    def _compute_distances(
        self, z: Tensor, counts: Tensor, blocks: list[slice], out: Tensor
    ) -> float:
        """Write the (N, K) squared Mahalanobis distances to `out`, and return their z-mean."""
        sums = reduce(add, (z[rows].T @ self.features[rows] for rows in blocks))
        whitening = _compute_whitening_matrix(self.scatter, sums, counts)
        whitened_sums, total = sums @ whitening.T, z.new_zeros(())
        for rows in blocks:
            whitened = linear(self.features[rows], whitening)
            out[rows] = _compute_leave_one_out_distances(whitened, whitened_sums, counts, z[rows])
            total += (out[rows] * z[rows]).sum()
        return max(float(total) / len(z), 1e-6)


def _update_size_offsets(logits: Tensor, offsets: Tensor, balance: float) -> Tensor:
    """Return (K,) offsets nearer to `-balance * log(class size / mean class size)`.

    These are the Sinkhorn steps of unbalanced optimal transport. The (N, K) `logits` are
    overwritten.
    """
    kernel = normalize_scores(logits)
    for _ in range(NUM_BALANCING_STEPS):
        scales = offsets.exp()
        sizes = scales * ((kernel @ scales).reciprocal() @ kernel)
        offsets = (offsets - (sizes / sizes.mean() + 1e-3).log()) * balance / (1 + balance)
        offsets = offsets.clamp(-MAX_OFFSET, MAX_OFFSET)
    return offsets


def _compute_whitening_matrix(scatter: Tensor, sums: Tensor, counts: Tensor) -> Tensor:
    """Return (d, d) A such that A^T A inverts the shrunk within-class covariance, up to a factor.

    `scatter` is (d, d), the centered class `sums` are (K, d), and `counts` is (K,).
    """
    within = scatter - (sums / counts.clamp(min=1e-6)[:, None]).T @ sums
    # If each class is a single point, `within` holds only rounding error.
    floor = SHRINKAGE * torch.maximum(within.trace(), 1e-2 * scatter.trace() + 1e-6)
    identity = torch.eye(len(within)).to(within)
    factor = torch.linalg.cholesky(within / floor + identity)
    return torch.linalg.solve_triangular(factor, identity, upper=False)


def _compute_leave_one_out_distances(
    images: Tensor, sums: Tensor, counts: Tensor, z: Tensor
) -> Tensor:
    """Return each image's squared distance from each class's mean, taken without that image.

    Otherwise a class of a few outliers would have its mean near them, and retain them.
    """
    squared_norms = images.square().sum(1, keepdim=True)
    total = counts + PSEUDO_COUNT
    # With n = total - z: x - (sums - z x) / n = (total x - sums) / n.
    squares = linear(images, -2 * total[:, None] * sums, sums.square().sum(1))
    return squares.addcmul_(squared_norms, total.square()).div_((total - z).square_())


def _compute_empty_fraction(z: Tensor) -> float:
    """Return the fraction of classes with at most one image, minus its Poisson expectation."""
    mean = len(z) / z.shape[1]
    empty = (z.argmax(1).bincount(minlength=z.shape[1]) <= 1).float().mean()
    return max(0.0, float(empty) - (1 + mean) * math.exp(-mean))
