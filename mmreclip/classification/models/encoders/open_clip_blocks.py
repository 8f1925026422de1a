"""A cheaper last block for open_clip's vision transformers that pool the class token."""

from typing import Any

from open_clip.transformer import ResidualAttentionBlock, VisionTransformer
from torch import Tensor


class ClassTokenBlock(ResidualAttentionBlock):
    """Computes only the class token, which takes a sixth of the block's multiplications."""

    def forward(self, tokens: Tensor, attn_mask: None = None) -> Tensor:
        """Return the class token of (N, L, C) tokens, repeated as a view of that shape."""
        normalized = self.ln_1(tokens)
        x = tokens[:, :1] + self.ls_1(self.attention(normalized[:, :1], normalized, normalized))
        return (x + self.ls_2(self.mlp(self.ln_2(x)))).expand_as(tokens)


def use_class_token_block(visual: Any) -> None:
    """Replace the last block's class in place, if nothing reads its other tokens.

    An only block stays, since it also supplies the intermediate features.
    """
    if (
        type(visual) is VisionTransformer
        and (visual.pool_type, visual.attn_pool, visual.output_tokens) == ('tok', None, False)
        and len(blocks := visual.transformer.resblocks) > 1
        and type(blocks[-1]) is ResidualAttentionBlock
    ):
        blocks[-1].__class__ = ClassTokenBlock
