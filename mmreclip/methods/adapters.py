"""DaPL's adapters (Lai et al., WACV 2024, sections 3.2 and 3.3). Each starts as the identity."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class ResidualLinear(nn.Module):
    """`x + Wx + b` on the last axis: PTT on text features, and one level of VFR+."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(dim, dim))
        self.bias = nn.Parameter(torch.zeros(dim))

    def forward(self, x: Tensor) -> Tensor:
        return x + F.linear(x, self.weight, self.bias)

    def compute_relative_norm(self) -> float:
        """Return the root mean square of |Wx| over random unit vectors x."""
        return float(self.weight.detach().norm()) / len(self.weight) ** 0.5


class ResidualVector(nn.Module):
    """`x + w`: VFR, Eq. 3."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(dim))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.weight


class PyramidRefinement(nn.ModuleList):
    """VFR+: an independent `ResidualLinear` on each level of a (B, C, H, W) feature pyramid."""

    def __init__(self, dim: int, levels: int) -> None:
        super().__init__(ResidualLinear(dim) for _ in range(levels))

    def forward(self, pyramid: list[Tensor]) -> list[Tensor]:
        return [
            layer(level.movedim(1, -1)).movedim(-1, 1)
            for layer, level in zip(self, pyramid, strict=True)
        ]
