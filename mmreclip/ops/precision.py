"""Autocast on any device."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from mmreclip.ops.int8 import Int8Linear


def has_fast_bf16(device: torch.device) -> bool:
    """Return whether `device` supports bf16 natively. Emulated bf16 is slower than fp32."""
    if device.type == 'cuda':
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == 'cpu' and torch.cpu._is_avx512_bf16_supported()  # torch has no public API


def autocast_context(precision: str, tensor: Tensor) -> AbstractContextManager:
    """Return autocast on the device of `tensor` for 'bf16', and a null context for 'fp32'.

    'int8' quantizes linear layers, unless gradients are enabled. An enclosing autocast, such as
    that of --amp, takes precedence.
    """
    if precision == 'fp32' or get_matmul_dtype(tensor) != torch.float32:
        return nullcontext()
    if precision == 'int8':
        return nullcontext() if torch.is_grad_enabled() else Int8Linear()
    return torch.autocast(tensor.device.type, torch.bfloat16)


def disable_autocast(tensor: Tensor) -> torch.autocast:
    """Disable autocast on the device of `tensor`."""
    return torch.autocast(tensor.device.type, enabled=False)


def get_matmul_dtype(tensor: Tensor) -> torch.dtype:
    """Return the dtype of a matmul with this floating-point tensor under the current autocast."""
    device_type = tensor.device.type
    if tensor.dtype != torch.float64 and torch.is_autocast_enabled(device_type):
        return torch.get_autocast_dtype(device_type)
    return tensor.dtype


def upcast_to_fp32(x: Tensor) -> Tensor:
    """Cast half precision to fp32, and return fp32 and fp64 unchanged."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
