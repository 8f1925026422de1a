import pytest
import torch
import torch.nn.functional as F
from torch import nn

from mmreclip.ops import int8
from mmreclip.ops.precision import autocast_context

pytestmark = pytest.mark.skipif(
    not int8.supports_int8(torch.device('cpu')), reason='int8 needs an x86 CPU with AVX2'
)


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return nn.Linear(256, 40).requires_grad_(False)


@torch.no_grad()
def run_quantized(layer, tokens):
    with autocast_context('int8', tokens):
        return layer(tokens)


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@pytest.mark.parametrize('token_count', [1, int8.CHUNK_ROWS + 1])
def test_the_error_is_small_beside_a_large_channel_and_a_large_token(layer, token_count):
    tokens = torch.randn(2, token_count, 256)
    tokens[..., 3] = 60  # unrotated, it would cause an error of 14% in the other channels
    layer.weight[:, 3] = 0.001
    tokens[0, 0] *= 1000
    assert 0 < compute_relative_error(run_quantized(layer, tokens)[1], layer(tokens)[1]) < 0.09


def test_extreme_values_do_not_saturate(layer):
    layer.weight[:] = tokens = int8._HADAMARD.sum(0).repeat(4)  # all ones after the rotation
    tokens = tokens[None, None]
    assert compute_relative_error(run_quantized(layer, tokens), layer(tokens)) < 1e-3


def test_a_token_does_not_depend_on_its_batch(layer):
    tokens = torch.randn(3, 5, 256)
    tokens[2] = 0
    output = run_quantized(layer, tokens)
    torch.testing.assert_close(output[:1], run_quantized(layer, tokens[:1]))
    torch.testing.assert_close(output[2], layer.bias.expand(5, -1))


def test_a_modified_weight_is_quantized_again(layer):
    tokens = torch.randn(2, 5, 256)
    run_quantized(layer, tokens)
    layer.weight.neg_()
    assert compute_relative_error(run_quantized(layer, tokens), layer(tokens)) < 0.03


def test_training_and_other_widths_stay_exact(layer):
    tokens = torch.randn(2, 5, 256, requires_grad=True)
    with autocast_context('int8', tokens):
        output = layer(tokens)
    assert output.requires_grad and output.equal(F.linear(tokens, layer.weight, layer.bias))
    narrow = nn.Linear(50, 4).requires_grad_(False)
    assert run_quantized(narrow, tokens[..., :50]).equal(narrow(tokens[..., :50]))
