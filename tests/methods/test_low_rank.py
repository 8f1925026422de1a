import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.func import functional_call

from mmreclip.methods.low_rank import LowRankAdapters, list_adaptable_layers
from mmreclip.ops import matmul


@pytest.fixture
def network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.Conv2d(8, 8, 3, groups=8),
        nn.Conv2d(8, 6, 3, stride=2, padding=2, dilation=2, padding_mode='reflect'),
        nn.Tanh(),
        nn.Linear(4, 5),
    ).requires_grad_(False)


IMAGES = torch.linspace(-9, 9, 2 * 3 * 12 * 12).sin().view(2, 3, 12, 12)


def test_the_first_layers_and_those_that_take_no_residual_are_skipped(network):
    network.append(nn.MultiheadAttention(4, 2))
    assert list_adaptable_layers(network) == [network[2], network[4]]


def test_adapters_start_as_the_identity_learn_and_merge(network):
    original, base_state = network(IMAGES), copy.deepcopy(network.state_dict())
    adapters = LowRankAdapters(list_adaptable_layers(network), rank=4)
    assert network(IMAGES).equal(original)

    optimizer = torch.optim.Adam(adapters.parameters(), 0.01)
    losses = []
    for _ in range(60):
        optimizer.zero_grad()
        losses.append((network(IMAGES) - original.flip(3)).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.5 * losses[0]
    torch.testing.assert_close(network.state_dict(), base_state, rtol=0, atol=0)

    adapters.set_enabled(False)
    assert network(IMAGES).equal(original)
    adapters.set_enabled(True)
    expected = network(IMAGES)
    adapters.merge_weights()
    assert not list(adapters.parameters())
    torch.testing.assert_close(network(IMAGES), expected)


@pytest.mark.parametrize('index', [2, 4])
@pytest.mark.parametrize('layout', [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize('is_autocast', [False, True])
def test_the_output_and_gradients_equal_those_of_the_merged_weight(
    network, index, layout, is_autocast
):
    network.to(memory_format=layout)
    layer, x = network[index].requires_grad_(), network[:index](IMAGES).requires_grad_()
    reference = copy.deepcopy(layer)
    (residual,) = LowRankAdapters([layer], rank=3)
    nn.init.normal_(residual.up, std=0.1)
    change = residual.scale * torch.einsum('or,r...->o...', residual.up, residual.down)
    tensors = dict(weight=layer.weight + change, bias=layer.bias)
    results = []
    for compute_output in (layer, partial(functional_call, reference, tensors)):
        with torch.autocast('cpu', enabled=is_autocast):
            output = compute_output(x).tanh_()
        inputs = [x, *layer.parameters(), *residual.parameters()]
        results.append([output, *torch.autograd.grad(output.float().square().sum(), inputs)])
    for actual, expected in zip(*results, strict=True):
        assert (actual - expected).norm() < (0.02 if is_autocast else 1e-5) * expected.norm()


@pytest.mark.parametrize('input_requires_grad', [False, True])
def test_the_gradients_hold_if_a_layer_returns_a_view(monkeypatch, input_requires_grad):
    monkeypatch.setattr(matmul, 'MIN_MULTIPLICATIONS', 0)
    layer = nn.Linear(12, 5).requires_grad_(False)
    (residual,) = LowRankAdapters([layer], rank=3)
    nn.init.normal_(residual.up, std=0.1)
    x, gradients = IMAGES.clone().requires_grad_(input_requires_grad), []
    for has_avx512 in (False, True):  # whose product is a view of a convolution
        monkeypatch.setattr(matmul, '_HAS_AVX512', has_avx512)
        loss = layer(x).tanh_().square().sum()
        gradients.append(torch.autograd.grad(loss, list(residual.parameters())))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_the_initialization_does_not_depend_on_the_global_seed(network):
    states = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        states.append(LowRankAdapters([network[2]], rank=2).state_dict())
    torch.testing.assert_close(*states, rtol=0, atol=0)
