"""Counts of tensor operations and of host synchronizations. Does not import mmreclip."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes


class OperationCounter(TorchDispatchMode):
    """Counts the dispatched operations that are not views, in forward and backward passes."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: Counter[str] = Counter()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if not func.is_view and func is not torch.ops.aten._unsafe_view.default:
            self.operations[func.name()] += 1
        return func(*args, **(kwargs or {}))


class Counts:
    """The totals of a `count_operations` block, which are set when it exits."""

    operations: int | None = None
    synchronizations: int | None = None  # stays None unless CUDA is in use


@contextmanager
def count_operations() -> Iterator[Counts]:
    """Count operations, and the synchronizations that torch's CUDA debug mode reports."""
    counts, uses_cuda = Counts(), torch.cuda.is_initialized()
    with warnings.catch_warnings(record=True) as caught, OperationCounter() as counter:
        warnings.simplefilter('always')
        if uses_cuda:
            torch.cuda.set_sync_debug_mode('warn')
        try:
            yield counts
        finally:
            if uses_cuda:
                torch.cuda.set_sync_debug_mode('default')
    counts.operations = counter.operations.total()
    if uses_cuda:
        counts.synchronizations = sum('called a synchronizing' in str(w.message) for w in caught)


def count_as_one_operation(function: Callable) -> Callable:
    """Wrap a compiled extension, so that the operations inside it count as one."""

    def call_function(*args: Any, **kwargs: Any) -> Any:
        torch.empty(0)
        with _disable_current_modes():
            return function(*args, **kwargs)

    return call_function
