"""Local contrast restoration for hazy or low-contrast images.

Haze reduces the local deviation and shifts the local mean towards the airlight. One gain per pixel
reverses both, and is 1 wherever the deviation is at least `REFERENCE_DEVIATION`. Images are
(C, H, W), in the units of the model's normalized input.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

REFERENCE_DEVIATION = 0.5  # a clear photograph's median local deviation
RELATIVE_SIGMA = 0.03  # of the Gaussian window, as a fraction of the longer side
MEAN_SHRINKAGE = 0.7  # the fraction of the local mean that is removed at infinite gain
MAX_MAGNITUDE = 2.3  # of black and white after normalization, approximately
MAX_GAIN = 5.0  # above this, amplified noise and JPEG artifacts dominate the signal

Pooling = Callable[[Tensor], Tensor]


def average_cells(image: Tensor) -> Tensor:
    """Return the (1, C, h, w) means of cells whose size is half the Gaussian window's sigma."""
    size = image.shape[1:]
    cell_size = RELATIVE_SIGMA * max(size) / 2
    return F.adaptive_avg_pool2d(
        image[None], (_count_cells(size[0], cell_size), _count_cells(size[1], cell_size))
    )


def _compute_local_mean(image: Tensor, pool: Pooling) -> Tensor:
    """Apply a Gaussian blur, computed on the cells that `pool` returns."""
    size, cells = image.shape[1:], pool(image)

    def build_blur_matrix(length: int) -> Tensor:
        indices = torch.arange(length, device=image.device, dtype=image.dtype)
        return (-(indices[:, None] - indices).square() / 8).softmax(1)

    cells = build_blur_matrix(cells.shape[2]) @ cells @ build_blur_matrix(cells.shape[3]).T
    return F.interpolate(cells, size, mode='bilinear')[0]


def _count_cells(side: int, cell_size: float) -> int:
    return max(1, min(side, round(side / cell_size)))


def compute_local_statistics(image: Tensor, pool: Pooling = average_cells) -> tuple[Tensor, Tensor]:
    """Return the mean around each pixel, (C, H, W), and the deviation from it, (1, H, W)."""
    mean = _compute_local_mean(image, pool)
    return mean, _compute_local_mean((image - mean).square().mean(0, keepdim=True), pool).sqrt()


def estimate_gain(images: list[Tensor]) -> float:
    """Return `REFERENCE_DEVIATION` over the median local deviation, in [1, `MAX_GAIN`]."""
    median_deviation = torch.stack(
        [compute_local_statistics(image)[1].median() for image in images]
    ).median()
    return float((REFERENCE_DEVIATION / median_deviation).clamp(1, MAX_GAIN))


def restore_contrast(
    image: Tensor, max_gain: Tensor | float, pool: Pooling = average_cells
) -> Tensor:
    """Scale the local deviation up to `REFERENCE_DEVIATION`, by a factor of at most `max_gain`.

    `pool` is an equivalent of `average_cells`, for a runtime without adaptive pooling.
    """
    mean, deviation = compute_local_statistics(image, pool)
    gain = (REFERENCE_DEVIATION / deviation).clamp(min=1).clamp(max=max_gain)
    restored = mean * (1 - MEAN_SHRINKAGE * (1 - 1 / gain)) + gain * (image - mean)
    return restored.clamp(
        image.min().clamp(max=-MAX_MAGNITUDE), image.max().clamp(min=MAX_MAGNITUDE)
    )
