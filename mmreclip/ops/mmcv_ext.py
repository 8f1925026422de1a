"""A fallback for `mmcv._ext`, mmcv's compiled operations, where mmcv was built without them.

mmdet cannot even be imported without that module. This is the only patch of another package.
"""

import importlib.machinery
import importlib.util
import sys
import types
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

NAME = 'mmcv._ext'
SOFT_NMS_METHODS = ('naive', 'linear', 'gaussian')  # by mmcv's method number


def install_fallback() -> None:
    """Register the fallback. With a compiled mmcv this does nothing."""
    if importlib.util.find_spec(NAME) is not None:
        return
    module = types.ModuleType(NAME)
    module.__spec__ = importlib.machinery.ModuleSpec(NAME, None)
    vars(module).update(
        __getattr__=_get_missing_operation,
        nms=nms,
        softnms=softnms,
        roi_align_forward=roi_align_forward,
        roi_align_backward=roi_align_backward,
        sigmoid_focal_loss_forward=sigmoid_focal_loss_forward,
        sigmoid_focal_loss_backward=sigmoid_focal_loss_backward,
        ms_deform_attn_forward=ms_deform_attn_forward,
        ms_deform_attn_backward=ms_deform_attn_backward,
        deform_conv_forward=deform_conv_forward,
        deform_conv_backward_input=deform_conv_backward_input,
        deform_conv_backward_parameters=deform_conv_backward_parameters,
        modulated_deform_conv_forward=modulated_deform_conv_forward,
        modulated_deform_conv_backward=modulated_deform_conv_backward,
    )
    sys.modules[NAME] = module


def is_compiled() -> bool:
    """Return whether mmcv's compiled module is in use, once `mmcv.ops` has been imported."""
    return hasattr(sys.modules[NAME], '__file__')


def _get_missing_operation(name: str) -> Callable[..., NoReturn]:
    if name.startswith('__'):
        raise AttributeError(name)

    def raise_not_implemented(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"mmcv's compiled operation {name!r} is not installed. mmreclip does not need it; for "
            'a model that does, build mmcv against your torch: pip install --force-reinstall '
            '--no-deps --no-cache-dir --no-build-isolation onedl-mmcv'
        )

    return raise_not_implemented


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    corners = boxes.float() + boxes.new_tensor([0, 0, offset, offset])
    return torchvision.ops.nms(corners, scores.float(), iou_threshold)


def softnms(
    boxes: Tensor,
    scores: Tensor,
    detections: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """Soft-NMS (Bodla et al., 2017) of (N, 4) boxes on the CPU.

    Returns the K kept indices, best first, and writes their boxes and decayed scores to the first
    K rows of the (N, 5) `detections`. The loop is sequential, so it uses NumPy's cheaper calls.
    """
    corners = boxes + boxes.new_tensor([0, 0, offset, offset])
    lower, upper = np.split(corners.T.contiguous().numpy(force=True), 2)
    areas, decayed = (upper - lower).prod(0), scores.numpy(force=True).copy()
    remaining, kept = np.arange(len(boxes)), []
    while len(remaining):
        best = remaining[decayed[remaining].argmax()]
        kept.append(best)
        sides = np.minimum(upper, upper[:, [best]]) - np.maximum(lower, lower[:, [best]])
        remaining = remaining[remaining != best]
        intersections = sides.clip(min=0).prod(0)[remaining]
        unions = areas[best] + areas[remaining] - intersections
        ious = intersections / unions.clip(min=np.finfo(unions.dtype).tiny)
        if SOFT_NMS_METHODS[method] == 'gaussian':
            decayed[remaining] *= np.exp(-(ious**2) / sigma)
        else:
            factors = 1 - ious if SOFT_NMS_METHODS[method] == 'linear' else 0
            decayed[remaining] *= np.where(ious >= iou_threshold, factors, 1)
        remaining = remaining[decayed[remaining] >= min_score]
    indices = torch.tensor(kept, dtype=torch.long)
    detections[: len(kept)] = torch.column_stack([boxes, torch.from_numpy(decayed)])[indices]
    return indices


def _roi_align(
    x: Tensor, rois: Tensor, aligned_height: int, aligned_width: int, pool_mode: int, **options: Any
) -> Tensor:
    if pool_mode != 1:
        _get_missing_operation('roi_align with max pooling')()
    return torchvision.ops.roi_align(x, rois, (aligned_height, aligned_width), **options)


def roi_align_forward(x: Tensor, rois: Tensor, out: Tensor, *argmax: Any, **options: Any) -> None:
    out.copy_(_roi_align(x, rois, **options))


def roi_align_backward(
    grad: Tensor, rois: Tensor, argmax_y: Tensor, argmax_x: Tensor, out: Tensor, **options: Any
) -> None:
    # The operation is linear, so its gradient is the same at any input.
    _write_gradients(partial(_roi_align, rois=rois, **options), [out], grad, [out])


def _compute_focal_loss(
    logits: Tensor, labels: Tensor, weight: Tensor, gamma: float, alpha: float
) -> Tensor:
    classes = logits.shape[1]  # the label one past the last class is background
    targets = F.one_hot(labels, classes + 1)[:, :classes].to(logits)
    loss = torchvision.ops.sigmoid_focal_loss(logits, targets, alpha, gamma)
    return loss * weight[labels, None] if weight.numel() else loss


def sigmoid_focal_loss_forward(
    logits: Tensor, labels: Tensor, weight: Tensor, out: Tensor, **options: float
) -> None:
    out.copy_(_compute_focal_loss(logits, labels, weight, **options))


def sigmoid_focal_loss_backward(
    logits: Tensor, labels: Tensor, weight: Tensor, out: Tensor, **options: Any
) -> None:
    compute_loss = partial(_compute_focal_loss, labels=labels, weight=weight, **options)
    _write_gradients(compute_loss, [logits], torch.ones_like(logits), [out])


def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor, **_: int
) -> Tensor:
    """Run mmcv's torch version of deformable attention, which it selects only on a CPU."""
    caller = sys.modules['mmcv.ops.multi_scale_deform_attn']
    return caller.multi_scale_deformable_attn_pytorch(value, shapes, locations, weights)


