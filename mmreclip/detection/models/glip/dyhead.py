"""A DyHead block (Dai et al., 2021) as GLIP's released weights were trained with it.

A block has three branches, which read a level's coarser neighbor, the level itself and its finer
neighbor. All branches of all levels share one deformable call and one call of each small layer,
because a GPU's time at small batch sizes follows the number of operations.
"""

from itertools import accumulate
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmreclip.ops.caching import cache_constants
from mmreclip.ops.deform_conv import TAPS, Kernel, SamplingGrid, build_sampling_grid, deform_conv3x3
from mmreclip.ops.precision import disable_autocast, upcast_to_fp32

BRANCHES = ((1, 1), (0, 1), (-1, 2))  # input level minus output level, and stride


class _Term(NamedTuple):
    """One branch's contribution to one output level."""

    branch: int
    level: int
    shape: torch.Size  # of the convolution's output, before upsampling


class _Layout(NamedTuple):
    """The constants of one pyramid shape, for its M terms, L levels and R convolution outputs."""

    terms: list[_Term]  # ordered by branch, then by level
    grid: SamplingGrid
    offset_indices: Tensor  # (3 * 9 * R,): dy, dx and mask logit in the flattened offset maps
    membership: Tensor  # (L, M): 1 where a term belongs to a level
    term_counts: Tensor  # (M, 1, 1): the number of terms in each term's level


@cache_constants
def _build_layout(batch_size: int, shapes: tuple[torch.Size, ...], device: torch.device) -> _Layout:
    first_rows = list(accumulate((batch_size * shape.numel() for shape in shapes), initial=0))
    indices = torch.arange(first_rows[-1] * 3 * TAPS, dtype=torch.int32, device=device)
    indices = indices.view(-1, 3 * TAPS)
    terms, grids, offset_indices = [], [], []
    for branch, (level_step, stride) in enumerate(BRANCHES):
        for level in range(max(0, -level_step), len(shapes) - max(0, level_step)):
            source = level + level_step
            shape = shapes[max(level, source)]
            terms.append(_Term(branch, level, shape))
            grids.append(
                build_sampling_grid(batch_size, shapes[source], stride, first_rows[source], device)
            )
            level_indices = indices[first_rows[level] : first_rows[level + 1]]
            offset_indices.append(_select_offsets(level_indices, batch_size, shape.numel()))
    levels = torch.cat([torch.full((1,), term.level, device=device) for term in terms])
    membership = torch.arange(len(shapes), device=device)[:, None] == levels
    return _Layout(
        terms,
        SamplingGrid(*(torch.cat(field, -1) for field in zip(*grids, strict=True))),
        torch.cat(offset_indices, -1).flatten(),
        membership.float(),
        membership.sum(1)[levels, None, None],
    )


def _select_offsets(values: Tensor, batch_size: int, pixel_count: int) -> Tensor:
    """Map one level's (B H W, 27) offsets and masks to (3, 9, B pixel_count): dy, dx and mask.

    GLIP passes a level's offsets to the convolution of the coarser level, and the compiled kernel
    reads the first values of each sample's NCHW buffer. That is not a crop, but the released
    weights were trained with it.
    """
    offset, mask = (
        part.flatten(1)[:, : part.shape[1] * pixel_count].view(batch_size, TAPS, -1, pixel_count)
        for part in values.view(batch_size, -1, 3 * TAPS).mT.split([2 * TAPS, TAPS], 1)
    )
    return torch.cat([offset, mask], 2).permute(2, 1, 0, 3).flatten(2)


