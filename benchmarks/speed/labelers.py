"""The pseudo-labelers, on synthetic features of CLIP's width."""

from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse.linalg import cg

import mmreclip
from benchmarks.speed.timing import Program, RecordIteration, repeat_forever
from mmreclip.methods.pseudo_labeling.propagation import compute_projection_basis

FEATURE_DIM, BLOCK_SIZE = 768, 2048
METHODS = ('robust', 'reclip', 'transclip', 'stata')


def generate_features(image_count: int, class_count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return unit image features around class centers, and noisy centers as text features."""
    centers = torch.randn(class_count, FEATURE_DIM) + torch.randn(FEATURE_DIM)
    images = torch.randn(image_count, FEATURE_DIM)
    for part in images.split(BLOCK_SIZE):
        F.normalize(part + centers[torch.randint(class_count, (len(part),))], dim=1, out=part)
    return images, F.normalize(centers + 4 * torch.randn_like(centers), dim=1)


def _run_labeler(
    method: str, image_count: int, class_count: int, record_iteration: RecordIteration
) -> None:
    repeat_forever(
        partial(mmreclip.pseudo_label, *generate_features(image_count, class_count), method),
        record_iteration,
    )


def propagate_densely(images: torch.Tensor, texts: torch.Tensor) -> np.ndarray:
    nodes = F.normalize(torch.cat([texts, images]) @ compute_projection_basis(texts), dim=1)
    cosines = (nodes @ nodes.T).fill_diagonal_(-2)
    best = cosines.topk(20)
    weights = torch.zeros_like(cosines).scatter_(1, best.indices, (1 + best.values) / 2)
    weights = weights + weights.T
    scale = weights.sum(1).rsqrt()
    system = (torch.eye(len(nodes)) - 0.99 * scale[:, None] * weights * scale).numpy()
    seeds = np.eye(len(texts), len(nodes), dtype=np.float32)
    return np.stack([cg(system, seed, maxiter=20)[0] for seed in seeds], 1)[len(texts) :]


def _run_dense_propagation(record_iteration: RecordIteration) -> None:
    repeat_forever(partial(propagate_densely, *generate_features(10_000, 100)), record_iteration)


def _run_bare_matmul(record_iteration: RecordIteration) -> None:
    images, out = generate_features(50_000, 1000)[0], torch.empty(BLOCK_SIZE, 50_000)
    repeat_forever(
        lambda: [torch.mm(x, images.T, out=out[: len(x)]) for x in images.split(BLOCK_SIZE)],
        record_iteration,
    )


def build_propagation_programs(directory: Path, args: Namespace) -> dict[str, Program]:
    return {
        'the dense graph': Program(_run_dense_propagation),
        'reclip': Program(partial(_run_labeler, 'reclip', 10_000, 100)),
    }


def build_labeler_programs(directory: Path, args: Namespace) -> dict[str, Program]:
    labelers = {method: Program(partial(_run_labeler, method, 50_000, 1000)) for method in METHODS}
    return {'the bare N x N product': Program(_run_bare_matmul), **labelers}


def build_scaling_programs(directory: Path, args: Namespace, method: str) -> dict[str, Program]:
    return {
        f'{image_count:,} images': Program(partial(_run_labeler, method, image_count, 1000))
        for image_count in (50_000, 500_000)
    }
