"""BERT for inference, under Hugging Face's tensor names.

GLIP's head holds BERT layers too, and the library's layer changes its signature between releases.
"""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn


class _AddAndNorm(nn.Module):
    def __init__(self, dim: int, config: Any) -> None:
        super().__init__()
        self.dense = nn.Linear(dim, config.hidden_size)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return self.LayerNorm(self.dense(x) + residual)


class _SelfAttention(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.head_count = config.num_attention_heads
        self.query, self.key, self.value = (
            nn.Linear(config.hidden_size, config.hidden_size) for _ in range(3)
        )

    def forward(self, x: Tensor, attention_mask: Tensor | None) -> Tensor:
        query, key, value = (
            layer(x).unflatten(-1, (self.head_count, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        mask = attention_mask
        if mask is not None:
            mask = mask[:, None] if mask.dim() == 3 else mask[:, None, None]
        return F.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2)


class BertLayer(nn.Module):
    """One layer on (B, T, D) tokens, with a (B, T) or (B, T, T) mask of the keys to attend to."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.attention = nn.ModuleDict(
            {'self': _SelfAttention(config), 'output': _AddAndNorm(config.hidden_size, config)}
        )
        self.intermediate = nn.ModuleDict(
            {'dense': nn.Linear(config.hidden_size, config.intermediate_size)}
        )
        self.output = _AddAndNorm(config.intermediate_size, config)

    def forward(self, x: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        x = self.attention['output'](self.attention['self'](x, attention_mask), x)
        return self.output(F.gelu(self.intermediate['dense'](x)), x)


class _Embeddings(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.word_embeddings = nn.Embedding(config.vocab_size, config.hidden_size)
        self.position_embeddings = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.token_type_embeddings = nn.Embedding(config.type_vocab_size, config.hidden_size)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, ids: Tensor, position_ids: Tensor | None = None) -> Tensor:
        x = self.word_embeddings(ids) + self.token_type_embeddings.weight[0]
        positions = slice(ids.shape[-1]) if position_ids is None else position_ids
        return self.LayerNorm(x + self.position_embeddings.weight[positions])


class Bert(nn.Module):
    """Maps the (T,) token ids of one unpadded sentence to the last layer's (T, D) features."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.embeddings = _Embeddings(config)
        layers = nn.Sequential(*(BertLayer(config) for _ in range(config.num_hidden_layers)))
        self.encoder = nn.ModuleDict({'layer': layers})

    def forward(self, ids: Tensor) -> Tensor:
        return self.encoder['layer'](self.embeddings(ids[None]))[0]

    def encode_batch(self, ids: Tensor, attention_mask: Tensor, position_ids: Tensor) -> Tensor:
        """Return the (B, T, D) features of (B, T) tokens under a (B, T, T) attention mask."""
        x = self.embeddings(ids, position_ids)
        for layer in self.encoder['layer'].children():
            x = layer(x, attention_mask)
        return x
