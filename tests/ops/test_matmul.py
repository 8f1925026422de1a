import mmcv.cnn
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from mmreclip.ops import matmul
from mmreclip.ops.precision import autocast_context, get_matmul_dtype


@pytest.mark.parametrize('shape', [(7, 5), (2, 3, 5), (1, 5)])
def test_the_convolution_path_equals_a_linear_layer_with_its_gradients(shape, monkeypatch):
    monkeypatch.setattr(matmul, '_HAS_AVX512', True)
    monkeypatch.setattr(matmul, 'MIN_MULTIPLICATIONS', 0)
    torch.manual_seed(0)
    inputs = [torch.randn(each, requires_grad=True) for each in (shape, (4, 5), (4,))]
    actual, expected = matmul.linear(*inputs), F.linear(*inputs)
    assert 'Addmm' not in type(actual.grad_fn).__name__
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(out.square().sum(), inputs) for out in (actual, expected))
    )


def test_a_frozen_weight_is_cast_once_and_again_after_loading():
    model = nn.Sequential(nn.Linear(2, 2)).requires_grad_(False)
    matmul.use_fast_matmul(model)
    weight = model[0].weight
    assert matmul.cast_weight(weight, torch.bfloat16) is matmul.cast_weight(weight, torch.bfloat16)
    model.load_state_dict({'0.weight': torch.eye(2), '0.bias': torch.zeros(2)})
    with autocast_context('bf16', weight):
        assert model(torch.tensor([[1.0, 2.0]])).tolist() == [[1, 2]]


def test_autocast_context_sets_the_matmul_dtype():
    x = torch.ones(1)
    for precision, dtype in dict(fp32=torch.float32, bf16=torch.bfloat16).items():
        with autocast_context(precision, x):
            assert get_matmul_dtype(x) == dtype


@pytest.mark.parametrize('autocast_dtype', [None, torch.bfloat16, torch.float16])
@pytest.mark.parametrize('dtype', [torch.float32, torch.float64, torch.bfloat16])
def test_get_matmul_dtype_equals_the_dtype_of_a_matmul(device, dtype, autocast_dtype):
    x = torch.ones(2, 2, dtype=dtype, device=device)
    with torch.autocast(device, autocast_dtype, enabled=autocast_dtype is not None):
        assert get_matmul_dtype(x) == (x @ x).dtype


@pytest.mark.parametrize('base', [nn.Linear, nn.Conv2d])
def test_a_subclass_with_the_name_of_its_base_keeps_its_forward(base):
    subclass = type(base.__name__, (base,), dict(forward=lambda self, x: -x))
    layer = subclass(1, 1, 1)
    matmul.use_fast_matmul(layer)
    assert layer(torch.ones(1, 1, 1, 1)) == -1


def test_the_layers_of_torch_and_mmcv_are_replaced():
    model = nn.Sequential(
        nn.Linear(1, 1), mmcv.cnn.Linear(1, 1), nn.Conv2d(1, 1, 1), mmcv.cnn.Conv2d(1, 1, 1)
    )
    matmul.use_fast_matmul(model)
    assert [type(layer) for layer in model] == [matmul.Linear] * 2 + [matmul.Conv2d] * 2
