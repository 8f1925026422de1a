"""Swin's blocks (Liu et al., 2021) with fewer copies and, on a CPU, smaller temporary tensors."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from mmcv.cnn.bricks.transformer import FFN
from mmdet.models.backbones.swin import ShiftWindowMSA, SwinBlock
from torch import Tensor, nn

from mmreclip.ops.caching import cache_constants
from mmreclip.ops.precision import get_matmul_dtype

MASK_LOGIT = -100.0  # mmdet's logit between pixels that share a window only by the cyclic shift
CPU_CHUNK = 2**21  # values in a chunk's widest tensor, which should stay in the cache


def _map_chunks(function: Callable[..., Tensor], row_size: int, *tensors: Tensor) -> Tensor:
    """Equal `function(*tensors)`, which computes each row alone from `row_size` values."""
    if not tensors[0].is_cpu or torch.onnx.is_in_onnx_export():
        return function(*tensors)
    chunks = (tensor.split(max(1, CPU_CHUNK // row_size)) for tensor in tensors)
    outputs = list(map(function, *chunks))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


@cache_constants
def _build_window_indices(
    height: int, width: int, size: int, shift: int, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the constants that partition a map into W windows of S = `size`^2 tokens.

    Returns:
        Each token's pixel index (W S,), which is `height * width` for padding; each pixel's token
        index (height width,); and each token's region of the cyclic shift (W, S).
    """

    def partition_grid(grid: Tensor) -> Tensor:
        return grid.unfold(0, size, size).unfold(1, size, size).flatten(2).flatten(0, 1)

    pixel_count = height * width
    grid = torch.arange(pixel_count, device=device).view(height, width)
    # Pads with `pixel_count`, which as the argument `value` could not be symbolic in an export.
    grid = F.pad(grid - pixel_count, (0, -width % size, 0, -height % size)) + pixel_count
    pixel_indices = partition_grid(grid.roll((-shift, -shift), (0, 1))).flatten()
    rows, columns = (torch.arange(side, device=device) >= side - shift for side in grid.shape)
    regions = partition_grid(2 * rows[:, None] + columns)
    return pixel_indices, pixel_indices.argsort()[:pixel_count], regions


class WindowAttention(ShiftWindowMSA):
    """Equals its parent in eval mode, with one copy each way where that makes four."""

    def forward(self, query: Tensor, hw_shape: tuple[int, int]) -> Tensor:
        attention, batch_size, dtype = self.w_msa, len(query), get_matmul_dtype(query)
        pixel_indices, token_indices, regions = _build_window_indices(
            *hw_shape, self.window_size, self.shift_size, query.device
        )
        bias = attention.relative_position_bias_table[attention.relative_position_index]
        bias = bias.permute(2, 0, 1)[None].to(dtype).contiguous()
        if self.shift_size:
            mask = (regions[:, None, :, None] != regions[:, None, None]).to(dtype)
            mask = mask.expand(batch_size, *mask.shape)
            bias = torch.add(bias, mask, alpha=MASK_LOGIT).flatten(0, 1)
        windows = F.pad(query.to(dtype), (0, 0, 0, 1)).index_select(1, pixel_indices)
        window_count, token_count = batch_size * regions.shape[0], regions.shape[1]
        output = _map_chunks(
            self._attend_windows,
            token_count * attention.qkv.out_features,
            windows.view(window_count, token_count, -1),
            bias.expand(window_count, -1, -1, -1),
        )
        return attention.proj(output.view(windows.shape).index_select(1, token_indices))

    def _attend_windows(self, windows: Tensor, bias: Tensor) -> Tensor:
        """Return the attention's output on (W, S, C) windows, given the (W, heads, S, S) bias."""
        attention = self.w_msa
        qkv = attention.qkv(windows).unflatten(2, (3, attention.num_heads, -1))
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        if q.is_cpu and q.dtype == torch.bfloat16:  # the fused kernel is slow on small windows
            output = torch.add(bias, q @ k.contiguous().mT, alpha=attention.scale).softmax(-1) @ v
        else:
            output = F.scaled_dot_product_attention(q, k, v, bias, scale=attention.scale)
        return output.transpose(1, 2).reshape(windows.shape)


class ChunkedFFN(FFN):
    """Equals its parent in eval mode."""

    def forward(self, x: Tensor, identity: Tensor | None = None) -> Tensor:
        rows = (each.flatten(0, 1) for each in (x, x if identity is None else identity))
        return _map_chunks(super().forward, self.feedforward_channels, *rows).view(x.shape)


def use_fast_windows(backbone: nn.Module) -> None:
    """Replace a Swin backbone's layers in place. Any other backbone is unchanged."""
    for module in backbone.modules():
        if type(module) is SwinBlock:
            module.attn.__class__, module.ffn.__class__ = WindowAttention, ChunkedFFN
