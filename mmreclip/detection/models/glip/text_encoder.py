"""GLIP's text path: each distinct prompt is encoded once, and without padding."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoTokenizer

from mmreclip.detection.models.glip.bert import Bert
from mmreclip.detection.models.glip.prompts import Phrase, Prompt, tokenize_prompt
from mmreclip.errors import InputError
from mmreclip.ops.precision import disable_autocast
from mmreclip.storage.hub import load_from_hub

MAX_CACHED_PROMPTS = 32  # at most 25 MB


class TextFeatures(NamedTuple):
    """A batch of prompts, padded to the longest."""

    features: Tensor  # (B, T, D)
    attention_mask: Tensor  # (B, T): False for padding
    loss_mask: Tensor  # (B, T): the tokens that the classification loss sees
    class_tokens: list[Tensor]  # B times (K, T)


def _load_tokenizer(name: str, local_files_only: bool) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(
        name, trust_remote_code=False, local_files_only=local_files_only
    )
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise OSError('no vocabulary')  # transformers 5 creates an empty one
    return tokenizer


def load_bert_files(name: str) -> tuple[Any, Any]:
    """Return the config and the tokenizer of a hub id or directory. No weights are read."""
    config = load_from_hub(partial(AutoConfig.from_pretrained, trust_remote_code=False), name)
    if (config.model_type, getattr(config, 'hidden_act', None)) != ('bert', 'gelu'):
        raise InputError(f'{name} is not a standard BERT, which the text encoder must be.')
    return config, load_from_hub(_load_tokenizer, name)


class TextEncoder(nn.Module):
    """Takes the arguments of mmdet's `BertModel`. Its weights come with GLIP's."""

    def __init__(
        self,
        name: str = 'bert-base-uncased',
        max_tokens: int = 256,
        pad_to_max: bool = True,  # these two change the cost in mmdet, never the result
        use_checkpoint: bool = False,
    ) -> None:
        super().__init__()
        self.config, self.tokenizer = load_bert_files(name)
        self.max_tokens = max_tokens
        self.language_backbone = nn.ModuleDict(
            {'body': nn.ModuleDict({'model': Bert(self.config)})}
        )
        self._cache: dict[tuple, tuple[Prompt, Tensor]] = {}

    def tokenize(self, phrases: Sequence[Phrase]) -> Prompt:
        return tokenize_prompt(phrases, self.tokenizer, self.max_tokens)

    def forward(self, prompts: Sequence[tuple[Phrase, ...]]) -> TextFeatures:
        distinct = {phrases: self._encode_cached(phrases) for phrases in dict.fromkeys(prompts)}
        tokens, features = zip(*(distinct[phrases] for phrases in prompts), strict=True)

        def pad_rows(rows: Sequence[Tensor]) -> Tensor:
            return pad_sequence(list(rows), batch_first=True)

        length = max(len(prompt.ids) for prompt in tokens)
        return TextFeatures(
            pad_rows(features),
            pad_rows([torch.ones_like(prompt.loss_mask) for prompt in tokens]),
            pad_rows([prompt.loss_mask for prompt in tokens]),
            [nn.functional.pad(p.class_tokens, (0, length - len(p.ids))) for p in tokens],
        )

    def _encode_cached(self, phrases: tuple[Phrase, ...]) -> tuple[Prompt, Tensor]:
        weights = list(self.parameters())
        if any(weight.requires_grad for weight in weights):
            return self._encode_prompt(phrases, weights[0])
        key = (phrases, weights[0].device, weights[0].dtype)
        if key not in self._cache:
            if len(self._cache) == MAX_CACHED_PROMPTS:
                del self._cache[next(iter(self._cache))]
            with torch.inference_mode(False):  # training may reuse what a prediction cached
                self._cache[key] = self._encode_prompt(phrases, weights[0])
        return self._cache[key]

    def _encode_prompt(
        self, phrases: tuple[Phrase, ...], reference: Tensor
    ) -> tuple[Prompt, Tensor]:
        prompt = Prompt(*(tensor.to(reference.device) for tensor in self.tokenize(phrases)))
        with disable_autocast(reference):
            return prompt, self.get_submodule('language_backbone.body.model')(prompt.ids)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._cache.clear()
        super()._load_from_state_dict(*args, **kwargs)
