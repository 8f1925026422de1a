"""GLIP's prompt: class name_spans joined by '. ', and which tokens belong to which class."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from mmdet.models.detectors.glip import clean_label_name
from torch import Tensor

from mmreclip.errors import InputError

SEPARATOR = '. '


class Phrase(NamedTuple):
    """A class's name in the prompt, and the text around it that belongs to no class."""

    name: str
    prefix: str = ''
    suffix: str = ''


class Prompt(NamedTuple):
    """A tokenized prompt of T tokens and K classes."""

    ids: Tensor  # (T,)
    class_tokens: Tensor  # (K, T): 1 where a token belongs to the class's name
    loss_mask: Tensor  # (T,): False for template words, which are neither positive nor negative


def build_phrases(
    classes: Sequence[str], prefix: str = '', wording: Mapping[str, Mapping[str, str]] | None = None
) -> tuple[Phrase, ...]:
    """Return one phrase a class. `prefix` precedes the first; `wording` is a `caption_prompt`."""
    wording = wording or {}
    phrases = []
    for name in classes:
        words = clean_label_name(name)
        phrases.append(Phrase(**{'name': words, **wording.get(name, wording.get(words, {}))}))
    return (phrases[0]._replace(prefix=prefix + phrases[0].prefix), *phrases[1:])


def tokenize_prompt(phrases: Sequence[Phrase], tokenizer: Any, max_tokens: int) -> Prompt:
    """Find each class's tokens by their character offsets, never by searching for its name."""
    text, name_spans, phrase_spans = '', [], []
    for phrase in phrases:
        start = len(text) + len(phrase.prefix)
        name_spans.append((start, start + len(phrase.name)))
        phrase_spans.append((len(text), start + len(phrase.name) + len(phrase.suffix)))
        text += phrase.prefix + phrase.name + phrase.suffix + SEPARATOR
    encoded = tokenizer(text.removesuffix(SEPARATOR), return_offsets_mapping=True, verbose=False)
    starts, ends = torch.tensor(encoded['offset_mapping']).T

    def mask_tokens(spans: list[tuple[int, int]]) -> Tensor:
        first, last = torch.tensor(spans).T[..., None]
        return (ends > first) & (starts < last)

    if len(starts) > max_tokens:
        limit = int(starts[max_tokens - 1 :].masked_select(ends[max_tokens - 1 :] > 0).min())
        truncated = next(
            phrase for phrase, (_, end) in zip(phrases, phrase_spans, strict=True) if end > limit
        )
        raise InputError(
            f'The prompt has {len(starts)} tokens and the model reads {max_tokens}, so the classes '
            f'from {truncated.name!r} on do not fit. Adapt fewer classes at a time.'
        )
    class_tokens = mask_tokens(name_spans)
    for number, (phrase, tokens) in enumerate(zip(phrases, class_tokens, strict=True), 1):
        if not tokens.any():
            raise InputError(
                f'Class number {number} ({phrase.name!r} in the prompt) has no words. Text in '
                'brackets is left out; give it a wording.'
            )
    template = mask_tokens(phrase_spans).any(0) & ~class_tokens.any(0)
    return Prompt(torch.tensor(encoded['input_ids']), class_tokens.float(), ~template)
