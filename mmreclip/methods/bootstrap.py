"""The paired percentile bootstrap (Efron and Tibshirani, 1993, chapter 13), over images."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

CONFIDENCE = 0.95
RESAMPLE_COUNT = 2000
MAX_BATCH_ELEMENTS = 2**19  # of a statistic's largest intermediate tensor

# Maps (R, N) float64 counts, how often each of R resamples drew each of N images, to (R, M)
# values of M metrics. A value is NaN where a resample leaves the metric undefined.
Statistic = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Difference:
    """A difference of two scores, with its interval at `CONFIDENCE`, in the scores' unit."""

    value: float
    lower: float
    upper: float


def estimate_differences(
    baseline: Statistic, candidate: Statistic, image_count: int, row_size: int = 0, seed: int = 0
) -> list[Difference]:
    """Return `candidate` minus `baseline` for each metric. Both see the same resamples.

    Args:
        row_size: the elements per resample of the statistics' largest intermediate tensor, if
            that exceeds `image_count`. It bounds the memory, and does not change the result.
    """

    def compute_differences(counts: Tensor) -> Tensor:
        return candidate(counts) - baseline(counts)

    generator = torch.Generator().manual_seed(seed)
    batch_size = max(1, MAX_BATCH_ELEMENTS // max(image_count, row_size))
    resampled = []
    for start in range(0, RESAMPLE_COUNT, batch_size):
        shape = min(batch_size, RESAMPLE_COUNT - start), image_count
        draws = torch.randint(image_count, shape, generator=generator)
        ones = torch.ones(shape, dtype=torch.float64)
        resampled.append(compute_differences(torch.zeros_like(ones).scatter_add_(1, draws, ones)))
    levels = torch.tensor([1 - CONFIDENCE, 1 + CONFIDENCE], dtype=torch.float64) / 2
    bounds = torch.cat(resampled).nanquantile(levels, dim=0)
    values = compute_differences(torch.ones(1, image_count, dtype=torch.float64))
    return [Difference(*column) for column in torch.cat([values, bounds]).T.tolist()]
