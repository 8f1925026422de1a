import torch

from mmreclip.ops.caching import cache_constants


def test_an_entry_from_inference_mode_is_reused_in_training():
    build_range = cache_constants(torch.arange)
    with torch.inference_mode():
        constant = build_range(3)
    assert build_range(3) is constant
    x = torch.ones(3, requires_grad=True)
    (x * constant).sum().backward()
    assert x.grad.tolist() == constant.tolist()


def test_export_leaves_no_fake_tensor_in_the_cache():
    build_range = cache_constants(torch.arange)

    class Model(torch.nn.Module):
        def forward(self, x):
            return x + build_range(len(x))

    torch.export.export(Model(), (torch.zeros(3),))
    assert type(build_range(3)) is torch.Tensor
