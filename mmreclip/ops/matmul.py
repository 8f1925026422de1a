"""Linear layers and convolutions that are faster on a CPU, with the same results.

torch sends fp32 matrix products to MKL, which on AMD processors leaves AVX-512 unused. It sends
convolutions to oneDNN, which uses it and is twice as fast there. And autocast converts a frozen
weight again on every call.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmreclip.ops.caching import get_converted_weight
from mmreclip.ops.precision import get_matmul_dtype

MIN_MULTIPLICATIONS = 2**25  # below this, oneDNN's overhead costs more than it saves
_HAS_AVX512 = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == 'AVX512'
)


def cast_weight(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """Equal `weight.to(dtype)`. The cast of a frozen parameter is cached until it is modified."""
    if weight.dtype == dtype or weight.requires_grad or not isinstance(weight, nn.Parameter):
        return weight.to(dtype)
    return get_converted_weight(weight, dtype, lambda each: each.to(dtype))


def _cast_parameters(
    weight: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> tuple[Tensor, Tensor | None]:
    return cast_weight(weight, dtype), None if bias is None else cast_weight(bias, dtype)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Equal `F.linear`."""
    dtype = get_matmul_dtype(x)
    use_onednn = _HAS_AVX512 and x.is_cpu and not torch.onnx.is_in_onnx_export()
    if not use_onednn or dtype != torch.float32 or x.numel() * len(weight) < MIN_MULTIPLICATIONS:
        return F.linear(x, *_cast_parameters(weight, bias, dtype))
    image = x.reshape(1, 1, -1, x.shape[-1]).movedim(-1, 1)
    # Dilation has no effect on a 1 x 1 kernel, but selects oneDNN with a single thread too.
    output = F.conv2d(image, weight[..., None, None], bias, dilation=2)
    return output.movedim(1, -1).reshape(*x.shape[:-1], -1)


def apply_layer(
    layer: nn.Conv2d | nn.Linear, x: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Compute a plain `layer` with these tensors in place of its own."""
    if isinstance(layer, nn.Linear):
        return linear(x, weight, bias)
    return layer._conv_forward(x, *_cast_parameters(weight, bias, get_matmul_dtype(x)))


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Conv2d(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        return apply_layer(self, x, self.weight, self.bias)


# By qualified name, because mmcv is optional. Its wrappers compute the same as torch's layers.
_REPLACEMENTS: dict[str, type[nn.Module]] = {
    'torch.nn.modules.linear.Linear': Linear,
    'torch.nn.modules.conv.Conv2d': Conv2d,
    'mmcv.cnn.bricks.wrappers.Linear': Linear,
    'mmcv.cnn.bricks.wrappers.Conv2d': Conv2d,
}


def _get_type_name(module: nn.Module) -> str:
    return f'{type(module).__module__}.{type(module).__qualname__}'


def is_plain_layer(module: nn.Module) -> bool:
    """Return whether `module` computes exactly torch's linear layer or 2D convolution."""
    return _get_type_name(module) in _REPLACEMENTS or type(module) in (Linear, Conv2d)


def use_fast_matmul(model: nn.Module) -> None:
    """Replace the class of each plain linear and convolution layer, in place.

    Tensors and their names stay. Subclasses keep their own `forward`.
    """
    for module in model.modules():
        if replacement := _REPLACEMENTS.get(_get_type_name(module)):
            module.__class__ = replacement
