"""From a hub id or directory to a transformers model, its tokenizer and its image processor."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from mmreclip.classification.models.encoders.model_files import (
    build_custom_code_error,
    fetch_snapshot,
    translate_loading_errors,
)
from mmreclip.errors import InputError
from mmreclip.storage.hub import describe_unloaded_tensors, validate_hub_config
from mmreclip.storage.weights import fetch_weights, read_weights
from mmreclip.utils.transformers_logging import suppress_transformers_output

CONFIG_FILE = 'config.json'
MODEL_CLASS_NAMES = dict(clip='CLIPModel', siglip='SiglipModel')  # by the config's `model_type`


class Components(NamedTuple):
    model: 'transformers.PreTrainedModel'  # evaluating it imports all of its dependencies
    tokenizer: Any
    image_processor: Any
    revision: str | None  # the commit hash, or None for a directory


def load_components(location: str, weights: str | None, revision: str | None) -> Components:
    """Load the arguments of `TransformersEncoder` in fp32, running no code from their files."""
    is_directory = Path(location).is_dir()
    if not is_directory and Path(location).is_absolute():
        raise InputError(
            f'The model directory {location} does not exist. If a stored run names it, give its '
            'new location as --weights.'
        )
    with (
        translate_loading_errors(location, is_download=not is_directory),
        suppress_transformers_output(),
    ):
        revision = None if is_directory else fetch_snapshot(location, CONFIG_FILE, revision).name
        config = _load_config(location, revision)
        options = dict(revision=revision, trust_remote_code=False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(location, **options)
        # Without tokenizer files, transformers builds a tokenizer with an empty vocabulary.
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise InputError(
                f'{location} has no tokenizer files. Save the processor of its base model there: '
                'AutoProcessor.from_pretrained(BASE).save_pretrained(DIRECTORY)'
            )
        image_processor = transformers.AutoImageProcessor.from_pretrained(location, **options)
        model = _load_model(location, config, weights, revision)
    return Components(model, tokenizer, image_processor, revision)


def _load_config(location: str, revision: str | None) -> Any:
    settings, _ = transformers.PreTrainedConfig.get_config_dict(location, revision=revision)
    if settings.get('auto_map'):
        raise build_custom_code_error(location)
    if (model_type := settings.get('model_type')) not in MODEL_CLASS_NAMES:
        raise InputError(
            f'The config.json of {location} has model_type={model_type!r}. A classifier needs an '
            f'image-text model of type {" or ".join(MODEL_CLASS_NAMES)}, or an open_clip model.'
        )
    if settings.get('quantization_config'):  # quantizers download kernels from the hub
        raise InputError(f'{location} is quantized. Use its floating-point weights.')
    validate_hub_config(settings, location)
    return transformers.CONFIG_MAPPING[model_type].from_dict(settings)


def _load_model(location: str, config: Any, weights: str | None, revision: str | None) -> Any:
    model_class = getattr(transformers, MODEL_CLASS_NAMES[config.model_type])
    model, report = model_class.from_pretrained(
        None if weights else location,
        config=config,
        state_dict=read_weights(fetch_weights(weights)) if weights else None,
        revision=revision,
        dtype=torch.float32,
        attn_implementation='sdpa',
        use_kernels=False,
        weights_only=True,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # refused below, by name
    )
    if description := describe_unloaded_tensors(report):
        raise InputError(
            f'{weights or location} does not fit {model_class.__name__}: {description}. Give the '
            'weights of the whole model.'
        )
    return model
