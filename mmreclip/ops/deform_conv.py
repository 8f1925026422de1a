"""Modulated deformable 3 x 3 convolution (Zhu et al., 2019) without a compiled kernel.

Bilinear sampling of a channels-last map is an `embedding_bag` with four weighted rows per tap, and
the convolution is then one matrix product. Feature maps of any sizes are rows of one table, so one
call convolves a whole pyramid.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmreclip.ops.matmul import cast_weight, linear
from mmreclip.ops.precision import disable_autocast, get_matmul_dtype, upcast_to_fp32

TAPS = 9
CORNERS = 4
# Sampled values per chunk. On a CPU they should stay in the cache between sampling and matmul;
# on a GPU the limit only bounds memory.
CPU_CHUNK = 2**21
GPU_CHUNK = 2**27


class SamplingGrid(NamedTuple):
    """The undeformed taps of R output pixels, as int32. Grids concatenate along the last axis."""

    positions: Tensor  # (2, 9, R): each tap's y and x in the input map
    sizes: Tensor  # (2, 1, R): the input map's height and width
    first_rows: Tensor  # (R,): the table row of the input map's first pixel


class Kernel(NamedTuple):
    """The convolution that produces the next `row_count` output rows."""

    weight: Tensor  # (O, C, 3, 3)
    bias: Tensor  # (O,)
    row_count: int


def build_sampling_grid(
    batch_size: int, shape: Sequence[int], stride: int, first_row: int, device: torch.device
) -> SamplingGrid:
    """Return the grid of a convolution with padding 1, for outputs in (B, h, w) order.

    Args:
        shape: the input's height H and width W.
        first_row: the table row at which the input's pixels start, in (B, H, W) order.
    """
    height, width = shape
    arange = partial(torch.arange, dtype=torch.int32, device=device)
    images, ys, xs = (
        axis.flatten()
        for axis in torch.meshgrid(
            arange(batch_size), arange(0, height, stride), arange(0, width, stride), indexing='ij'
        )
    )
    taps = arange(TAPS)[:, None]
    return SamplingGrid(
        torch.stack([ys + (taps // 3 - 1), xs + (taps % 3 - 1)]),
        torch.stack([torch.full_like(ys, height), torch.full_like(xs, width)])[:, None],
        first_row + images * (height * width),
    )


def deform_conv3x3(
    table: Tensor, grid: SamplingGrid, offset: Tensor, mask: Tensor, kernels: Sequence[Kernel]
) -> Tensor:
    """Equal `torchvision.ops.deform_conv2d` with padding 1, on flattened channels-last maps.

    Args:
        table: (N, C), the pixels of all input maps.
        grid: the taps of the R output pixels.
        offset: (2, 9, R), each tap's dy and dx in input pixels.
        mask: (9, R), each tap's weight.
        kernels: their row counts sum to R.

    Returns:
        (R, O). Positions are fp32 even under autocast.
    """
    dtype = get_matmul_dtype(table)
    with disable_autocast(table):
        return _SampleAndProject.apply(
            table.contiguous(),
            *_compute_corners(grid, upcast_to_fp32(offset), upcast_to_fp32(mask)),
            [kernel.row_count for kernel in kernels],
            *(cast_weight(kernel.weight, dtype).movedim(1, -1).flatten(1) for kernel in kernels),
            *(cast_weight(kernel.bias, dtype) for kernel in kernels),
        )


def _compute_corners(grid: SamplingGrid, offset: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (R, 36) table rows that each output reads, and their weights: 0 outside a map."""
    positions = offset + grid.positions
    lower = positions.detach().floor()
    fractions = positions - lower
    neighbors = torch.stack([lower, lower + 1]).int()  # (lower and upper, y and x, 9, R)
    clamped = neighbors.clamp(min=0).minimum(grid.sizes - 1)
    ys, xs = clamped.unbind(1)
    axis_weights = torch.stack([1 - fractions, fractions]) * (clamped == neighbors)
    y_weights, x_weights = axis_weights.unbind(1)
    rows = (ys * grid.sizes[1] + grid.first_rows)[:, None] + xs
    weights = (y_weights * mask)[:, None] * x_weights
    return rows.permute(3, 2, 0, 1).flatten(1), weights.permute(3, 2, 0, 1).flatten(1)


