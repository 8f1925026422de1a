"""Target statistics for a frozen backbone's BatchNorm layers (AdaBN; Li et al., 2017)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def list_batch_norms(module: nn.Module) -> list[_BatchNorm]:
    """Return the layers of `module` that normalize with stored statistics."""
    layers = (each for each in module.modules() if isinstance(each, _BatchNorm))
    return [layer for layer in layers if layer.track_running_stats]


class TargetNormalization(nn.Module):
    """Maps each layer's (B, C, H, W) input from the target's statistics to the stored ones.

    The layers' own tensors do not change, so the base hash holds and source images are unaffected.

    Attributes:
        affine: (2, total channel count) scales and shifts. It starts as the identity.
    """

    affine: Tensor

    def __init__(self, layers: Sequence[_BatchNorm]) -> None:
        super().__init__()
        self._layers = list(layers)  # a plain list: they belong to the detector
        self._offsets = list(accumulate((layer.num_features for layer in layers), initial=0))
        self.register_buffer('affine', torch.empty(2, self._offsets[-1]))
        self.reset_affine()
        self._row_affine: Tensor | None = None
        self._moments: dict[int, Tensor] | None = None
        self._fraction = 0.0
        for index, layer in enumerate(layers):
            layer.register_forward_pre_hook(partial(self._transform_input, index))

    def reset_affine(self) -> None:
        self.affine[0], self.affine[1] = 1, 0

    @contextmanager
    def select_rows(self, is_target: Sequence[bool]) -> Iterator[None]:
        """Transform these images of the batches that pass in this context."""
        identity = self.affine.new_tensor([[1], [0]])
        is_selected = torch.tensor(is_target, device=self.affine.device)[:, None, None]
        self._row_affine = torch.where(is_selected, self.affine, identity)
        try:
            yield
        finally:
            self._row_affine = None

    @contextmanager
    def estimate_affine(self, fraction: float) -> Iterator[None]:
        """Set `affine` from the images that pass in this context.

        Args:
            fraction: how far the statistics move from the stored ones to these images', 0 to 1.
        """
        self._moments, self._fraction = {}, fraction
        try:
            yield
        finally:
            self._moments = None

    def _transform_input(self, index: int, layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        (x,) = inputs
        channels = slice(*self._offsets[index : index + 2])
        if self._moments is not None:
            self.affine[:, channels] = self._update_statistics(self._moments, index, x)
        affine = self._row_affine if self._moments is None else self.affine[None]
        if affine is None:
            return x
        scale, shift = affine[:, :, channels, None, None].unbind(1)
        return torch.addcmul(shift, x, scale).to(x.dtype)

    def _update_statistics(self, moments: dict[int, Tensor], index: int, x: Tensor) -> Tensor:
        """Add `x` to the moments of layer `index`, and return its (2, C) scales and shifts."""
        layer = self._layers[index]
        assert layer.running_mean is not None and layer.running_var is not None
        variance, mean = (
            each.double() for each in torch.var_mean(x.float(), (0, 2, 3), correction=0)
        )
        sums = torch.stack([torch.ones_like(mean), mean, variance + mean.square()])
        count, total, square_total = moments[index] = sums + moments.get(index, 0)
        mean, variance = total / count, square_total / count - (total / count).square()
        mean = layer.running_mean.lerp(mean.float(), self._fraction)
        variance = layer.running_var.lerp(variance.float().clamp(min=0), self._fraction)
        scale = ((layer.running_var + layer.eps) / (variance + layer.eps)).sqrt()
        return torch.stack([scale, layer.running_mean - scale * mean])
