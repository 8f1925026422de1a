"""Transductive labeling with text-anchored Gaussian mixtures, written from the papers' equations.

TransCLIP: Zanella et al., "Boosting Vision-Language Models with Transduction", 2024.
StatA: Zanella et al., "Realistic Test-Time Adaptation of Vision-Language Models", 2025.
Features are unit vectors: images (N, d), texts (K, d). Both return (N, K) probabilities.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from mmreclip.methods.pseudo_labeling.graph import (
    find_nearest_neighbors,
    iterate_row_blocks,
    normalize_scores,
    smooth_labels,
    symmetrize_graph,
)
from mmreclip.ops.matmul import linear

LOGIT_SCALE = 100
NUM_ROUNDS, NUM_ASSIGNMENT_STEPS, NUM_NEIGHBORS = 10, 5, 3
TEMPERATURE = 50
NUM_SEED_IMAGES = 8
MIN_VARIANCE = 1e-8

Gaussians = tuple[Tensor, Tensor]  # means (K, d), and diagonal variances (K, d) or shared (1, d)


def compute_transclip_labels(images: Tensor, texts: Tensor) -> Tensor:
    """One shared variance, and means estimated from the images. Assumes every class is present."""
    seed_count = min(NUM_SEED_IMAGES, len(images))
    confidence, most_confident = (
        linear(images, LOGIT_SCALE * texts).log_softmax(1).topk(seed_count, dim=0)
    )
    means = F.normalize(
        torch.einsum('nk,nkd->kd', confidence.softmax(0), images[most_confident]), dim=1
    )

    def estimate_gaussians(z: Tensor) -> Gaussians:
        sums = z.T @ images
        means = F.normalize(sums, dim=1, eps=1e-30)
        return means, _compute_pooled_variance(images, z, sums, means)

    initial = means, torch.full_like(texts[:1], 1 / texts.shape[1])
    return _run_alternating_updates(images, texts, lambda z: initial, estimate_gaussians)


def compute_stata_labels(images: Tensor, texts: Tensor) -> Tensor:
    """Each class's Gaussian stays near its text until enough images are assigned to it."""
    anchor = torch.empty_like(texts)

    def initialize_gaussians(z: Tensor) -> Gaussians:
        return texts, anchor.copy_(_compute_pooled_variance(images, z, z.T @ images, texts))

    def estimate_gaussians(z: Tensor) -> Gaussians:
        count = z.argmax(1).bincount(minlength=len(texts))[:, None]
        data_weight = count / (count + 1)
        mass = z.sum(0)[:, None].clamp(min=1e-12)
        mean = z.T @ images / mass
        means = F.normalize(
            data_weight * F.normalize(mean, dim=1) + (1 - data_weight) * texts, dim=1
        )
        squares = sum(
            z[rows].T @ images[rows].square() for rows in iterate_row_blocks(*images.shape)
        )
        variances = squares / mass - 2 * means * mean + means.square()
        prior_variances = anchor + (texts - means).square()
        return means, data_weight * variances + (1 - data_weight) * prior_variances

    return _run_alternating_updates(images, texts, initialize_gaussians, estimate_gaussians)


def _compute_pooled_variance(images: Tensor, z: Tensor, sums: Tensor, means: Tensor) -> Tensor:
    """Return the z-weighted mean square about the means, (1, d). `sums` is z^T images."""
    squares = sum(images[rows].square().sum(0) for rows in iterate_row_blocks(*images.shape))
    return ((squares - 2 * (means * sums).sum(0) + z.sum(0) @ means.square()) / len(images))[None]


def _compute_unary_logits(
    images: Tensor, texts: Tensor, means: Tensor, variances: Tensor, out: Tensor
) -> None:
    """Write log p + l / TEMPERATURE, (N, K), to `out`, up to a constant per image."""
    precision = 1 / variances.clamp(min=MIN_VARIANCE)
    constant = (precision.log() - means.square() * precision).sum(1) / (2 * TEMPERATURE)
    kernel = LOGIT_SCALE * texts + means * precision / TEMPERATURE
    for rows in iterate_row_blocks(*out.shape):
        out[rows] = linear(images[rows], kernel, constant)
        if len(variances) > 1:
            out[rows].sub_(linear(images[rows].square(), precision), alpha=0.5 / TEMPERATURE)


def _run_alternating_updates(
    images: Tensor,
    texts: Tensor,
    initialize_gaussians: Callable[[Tensor], Gaussians],
    estimate_gaussians: Callable[[Tensor], Gaussians],
) -> Tensor:
    cosines, indices = find_nearest_neighbors(images, NUM_NEIGHBORS)
    graph = symmetrize_graph(cosines / (2 * NUM_NEIGHBORS), indices)
    unary_logits = linear(images, LOGIT_SCALE * texts)
    z, buffer = normalize_scores(unary_logits), torch.empty_like(unary_logits)
    for step in [initialize_gaussians, *[estimate_gaussians] * NUM_ROUNDS]:
        _compute_unary_logits(images, texts, *step(z), out=unary_logits)
        z, buffer = smooth_labels(unary_logits, graph, z, buffer, NUM_ASSIGNMENT_STEPS)
    return z
