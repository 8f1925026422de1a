import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.models.losses import GIoULoss
from mmdet.models.task_modules import AnchorGenerator, DeltaXYWHBBoxCoderForGLIP
from mmdet.registry import TASK_UTILS
from mmengine.structures import InstanceData
from torch.utils._python_dispatch import TorchDispatchMode

from mmreclip.detection.models.glip import targets
from mmreclip.detection.models.glip.head import ASSIGNER
from tests.toy import build_sample, build_toy_model

DEVICES = ['cpu'] + ['cuda'] * torch.cuda.is_available()
SHAPES = [(8, 12), (4, 6), (2, 3)]  # the last level has fewer anchors than `topk`


def build_anchors(device):
    generator = AnchorGenerator([8, 16, 32], [1.0], [8], center_offset=0.5)
    return torch.cat(generator.grid_priors(SHAPES, device=device))


@given(seed=st.integers(0, 999), box_count=st.integers(0, 12), device=st.sampled_from(DEVICES))
def test_the_assigner_equals_mmdets(seed, box_count, device):
    torch.manual_seed(seed)
    corners = (torch.rand(box_count, 2, 2) * torch.tensor([96, 64])).round().sort(1).values
    instances = InstanceData(bboxes=corners.flatten(1), labels=torch.randint(3, (box_count,)))
    original = TASK_UTILS.build(ASSIGNER)
    targets.remove_synchronizations(replaced := copy.copy(original), None, None)
    assert type(replaced) is targets.Assigner
    arguments = InstanceData(priors=build_anchors(device)), [h * w for h, w in SHAPES]
    actual, expected = (
        each.assign(*arguments, instances.to(device)) for each in (replaced, original)
    )
    assert actual.gt_inds.equal(expected.gt_inds)
    assert actual.labels.equal(expected.labels)


@given(
    scale=st.sampled_from([1.0, 30.0]),
    max_shape=st.sampled_from([None, (60, 90)]),
    device=st.sampled_from(DEVICES),
)
def test_the_box_coder_equals_mmdets(scale, max_shape, device):
    torch.manual_seed(0)
    original = DeltaXYWHBBoxCoderForGLIP([0.1, 0, -0.2, 0], [0.1, 0.1, 0.2, 0.3])
    targets.remove_synchronizations(None, replaced := copy.copy(original), None)
    assert type(replaced) is targets.BoxCoder
    anchors = build_anchors(device).double()
    deltas = scale * torch.randn_like(anchors)
    torch.testing.assert_close(
        replaced.decode(anchors, deltas, max_shape), original.decode(anchors, deltas, max_shape)
    )


@given(seed=st.integers(0, 999), device=st.sampled_from(DEVICES))
def test_the_box_loss_and_its_gradient_equal_mmdets(seed, device):
    torch.manual_seed(seed)
    original = GIoULoss(loss_weight=2.0)
    targets.remove_synchronizations(None, None, replaced := copy.copy(original))
    assert type(replaced) is targets.GIoULoss
    predicted = torch.rand(20, 4, dtype=torch.double, device=device, requires_grad=True)
    boxes = torch.rand_like(predicted).view(-1, 2, 2).sort(1).values.flatten(1)
    actual, expected = (
        (losses, torch.autograd.grad(losses.sum(), predicted))
        for losses in (f(predicted, boxes, reduction_override='none') for f in (replaced, original))
    )
    torch.testing.assert_close(actual, expected)


class SynchronizationRecorder(TorchDispatchMode):
    """Records the operations that would synchronize a GPU: reads, selections and new constants."""

    NAMES = ('_local_scalar_dense', 'is_nonzero', 'nonzero', 'masked_select', 'lift_fresh')

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        has_mask = name in ('index', 'index_put_') and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        if has_mask or name in self.NAMES:
            self.names.append(name)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize('favour_small', [False, True])
def test_the_loss_has_no_operation_that_synchronizes_a_gpu(toy, favour_small):
    model = build_toy_model(toy, weights='random', favour_small=favour_small)
    images = torch.randn(2, 3, 96, 160)
    samples = [build_sample([[20, 30, 70, 60]], ignored=[[0, 0, 9, 9]]), build_sample()]
    model.loss(images, samples)  # caches the prompt and the constants
    with SynchronizationRecorder() as recorder:
        model.loss(images, samples)
        assert recorder.names == []
        images[images > 0].sum().item()
    assert recorder.names == ['index', '_local_scalar_dense']
