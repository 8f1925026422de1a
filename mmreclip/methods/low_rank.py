"""Low-rank residuals on a frozen network's layers (LoRA; Hu et al., 2022)."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mmreclip.ops.matmul import apply_layer, is_plain_layer
from mmreclip.ops.precision import disable_autocast

# Stored adapters depend on both constants.
FROZEN_FRACTION = 0.2  # of the layers: the first stage is the slowest to differentiate
RELATIVE_SCALE = 3.0  # of a residual, in units of its layer's gain

Layer = nn.Conv2d | nn.Linear


def list_adaptable_layers(network: nn.Module) -> list[Layer]:
    """Return the plain, ungrouped convolutions and linear layers after `FROZEN_FRACTION`."""
    layers = [each for each in network.modules() if isinstance(each, Layer)]
    return [
        layer
        for layer in layers[math.ceil(FROZEN_FRACTION * len(layers)) :]
        if is_plain_layer(layer) and getattr(layer, 'groups', 1) == 1
    ]


class _AttachGradients(torch.autograd.Function):
    """Returns `output`, which already contains `hidden @ up.T`, with the gradients of that term."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, hidden: Tensor, up: Tensor, axis: int) -> Tensor:
        ctx.save_for_backward(hidden, up)
        ctx.axis = axis  # of the channels
        ctx.mark_dirty(output)  # a view could not be modified in place by the next layer
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, up = ctx.saved_tensors
        rows, hidden = grad.movedim(ctx.axis, -1).reshape(-1, len(up)), hidden.movedim(ctx.axis, -1)
        grad_hidden = (rows @ up.to(rows.dtype)).view(hidden.shape).movedim(-1, ctx.axis)
        return grad, grad_hidden, rows.T @ hidden.reshape(len(rows), -1), None


class LowRankResidual(nn.Module):
    """Adds `scale * up(down(x))` to the output of `layer`, whose own tensors do not change.

    `up` starts at zero. The scale follows the layer's gain, so one learning rate suits all layers.
    Each call adds the residual to a copy of the weight, which costs less than adding its output.
    """

    def __init__(self, layer: Layer, rank: int, generator: torch.Generator) -> None:
        super().__init__()
        output_dim, *input_shape = layer.weight.shape
        down = torch.randn(rank, *input_shape, generator=generator) / math.prod(input_shape) ** 0.5
        self.down, self.up = nn.Parameter(down), nn.Parameter(torch.zeros(output_dim, rank))
        self.scale = RELATIVE_SCALE * float(layer.weight.detach().norm()) / output_dim**0.5
        self.is_enabled = True
        layer.forward = partial(self._compute_output, layer)  # type: ignore[method-assign]

    @torch.no_grad()
    def merge_into(self, layer: Layer) -> None:
        """Add the residual to the weight of its `layer`, and stop computing it."""
        layer.weight.data = self._add_residual(layer.weight)
        del layer.forward

    def _add_residual(self, weight: Tensor) -> Tensor:
        """Return the merged weight in the same layout, with no gradient for `up` and `down`."""
        axis = 1 if weight.is_contiguous() else -1  # of the input channels, in memory
        weight, down = weight.movedim(1, axis), self.down.detach().movedim(1, axis)
        with disable_autocast(weight):
            merged = weight.flatten(1).addmm(self.up.detach(), down.flatten(1), alpha=self.scale)
        return merged.view(weight.shape).movedim(axis, 1)

    def _compute_output(self, layer: Layer, x: Tensor) -> Tensor:
        weight = self._add_residual(layer.weight) if self.is_enabled else layer.weight
        output = apply_layer(layer, x, weight, layer.bias)
        if not (self.is_enabled and torch.is_grad_enabled()):
            return output
        hidden, axis = apply_layer(layer, x.detach(), self.down), 1 - weight.dim()
        return _AttachGradients.apply(output, hidden, self.scale * self.up, axis)


class LowRankAdapters(nn.ModuleList):
    """A `LowRankResidual` for each of `layers`, initialized alike in every process."""

    def __init__(self, layers: Sequence[Layer], rank: int) -> None:
        generator = torch.Generator().manual_seed(0)
        super().__init__(LowRankResidual(layer, rank, generator) for layer in layers)
        self._layers = list(layers)  # a plain list: they belong to the network

    def set_enabled(self, is_enabled: bool) -> None:
        for residual in self:
            residual.is_enabled = is_enabled  # type: ignore[assignment]

    def merge_weights(self) -> None:
        """Fold the residuals into the layers and remove them, for a model that only predicts."""
        while self._layers:
            self.pop(-1).merge_into(self._layers.pop())  # type: ignore[operator]
