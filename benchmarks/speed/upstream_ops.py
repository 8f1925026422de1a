"""The operations that upstream GLIP needs from mmcv, in the baseline interpreter."""

import importlib.machinery
import importlib.util
import sys
import types
from typing import Any

import torch
import torchvision
from torch import Tensor

from benchmarks.speed.counting import count_as_one_operation

EXTENSION = 'mmcv._ext'


def prepare_mmcv() -> None:
    """Use the compiled operations if mmcv has them, else torchvision's. Call before mmdet loads."""
    if importlib.util.find_spec(EXTENSION):
        extension = vars(importlib.import_module(EXTENSION))
        for name in ('modulated_deform_conv_forward', 'modulated_deform_conv_backward', 'nms'):
            extension[name] = count_as_one_operation(extension[name])
        return
    module = sys.modules[EXTENSION] = types.ModuleType(EXTENSION)
    module.__spec__ = importlib.machinery.ModuleSpec(EXTENSION, None)
    vars(module).update(nms=_apply_nms, __getattr__=_get_placeholder)
    from mmcv.ops import ModulatedDeformConv2d

    ModulatedDeformConv2d.forward = apply_deform_conv


def _get_placeholder(name: str) -> None:
    """mmcv asserts on import that each of its operations exists."""
    if name.startswith('__'):
        raise AttributeError(name)


def _apply_nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    assert offset == 0
    return torchvision.ops.nms(boxes.float(), scores.float(), iou_threshold)


def apply_deform_conv(conv: Any, x: Tensor, offset: Tensor, mask: Tensor) -> Tensor:
    """Equal the compiled `ModulatedDeformConv2d`, which computes in the dtype of `offset`."""
    size = [-(-side // stride) for side, stride in zip(x.shape[2:], conv.stride, strict=True)]
    # The compiled operation reads a larger map from the start of each sample's buffer.
    offset, mask = (
        values.flatten(1)[:, : values.shape[1] * size[0] * size[1]].unflatten(1, (-1, *size))
        for values in (offset, mask)
    )
    x, weight, bias, mask = (tensor.type_as(offset) for tensor in (x, conv.weight, conv.bias, mask))
    with torch.autocast(x.device.type, enabled=False):  # torchvision would upcast to fp32
        return torchvision.ops.deform_conv2d(
            x, offset, weight, bias, conv.stride, conv.padding, mask=mask
        )
