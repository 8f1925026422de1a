import torch
from torch import nn

from mmreclip.methods.adapters import PyramidRefinement, ResidualLinear
from mmreclip.methods.mean_teacher import MeanTeacher


def test_adapters_start_as_the_identity_and_levels_are_independent():
    x = torch.randn(2, 5, 4)
    assert torch.equal(ResidualLinear(4)(x), x)
    refine, pyramid = PyramidRefinement(4, 2), [torch.randn(1, 4, 3, 2), torch.randn(1, 4, 2, 1)]
    nn.init.normal_(refine[1].weight)
    first, second = refine(pyramid)
    assert torch.equal(first, pyramid[0])
    expected = pyramid[1] + nn.functional.conv2d(pyramid[1], refine[1].weight[..., None, None])
    torch.testing.assert_close(second, expected)


def test_the_teacher_averages_trainable_tensors_and_shares_frozen_ones():
    model = nn.Sequential(nn.Linear(1, 1).requires_grad_(False), nn.Linear(1, 1, bias=False))
    nn.init.constant_(model[1].weight, 1.0)
    teacher = MeanTeacher(model)
    assert list(teacher.weights) == ['1.weight']
    nn.init.constant_(model[1].weight, 5.0)
    teacher.update(0.75)
    with teacher.swap_weights():
        assert model[1].weight.item() == 2.0
    assert model[1].weight.item() == 5.0
    teacher.copy_to_student()
    assert model[1].weight.item() == 2.0
