"""These go through mmcv's own wrappers, so with a compiled mmcv they test the expectations."""

import math
import subprocess
import sys

import mmcv.ops
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmcv.ops import multi_scale_deform_attn
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss
from torchvision.ops import box_iou

from mmreclip.ops import mmcv_ext

COMPILED = mmcv_ext.is_compiled()


@pytest.mark.parametrize(('offset', 'kept'), [(0, [1, 0, 2]), (1, [1, 2])])
def test_nms(offset, kept):
    boxes = torch.tensor(
        [[0.0, 0, 2, 2], [1, 0, 3, 2], [9, 9, 12, 12]]
    )  # IoU 1/3, or 1/2 with offset
    assert mmcv.ops.nms(boxes, torch.tensor([0.8, 0.9, 0.1]), 0.4, offset)[1].tolist() == kept


def apply_naive_soft_nms(boxes, scores, threshold, sigma, min_score, method):
    """Algorithm 1 of Bodla et al. (2017). Returns each kept index's score, best first."""
    ious, remaining, kept = box_iou(boxes, boxes).tolist(), dict(enumerate(scores.tolist())), {}
    while remaining:
        best = max(remaining, key=remaining.get)
        kept[best] = remaining.pop(best)
        for index in list(remaining):
            iou = ious[best][index]
            if method == 'gaussian':
                remaining[index] *= math.exp(-(iou**2) / sigma)
            elif iou >= threshold:
                remaining[index] *= 1 - iou if method == 'linear' else 0
            if remaining[index] < min_score:
                del remaining[index]
    return kept


@pytest.mark.parametrize('method', mmcv_ext.SOFT_NMS_METHODS)
@given(box_count=st.integers(0, 30), offset=st.integers(0, 1), seed=st.integers(0, 99))
def test_soft_nms_equals_the_naive_algorithm(method, box_count, offset, seed):
    torch.manual_seed(seed)
    corners, scores = 10 * torch.rand(box_count, 2), torch.rand(box_count)
    boxes = torch.cat([corners, corners + 3 + 10 * torch.rand(box_count, 2)], 1)
    exclusive = boxes + torch.tensor([0, 0, offset, offset])
    expected = apply_naive_soft_nms(exclusive, scores, 0.3, 0.5, 0.05, method)
    detections, indices = mmcv.ops.soft_nms(boxes, scores, 0.3, 0.5, 0.05, method, offset)
    assert indices.tolist() == list(expected)
    assert torch.equal(detections[:, :4], boxes[indices])
    assert detections[:, 4].tolist() == pytest.approx(list(expected.values()), rel=1e-4)


def test_roi_align_averages_and_spreads_its_gradient():
    x = torch.arange(16.0).view(1, 1, 4, 4).requires_grad_()
    out = mmcv.ops.roi_align(x, torch.tensor([[0.0, 0, 0, 4, 4]]), 2)
    torch.testing.assert_close(out, torch.nn.functional.avg_pool2d(x, 2))
    out.sum().backward()
    torch.testing.assert_close(x.grad, torch.full_like(x, 0.25))


@pytest.mark.skipif(COMPILED, reason="mmcv's own focal loss has no CPU kernel")
def test_focal_loss_equals_mmdets_python_version():
    logits, labels = torch.randn(6, 3, requires_grad=True), torch.tensor([0, 3, 2, 1, 3, 0])
    actual = mmcv.ops.sigmoid_focal_loss(logits, labels, 2.0, 0.25, None, 'sum')
    expected = py_sigmoid_focal_loss(logits, torch.eye(4)[labels, :3], reduction='sum')
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual, logits), torch.autograd.grad(expected, logits)
    )


def assert_equal_with_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected)
    grad = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, grad) for y in (actual, expected)))


@pytest.mark.skipif(COMPILED, reason="mmcv's own deformable attention has no CPU kernel")
def test_the_cuda_path_of_deformable_attention_equals_mmcvs_torch_version(device):
    shapes, starts = torch.tensor([[3, 4], [2, 2]]).to(device), torch.tensor([0, 12]).to(device)
    value, locations, weights = inputs = [
        torch.rand(shape, dtype=torch.float64, device=device, requires_grad=True)
        for shape in [(2, 16, 2, 4), (2, 5, 2, 2, 3, 2), (2, 5, 2, 2, 3)]
    ]
    actual = multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply(
        value, shapes, starts, locations, weights, 64
    )
    expected = multi_scale_deform_attn.multi_scale_deformable_attn_pytorch(
        value, shapes, locations, weights
    )
    assert_equal_with_gradients(actual, expected, inputs)


@pytest.mark.parametrize('is_modulated', [False, True])
def test_deformable_convolution_is_a_shifted_convolution_with_correct_gradients(is_modulated):
    options = dict(stride=(2, 1), padding=(0, 1), dilation=(1, 2), groups=2)
    x, weight, bias = (torch.randn(shape).double() for shape in [(1, 2, 5, 4), (2, 1, 2, 2), 2])
    offset, mask = torch.zeros(1, 8, 2, 4).double(), torch.ones(1, 4, 2, 4).double()
    offset[:, ::2] = 1  # one row down

    def convolve(x, offset, weight, mask, bias):
        if is_modulated:
            return mmcv.ops.modulated_deform_conv2d(
                x, offset, mask, weight, bias, *options.values()
            )
        return mmcv.ops.deform_conv2d(x, offset, weight, *options.values())

    expected = torch.conv2d(x[:, :, 1:], weight, bias if is_modulated else None, **options)
    torch.testing.assert_close(convolve(x, offset, weight, mask, bias), expected)
    inputs = [each.requires_grad_() for each in (x, offset - 0.3, weight, mask, bias)]
    assert torch.autograd.gradcheck(convolve, inputs)


@pytest.mark.skipif(COMPILED, reason='mmcv is compiled here')
def test_any_other_operation_names_itself_and_the_fix():
    with pytest.raises(NotImplementedError, match=r"'box_iou_rotated'.*pip install"):
        mmcv.ops.box_iou_rotated(torch.ones(1, 5), torch.ones(1, 5))


@pytest.mark.skipif(not COMPILED, reason='needs a compiled mmcv')
def test_importing_the_plugin_patches_nothing_beside_a_compiled_mmcv():
    script = """
import sys, mmdet.apis, mmdet.models, mmdet.engine, mmengine.runner
def take_snapshot():
    values = {}
    for name, module in list(sys.modules.items()):
        if name.split('.')[0] in ('mmcv', 'mmdet', 'mmengine'):
            for key, value in list(vars(module).items()):
                values[name, key] = value
                if isinstance(value, type):
                    values.update({(name, key, k): v for k, v in vars(value).items()})
    return values
before, loaders = take_snapshot(), dict(mmengine.runner.CheckpointLoader._schemes)
import mmreclip.detection
after = take_snapshot()
# The checkpoint loaders are a registry, which is rebuilt when we add to it.
assert loaders.items() < mmengine.runner.CheckpointLoader._schemes.items()
changed = [k for k, value in before.items() if after[k] is not value and k[-1] != '_schemes']
assert not changed, changed
assert sys.modules['mmcv._ext'].__file__.endswith('.so')
"""
    subprocess.run([sys.executable, '-c', script], check=True)
