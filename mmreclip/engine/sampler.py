"""Which samples make up each batch: a function of the seed, the stage and the sample index alone.

Exact resume and equal batches across process counts follow, whatever the loader prefetches.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Dataset

from mmreclip.engine.domain_pair import DomainPairDataset, SampleSpec
from mmreclip.engine.model import TARGET


class Stage(NamedTuple):
    """A fixed number of optimizer steps, whose samples alternate between `domains`."""

    name: str  # of the checkpoint at its end; an unnamed stage is continued by the next
    steps: int
    domains: tuple[str, ...]
    warmup_fraction: float = 0.1  # of its steps, without a `param_scheduler`
    is_evaluated: bool = True


@lru_cache(maxsize=4)
def _get_permutation(size: int, *seeds: int) -> np.ndarray:
    return np.random.default_rng(seeds).permutation(size)


def _get_shuffled_index(sample_index: int, size: int, seeds: tuple[int, ...]) -> int:
    """Return an element of the endless sequence of random permutations of `range(size)`."""
    pass_index, position = divmod(sample_index, size)
    return int(_get_permutation(size, *seeds, pass_index)[position])


class StageBatches(Dataset):
    """One process's batches, indexed by (stage index, batch index within the stage)."""

    def __init__(
        self,
        data: DomainPairDataset,
        stages: Sequence[Stage],
        batch_size: int,
        seed: int,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.data, self.stages, self.batch_size = data, stages, batch_size
        self.seed, self.rank, self.world_size = seed, rank, world_size

    def get_sample_specs(self, stage_index: int, batch_index: int) -> list[SampleSpec]:
        domains = self.stages[stage_index].domains
        start = (batch_index * self.world_size + self.rank) * self.batch_size
        specs = []
        for sample_index in range(start, start + self.batch_size):
            domain_sample_index, domain_index = divmod(sample_index, len(domains))
            image_index = self._get_image_index(stage_index, domain_index, domain_sample_index)
            seed = np.random.SeedSequence([self.seed, stage_index, sample_index]).generate_state(1)
            specs.append(SampleSpec(domains[domain_index], image_index, int(seed[0])))
        return specs

    def _get_image_index(self, stage_index: int, domain_index: int, sample_index: int) -> int:
        """Return the image of a domain's sample. Pinned samples are evenly interleaved."""
        domain = self.stages[stage_index].domains[domain_index]
        # Each domain has its own order, or a clear image would always meet its foggy copy.
        seeds = (self.seed, stage_index, domain_index)
        if domain == TARGET and self.data.pinned:
            fraction, indices = self.data.get_pinned_fraction(), self.data.pinned.image_indices
            pinned_count = int(sample_index * fraction)  # among the earlier samples
            if int((sample_index + 1) * fraction) > pinned_count:
                return int(indices[_get_shuffled_index(pinned_count, len(indices), seeds)])
            sample_index -= pinned_count
        return _get_shuffled_index(sample_index, self.data.sizes[domain], seeds)

    def __getitem__(self, index: tuple[int, int]) -> Any:
        return self.data.build_batch(self.get_sample_specs(*index))


def collate_identity(batch: Any) -> Any:
    """Return `batch` as it is. The default collation would convert its arrays and tuples."""
    return batch


def select_evenly_spaced(size: int, max_count: int) -> list[int]:
    """Return up to `max_count` indices of `range(size)`, including the first and the last."""
    return np.linspace(0, size - 1, min(size, max_count)).round().astype(int).tolist()