def ms_deform_attn_backward(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    grad: Tensor,
    *outs: Tensor,
    **_: int,
) -> None:
    def attend(value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        return ms_deform_attn_forward(value, shapes, starts, locations, weights)

    _write_gradients(attend, [value, locations, weights], grad, outs)


def _deform_conv(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    **options: int,
) -> Tensor:
    """Run torchvision's deformable convolution with the options of mmcv's DCN or DCNv2."""
    if mask is None:
        keys = ('dH', 'dW', 'padH', 'padW', 'dilationH', 'dilationW')
    else:
        keys = ('stride_h', 'stride_w', 'pad_h', 'pad_w', 'dilation_h', 'dilation_w')
    stride, padding, dilation = ((options[keys[i]], options[keys[i + 1]]) for i in (0, 2, 4))
    return torchvision.ops.deform_conv2d(x, offset, weight, bias, stride, padding, dilation, mask)


def deform_conv_forward(
    x: Tensor, weight: Tensor, offset: Tensor, out: Tensor, *buffers: Tensor, **options: Any
) -> None:
    out.copy_(_deform_conv(x, offset, weight, **options))


def deform_conv_backward_input(x: Tensor, offset: Tensor, *tensors: Tensor, **options: Any) -> None:
    grad, x_out, offset_out, weight, _ = tensors
    convolve = partial(_deform_conv, weight=weight, **options)
    _write_gradients(convolve, [x, offset], grad, [x_out, offset_out])


def deform_conv_backward_parameters(
    x: Tensor, offset: Tensor, grad: Tensor, out: Tensor, *buffers: Tensor, **options: Any
) -> None:
    # The operation is linear in the weight, so its gradient is the same at any weight.
    _write_gradients(partial(_deform_conv, x, offset, **options), [out], grad, [out])


def modulated_deform_conv_forward(*tensors: Tensor, with_bias: bool, **options: int) -> None:
    x, weight, bias, _, offset, mask, out, _ = tensors
    out.copy_(_deform_conv(x, offset, weight, mask, bias if with_bias else None, **options))


def modulated_deform_conv_backward(*tensors: Tensor, with_bias: bool, **options: Any) -> None:
    x, weight, _, _, offset, mask, _, x_out, weight_out, bias_out, offset_out, mask_out, grad = (
        tensors
    )
    outs = [x_out, offset_out, weight_out, mask_out]
    _write_gradients(partial(_deform_conv, **options), [x, offset, weight, mask], grad, outs)
    if with_bias:
        bias_out.copy_(grad.sum((0, 2, 3)))


def _write_gradients(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor, outs: Sequence[Tensor]
) -> None:
    """Backpropagate `grad` through `function(*inputs)`, and copy the gradients into `outs`."""
    with torch.enable_grad():
        inputs = [each.detach().requires_grad_() for each in inputs]
        gradients = torch.autograd.grad(function(*inputs), inputs, grad)
    for out, gradient in zip(outs, gradients, strict=True):
        out.copy_(gradient)
