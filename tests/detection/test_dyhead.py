import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.speed.counting import OperationCounter
from benchmarks.speed.upstream_ops import apply_deform_conv
from mmreclip.detection.models.glip.dyhead import DyHeadBlock

DEVICES = ['cpu'] + ['cuda'] * torch.cuda.is_available()
CHANNELS = 32


def build_pyramid(height, width, level_count, **options):
    shapes = [(-(-height // 2**level), -(-width // 2**level)) for level in range(level_count)]
    return [torch.randn(2, CHANNELS, *shape, **options) for shape in shapes]


def apply_naive_block(block, pyramid):
    """One level and one branch at a time, on torchvision's deformable convolution."""
    outputs = []
    for index, level in enumerate(pyramid):
        offset, mask = block.offset(level).split([18, 9], 1)
        terms = []
        for branch, source in zip(block.dyconvs, (index + 1, index, index - 1), strict=True):
            if 0 <= source < len(pyramid):
                term = apply_deform_conv(branch.conv, pyramid[source], offset, mask.sigmoid())
                term = branch.bn(term)
                term = F.interpolate(term, level.shape[2:], mode='bilinear', align_corners=True)
                terms.append(term * F.hardsigmoid(block.attnconv(F.adaptive_avg_pool2d(term, 1))))
        x = torch.stack(terms).mean(0)
        a1, b1, a2, b2 = (block.relu.fc(x.mean((2, 3))) - 0.5)[..., None, None].chunk(4, 1)
        outputs.append(torch.maximum(x * (2 * a1 + 1) + b1, x * 2 * a2 + b2))
    return outputs


@given(
    height=st.integers(1, 9),
    width=st.integers(1, 9),
    level_count=st.integers(1, 4),
    device=st.sampled_from(DEVICES),
)
def test_outputs_and_all_gradients_equal_the_naive_block(height, width, level_count, device):
    torch.manual_seed(0)
    block = DyHeadBlock(CHANNELS).to(device, torch.double)
    for name, parameter in block.named_parameters():
        if name.endswith('bias'):
            torch.nn.init.normal_(parameter)
    options = dict(device=device, dtype=torch.double, requires_grad=True)
    pyramid = build_pyramid(height, width, level_count, **options)
    grads = [torch.randn_like(level) for level in pyramid]
    inputs = [*pyramid, *block.parameters()]
    actual, expected = (
        (outputs, torch.autograd.grad(outputs, inputs, grads, materialize_grads=True))
        for outputs in (block(pyramid), apply_naive_block(block, pyramid))
    )
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize('level_count', [2, 5])
def test_each_branch_samples_all_levels_in_one_call(level_count):
    block, pyramid = DyHeadBlock(CHANNELS), build_pyramid(16, 16, level_count)
    with OperationCounter() as counter:
        block(pyramid)
    assert counter.operations['aten::_embedding_bag_forward_only'] == len(block.dyconvs)
