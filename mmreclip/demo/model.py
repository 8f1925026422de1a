"""A tiny GLIP, with a tiny BERT whose vocabulary covers the toy prompts."""

from pathlib import Path

import torch

from mmreclip.demo.scenes import CLASSES
from mmreclip.detection.models.glip.detector import AdaptedGLIP
from mmreclip.utils.files import atomic_write, write_json, write_text

VOCABULARY = (
    '[PAD]',
    '[UNK]',
    '[CLS]',
    '[SEP]',
    '[MASK]',
    '.',
    'a',
    'photo',
    'of',
    'clear',
    'foggy',
)


def write_bert(directory: Path) -> None:
    """Write the `vocab.txt` and `config.json` of a transformers model directory."""
    words = (*VOCABULARY, *CLASSES)
    write_text(directory / 'vocab.txt', '\n'.join(words) + '\n')
    shape = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2)
    write_json(directory / 'config.json', dict(model_type='bert', vocab_size=len(words), **shape))


def export_base_weights(model: AdaptedGLIP, path: Path) -> None:
    """Save a model without adapters as base weights, in the format of the model zoo."""
    with atomic_write(path) as temporary:
        torch.save({'state_dict': model.state_dict()}, temporary)