def _iterate_chunks(table: Tensor, row_counts: Sequence[int]) -> Iterator[tuple[int, slice]]:
    """Yield each chunk's kernel index and output rows."""
    size = max(1, (CPU_CHUNK if table.is_cpu else GPU_CHUNK) // (TAPS * table.shape[1]))
    for index, (first, end) in enumerate(pairwise(accumulate(row_counts, initial=0))):
        for start in range(first, end, size):
            yield index, slice(start, min(start + size, end))


def _get_bag_dtype(matrix: Tensor) -> torch.dtype:
    """A CPU sums bf16 bags in fp32, and four times as fast as it sums fp32 ones and rounds them."""
    if matrix.is_cpu and matrix.dtype == torch.bfloat16:
        return matrix.dtype
    return torch.promote_types(matrix.dtype, torch.float32)


def _sample_table(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    bags = F.embedding_bag(
        rows.view(-1, CORNERS), table, per_sample_weights=weights.view(-1, CORNERS), mode='sum'
    )
    return bags.view(len(rows), -1)


def _compute_weight_gradients(table: Tensor, rows: Tensor, grad_samples: Tensor) -> Tensor:
    """Call the backward kernel of `embedding_bag` directly, which avoids sampling again."""
    rows = rows.flatten()
    bags = torch.arange(len(rows) // CORNERS, dtype=rows.dtype, device=rows.device)
    return torch.ops.aten._embedding_bag_per_sample_weights_backward(
        upcast_to_fp32(grad_samples).view(len(bags), -1),
        table,
        rows,
        bags * CORNERS,
        bags[:, None].expand(-1, CORNERS).flatten(),
        0,  # mode='sum'
    ).view(-1, TAPS * CORNERS)


def _accumulate_table_gradient(
    grad_table: Tensor, rows: Tensor, weights: Tensor, grad_samples: Tensor
) -> None:
    """Add the transpose of `_sample_table`, itself one bag per table row, to `grad_table`."""
    rows, order = rows.flatten().sort(stable=True)
    # A chunk reads only a range of rows. On a GPU, reading its bounds would synchronize the host.
    first, last = (int(rows[0]), int(rows[-1])) if rows.is_cpu else (0, len(grad_table) - 1)
    row_range = torch.arange(first, last + 1, dtype=rows.dtype, device=rows.device)
    grad_table[first : last + 1].add_(
        F.embedding_bag(
            order // CORNERS,
            grad_samples.view(-1, grad_table.shape[1]),
            torch.searchsorted(rows, row_range),
            per_sample_weights=weights.flatten().index_select(0, order).to(grad_samples.dtype),
            mode='sum',
        )
    )


class _SampleAndProject(torch.autograd.Function):
    """Never materializes all the samples, which take nine times the output's memory."""

    @staticmethod
    def forward(
        ctx: Any,
        table: Tensor,
        rows: Tensor,
        weights: Tensor,
        row_counts: list[int],
        *parameters: Tensor,  # each kernel's (O, 9 C) matrix, then each kernel's bias
    ) -> Tensor:
        matrices, biases = parameters[: len(row_counts)], parameters[len(row_counts) :]
        ctx.save_for_backward(table, rows, weights, *matrices)
        ctx.row_counts = row_counts
        # `embedding_bag` takes its fast path only for inputs that need no gradient.
        table, weights = (x.detach().to(_get_bag_dtype(matrices[0])) for x in (table, weights))
        output = matrices[0].new_empty(len(rows), len(matrices[0]))
        for index, chunk in _iterate_chunks(table, row_counts):
            samples = _sample_table(table, rows[chunk], weights[chunk])
            output[chunk] = linear(samples.to(output.dtype), matrices[index], biases[index])
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        table, rows, weights, *matrices = (saved.detach() for saved in ctx.saved_tensors)
        table, grad = upcast_to_fp32(table), grad.contiguous()
        grad_table, grad_weights = torch.zeros_like(table), torch.empty_like(weights)
        needs_grad = ctx.needs_input_grad[4:]
        grad_matrices = [
            table.new_zeros(matrix.shape) if needs_grad[index] else None
            for index, matrix in enumerate(matrices)
        ]
        for index, chunk in _iterate_chunks(table, ctx.row_counts):
            matrix, grad_matrix = matrices[index], grad_matrices[index]
            grad_samples = linear(grad[chunk], matrix.T).to(_get_bag_dtype(matrix))
            _accumulate_table_gradient(grad_table, rows[chunk], weights[chunk], grad_samples)
            grad_weights[chunk] = _compute_weight_gradients(table, rows[chunk], grad_samples)
            if grad_matrix is not None:
                samples = _sample_table(table, rows[chunk], weights[chunk])
                grad_matrix += grad[chunk].T @ samples.to(matrix.dtype)
        grad_biases = [
            part.sum(0) if needs_grad[len(matrices) + index] else None
            for index, part in enumerate(grad.split(ctx.row_counts))
        ]
        return grad_table, None, grad_weights, None, *grad_matrices, *grad_biases