class DeformableConvNorm(nn.Module):
    """The layers of one branch, under upstream's tensor names."""

    def __init__(self, dim: int, stride: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(dim, dim, 3, stride, padding=1)
        self.bn = nn.GroupNorm(16, dim)


class DynamicReLU(nn.Module):
    """The maximum of two linear functions per channel, predicted from the map's mean."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.fc = nn.Sequential(
            nn.Linear(dim, dim // 4), nn.ReLU(), nn.Linear(dim // 4, 4 * dim), nn.Hardsigmoid()
        )

    def forward(self, pyramid: list[Tensor], means: Tensor) -> list[Tensor]:
        """Activate L levels of (B, C, H, W), given their (L, B, C) spatial means."""
        a1, b1, a2, b2 = (self.fc(means) - 0.5)[..., None, None].chunk(4, 2)
        coefficients = zip(pyramid, 2 * a1 + 1, b1, 2 * (a2 - a1) - 1, b2 - b1, strict=True)
        # max(first, second) as first + relu(second - first), whose backward pass is much cheaper.
        return [
            torch.addcmul(bias, x, slope) + torch.addcmul(bias_change, x, slope_change).relu_()
            for x, slope, bias, slope_change, bias_change in coefficients
        ]


class DyHeadBlock(nn.Module):
    """Mixes each level of a (B, C, H, W) pyramid with its finer and coarser neighbors."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dyconvs = nn.ModuleList(DeformableConvNorm(dim, stride) for _, stride in BRANCHES)
        self.attnconv = nn.Sequential(nn.Identity(), nn.Conv2d(dim, 1, 1), nn.ReLU())
        self.relu = DynamicReLU(dim)
        self.offset = nn.Conv2d(dim, 3 * TAPS, 3, padding=1)

    def forward(self, pyramid: list[Tensor]) -> list[Tensor]:
        shapes = tuple(level.shape[2:] for level in pyramid)
        layout = _build_layout(len(pyramid[0]), shapes, pyramid[0].device)
        features = self._convolve_terms(pyramid, layout)
        # Unlike pooling's, the gradient of this mean stays channels-last.
        means = torch.stack([feature.movedim(1, -1).mean((1, 2)) for feature in features])
        logits = self.attnconv(means.flatten(0, 1)[..., None, None]).view(len(means), -1, 1)
        weights = F.hardsigmoid(logits) / layout.term_counts
        mixed: dict[int, Tensor] = {}
        for (_, level, _), feature, weight in zip(
            layout.terms, features, weights[..., None, None], strict=True
        ):
            mixed[level] = (
                torch.addcmul(mixed[level], feature, weight) if level in mixed else feature * weight
            )
        # The mean of a weighted sum is the weighted sum of the means.
        mixed_means = layout.membership.to(means.dtype) @ (means * weights).flatten(1)
        return self.relu(
            [mixed[level] for level in range(len(pyramid))],
            mixed_means.unflatten(1, means.shape[1:]),
        )

    def _convolve_terms(self, pyramid: list[Tensor], layout: _Layout) -> list[Tensor]:
        """Return each term's normalized (B, C, H, W) features, at the size of its output level."""
        batch_size = len(pyramid[0])
        branches: list[Any] = list(self.dyconvs)
        with disable_autocast(pyramid[0]):
            predicted = _flatten_pixels([self.offset(upcast_to_fp32(level)) for level in pyramid])
        predicted = predicted.flatten().index_select(0, layout.offset_indices)
        offset, mask = predicted.view(3, TAPS, -1).split([2, 1])
        row_counts = [batch_size * term.shape.numel() for term in layout.terms]
        branch_row_counts = [0] * len(branches)
        for term, row_count in zip(layout.terms, row_counts, strict=True):
            branch_row_counts[term.branch] += row_count
        kernels = [
            Kernel(branch.conv.weight, branch.conv.bias, row_count)
            for branch, row_count in zip(branches, branch_row_counts, strict=True)
        ]
        outputs = deform_conv3x3(
            _flatten_pixels(pyramid), layout.grid, offset, mask.squeeze(0).sigmoid(), kernels
        )
        features = []
        for term, output in zip(layout.terms, outputs.split(row_counts), strict=True):
            output = output.view(batch_size, *term.shape, -1).movedim(-1, 1)
            feature, shape = branches[term.branch].bn(output), pyramid[term.level].shape[2:]
            if term.shape != shape:
                feature = F.interpolate(feature, shape, mode='bilinear', align_corners=True)
            features.append(feature)
        return features


def _flatten_pixels(pyramid: list[Tensor]) -> Tensor:
    """Concatenate (B, C, H, W) levels into (pixels, C), ordered by level, sample, y and x."""
    return torch.cat([level.movedim(1, -1).flatten(0, 2) for level in pyramid])
