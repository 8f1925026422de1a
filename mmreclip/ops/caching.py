"""Memoization of constant tensors: those that depend only on shapes, and converted weights."""

from collections.abc import Callable
from functools import lru_cache, wraps

import torch
from torch.utils.weak import WeakIdKeyDictionary

MAX_ENTRIES = 16  # per function. Multi-scale training cycles through a few padded shapes


def cache_constants[**P, T](build: Callable[P, T]) -> Callable[P, T]:
    """Memoize `build` by its hashable arguments. Callers must not modify the result in place."""
    # Training can reuse an entry from a prediction only if it holds no inference tensors.
    cached = lru_cache(MAX_ENTRIES)(torch.inference_mode(False)(build))

    @wraps(build)
    def get_constants(*args: P.args, **kwargs: P.kwargs) -> T:
        # `torch.export` and `torch.compile` trace with fake tensors, which must not be stored.
        function: Callable[..., T] = build if torch.compiler.is_compiling() else cached
        return function(*args, **kwargs)

    return get_constants


@cache_constants
def get_constant_tensor(values: tuple, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Equal `torch.tensor`, whose copy to a GPU synchronizes the host on every call."""
    return torch.tensor(values, dtype=dtype, device=device)


_CONVERTED_WEIGHTS = WeakIdKeyDictionary()


def get_converted_weight[T](
    weight: torch.Tensor, dtype: torch.dtype, convert: Callable[[torch.Tensor], T]
) -> T:
    """Equal `convert(weight)`, the weight in `dtype`. It is cached until `weight` is modified."""
    key = weight.data_ptr(), weight._version, dtype
    entry = _CONVERTED_WEIGHTS.get(weight)
    if entry is None or entry[0] != key:
        with torch.inference_mode(False):  # training may reuse an entry from a prediction
            entry = _CONVERTED_WEIGHTS[weight] = key, convert(weight)
    return entry[1]
