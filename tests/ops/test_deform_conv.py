import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from mmreclip.ops import deform_conv

DEVICES = ['cpu'] + ['cuda'] * torch.cuda.is_available()


def convolve_map(x, offset, mask, weight, bias, stride=1):
    """Call `deform_conv3x3` with torchvision's arguments and layouts."""
    grid = deform_conv.build_sampling_grid(len(x), x.shape[2:], stride, 0, x.device)
    output = deform_conv.deform_conv3x3(
        x.movedim(1, -1).flatten(0, 2),
        grid,
        offset.unflatten(1, (9, 2)).permute(2, 1, 0, 3, 4).flatten(2),
        mask.transpose(0, 1).flatten(1),
        [deform_conv.Kernel(weight, bias, len(grid.first_rows))],
    )
    return output.view(len(x), *offset.shape[2:], -1).movedim(-1, 1)


@given(
    height=st.integers(1, 9),
    width=st.integers(1, 9),
    stride=st.sampled_from([1, 2]),
    offset_scale=st.sampled_from([0.3, 2.0, 20.0]),
    chunk=st.sampled_from([1, 200, 2**20]),
    device=st.sampled_from(DEVICES),
)
def test_output_and_all_gradients_equal_torchvision(
    height, width, stride, offset_scale, chunk, device
):
    torch.manual_seed(0)
    out = (-(-height // stride), -(-width // stride))
    shapes = [(2, 4, height, width), (2, 18, *out), (2, 9, *out), (5, 4, 3, 3), (5,)]
    inputs = [torch.randn(shape, dtype=torch.double, device=device) for shape in shapes]
    inputs[1] *= offset_scale
    x, offset, mask, weight, bias = (tensor.requires_grad_() for tensor in inputs)
    expected = torchvision.ops.deform_conv2d(x, offset, weight, bias, stride, 1, mask=mask)
    grad = torch.randn_like(expected)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(deform_conv, 'CPU_CHUNK', chunk)
        actual = convolve_map(*inputs, stride)
        gradients = torch.autograd.grad(actual, inputs, grad)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, inputs, grad))


def test_offsets_that_are_not_finite_read_nothing_out_of_bounds():
    offset = torch.tensor([torch.nan, torch.inf, 1e30]).repeat(6).view(1, 18, 1, 1)
    out = convolve_map(
        torch.ones(1, 2, 1, 1),
        offset,
        torch.ones(1, 9, 1, 1),
        torch.ones(3, 2, 3, 3),
        torch.ones(3),
    )
    assert out.shape == (1, 3, 1, 1)


def test_bf16_stays_within_its_rounding_of_fp32(device):
    torch.manual_seed(0)
    shapes = [(2, 16, 9, 7), (2, 18, 9, 7), (2, 9, 9, 7), (8, 16, 3, 3), (8,)]
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    results = []
    for rounded in (False, True):
        with torch.autocast(device, torch.bfloat16, enabled=rounded):
            out = convolve_map(*inputs).float()
        results.append([out, *torch.autograd.grad(out.square().sum(), inputs)])
    for exact, rounded in zip(*results, strict=True):
        assert 0 < (exact - rounded).norm() < 0.02 * exact.norm()
