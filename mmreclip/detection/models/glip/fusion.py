"""GLIP's early fusion: attention from pixels to tokens and back, folded into the text side.

Upstream GLIP projects every pixel to 2048 channels three times. With T tokens and H heads, the same
logits and updates come from products with H T vectors of the pixels' own width.
"""

import math

import torch
from torch import Tensor, nn

from mmreclip.ops.matmul import cast_weight
from mmreclip.ops.precision import get_matmul_dtype

HEADS = 8
LOGIT_LIMIT = 50000  # keeps fp16 finite


class FoldedAttention(nn.Module):
    """Exactly mmdet's `BiMultiHeadAttention` in eval mode, under its tensor names."""

    def __init__(self, pixel_dim: int, text_dim: int) -> None:
        super().__init__()
        inner = HEADS * pixel_dim
        self.v_proj = nn.Linear(pixel_dim, inner)
        self.l_proj = nn.Linear(text_dim, inner)
        self.values_v_proj = nn.Linear(pixel_dim, inner)
        self.values_l_proj = nn.Linear(text_dim, inner)
        self.out_v_proj = nn.Linear(inner, pixel_dim)
        self.out_l_proj = nn.Linear(inner, text_dim)

    def forward(
        self, pixels: Tensor, tokens: Tensor, attention_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the updates of (B, N, C) pixels and (B, T, D) tokens.

        `attention_mask` is (B, T), and False for padding.
        """

        def split_heads(x: Tensor, axis: int) -> Tensor:
            return x.unflatten(axis, (HEADS, -1))

        def split_weight(layer: nn.Linear, axis: int) -> Tensor:
            return split_heads(cast_weight(layer.weight, dtype), axis)

        dtype = get_matmul_dtype(pixels)
        pixels = pixels.to(dtype)
        keys = split_heads(self.l_proj(tokens), -1)
        keys = keys * keys.shape[-1] ** -0.5
        folded_keys = torch.einsum('bthe,hec->bhtc', keys, split_weight(self.v_proj, 0))
        key_bias = torch.einsum(
            'bthe,he->bht', keys, split_heads(cast_weight(self.v_proj.bias, dtype), 0)
        )
        logits = torch.baddbmm(key_bias.flatten(1)[..., None], folded_keys.flatten(1, 2), pixels.mT)
        logits = logits.clamp(-LOGIT_LIMIT, LOGIT_LIMIT)  # (B, H T, N)

        padding = attention_mask.to(dtype).log()  # 0 for a token, -inf for padding
        over_tokens = (split_heads(logits, 1) + padding[:, None, :, None]).softmax(2).flatten(1, 2)
        values = split_heads(self.values_l_proj(tokens), -1)
        folded_values = torch.einsum('bthe,che->bhtc', values, split_weight(self.out_v_proj, 1))
        pixel_update = torch.baddbmm(
            cast_weight(self.out_v_proj.bias, dtype), over_tokens.mT, folded_values.flatten(1, 2)
        )

        # Each token's weights sum to 1, so pooling the pixels commutes with projecting them.
        pooled = split_heads(logits.softmax(-1) @ pixels, 1)
        projected = torch.einsum('bhtc,hec->bthe', pooled, split_weight(self.values_v_proj, 0))
        return pixel_update, self.out_l_proj(projected.flatten(2) + self.values_v_proj.bias)


class Fusion(nn.Module):
    """One fusion block between a (B, C, H, W) pyramid and the tokens. Changes neither in place."""

    def __init__(self, pixel_dim: int, text_dim: int) -> None:
        super().__init__()
        self.layer_norm_v = nn.LayerNorm(pixel_dim)
        self.layer_norm_l = nn.LayerNorm(text_dim)
        self.attn = FoldedAttention(pixel_dim, text_dim)
        self.gamma_v = nn.Parameter(torch.full((pixel_dim,), 1 / 6))
        self.gamma_l = nn.Parameter(torch.full((text_dim,), 1 / 6))

    def forward(
        self, pyramid: list[Tensor], tokens: Tensor, attention_mask: Tensor
    ) -> tuple[list[Tensor], Tensor]:
        shapes = [level.shape[2:] for level in pyramid]
        pixels, tokens = self.layer_norm_v(flatten_pyramid(pyramid)), self.layer_norm_l(tokens)
        pixel_update, token_update = self.attn(pixels, tokens, attention_mask)
        pixels = torch.addcmul(pixels, pixel_update, cast_weight(self.gamma_v, pixels.dtype))
        levels = pixels.split([math.prod(shape) for shape in shapes], 1)
        pyramid = [
            level.unflatten(1, shape).contiguous().movedim(-1, 1)
            for level, shape in zip(levels, shapes, strict=True)
        ]
        return pyramid, tokens + self.gamma_l * token_update


def flatten_pyramid(pyramid: list[Tensor]) -> Tensor:
    """Join (B, C, H, W) levels into (B, N, C), row by row and level by level, as anchors are."""
    return torch.cat([level.movedim(1, -1).flatten(1, 2) for level in pyramid], 1)
