"""Frozen linear layers in 8-bit integers on an x86 CPU, with no calibration data.

A few channels of a transformer are far larger than the rest, and would take up the whole integer
range. So inputs and weights are first rotated by one orthogonal matrix, which leaves their product
unchanged and spreads each channel over its block (QuaRot; Ashkboos et al., 2024).
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mmreclip.ops.caching import get_converted_weight

BLOCK_SIZE = 64  # channels that are rotated together
INPUT_LIMIT, ZERO_POINT = 127, 128
WEIGHT_LIMIT = 63  # without VNNI, a sum of two products must fit 16 bits
CHUNK_ROWS = 400  # so that the passes around the matmul stay in the cache
_HADAMARD = reduce(torch.kron, [torch.tensor([[1.0, 1.0], [1.0, -1.0]])] * 6) / BLOCK_SIZE**0.5


class _PackedWeight(NamedTuple):
    values: Tensor  # in oneDNN's layout
    scales: Tensor  # (O,)
    zero_points: Tensor  # (O,)


def supports_int8(device: torch.device) -> bool:
    return device.type == 'cpu' and torch.backends.cpu.get_cpu_capability().startswith('AVX')


def _rotate_rows(rows: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """Return the rotated (N, C) rows, and the (N, 1) scales that fit them into ±`limit`."""
    rows = (rows.reshape(-1, BLOCK_SIZE) @ _HADAMARD).view(rows.shape)
    magnitudes = rows.amax(1, keepdim=True).maximum(-rows.amin(1, keepdim=True))
    return rows, magnitudes.clamp(min=1e-12) / limit


def _pack_weight(weight: Tensor) -> _PackedWeight:
    """Quantize each output channel."""
    rows, scales = _rotate_rows(weight, WEIGHT_LIMIT)
    values = torch.ops.onednn.qlinear_prepack((rows / scales).round().to(torch.int8), None)
    return _PackedWeight(values, scales[:, 0], torch.zeros(len(weight), dtype=torch.long))


def quantized_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Approximate `F.linear`. Each row has its own scale, so it is independent of its batch."""
    packed, rows = get_converted_weight(weight, torch.int8, _pack_weight), x.flatten(0, -2)
    bias = x.new_zeros(()) if bias is None else bias
    offset = x.new_tensor(ZERO_POINT + 0.5)  # the cast truncates
    output = x.new_empty(len(rows), len(weight))
    for chunk, output_chunk in zip(rows.split(CHUNK_ROWS), output.split(CHUNK_ROWS), strict=True):
        chunk, scales = _rotate_rows(chunk, INPUT_LIMIT)
        integers = torch.addcmul(offset, chunk, 1 / scales, out=chunk).int().to(torch.uint8)
        products = torch.ops.onednn.qlinear_pointwise(
            integers, 1.0, ZERO_POINT, *packed, None, 1.0, 0, torch.float32, 'none', [], ''
        )
        torch.addcmul(bias, products, scales, out=output_chunk)
    return output.unflatten(0, x.shape[:-1])


class Int8Linear(TorchFunctionMode):
    """Quantizes each `F.linear` on a batch of tokens, if its weight is a frozen parameter."""

    def __torch_function__(
        self, func: Callable, types: Any, args: Any = (), kwargs: dict | None = None
    ) -> Any:
        if func is F.linear and not kwargs:
            x, weight = args[:2]
            is_frozen = isinstance(weight, nn.Parameter) and not weight.requires_grad
            if is_frozen and x.dim() > 2 and x.shape[-1] % BLOCK_SIZE == 0:
                return quantized_linear(*args)
        return func(*args, **(kwargs or {}))
