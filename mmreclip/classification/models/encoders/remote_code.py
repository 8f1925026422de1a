"""Preventing a model's hub or directory files from selecting code to run.

A stored adapter names its base model, so that model's config files are untrusted input.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from transformers import PreTrainedConfig, dynamic_module_utils

from mmreclip.errors import InputError
from mmreclip.storage.hub import validate_hub_config


@contextmanager
def refuse_remote_code() -> Iterator[None]:
    """Make transformers raise where it would prompt for permission to run a repository's code.

    open_clip calls it without `trust_remote_code=False`.
    """
    timeout = dynamic_module_utils.TIME_OUT_REMOTE_CODE
    dynamic_module_utils.TIME_OUT_REMOTE_CODE = 0
    try:
        yield
    finally:
        dynamic_module_utils.TIME_OUT_REMOTE_CODE = timeout


def validate_model_config(config: Mapping[str, Any], name: str) -> None:
    """Refuse the open_clip `model_cfg` of model `name` if building it could import other code."""
    # open_clip's audio encoders fall back to unrestricted unpickling.
    if 'vision_cfg' not in config or any('audio' in key for key in config):
        raise InputError(f'{name} is not an image-text model. Choose one such as ViT-B-16.')
    validate_hub_config(config, name)
    for section in ('text_cfg', 'multimodal_cfg'):
        if repository := (config.get(section) or {}).get('hf_model_name'):
            validate_hub_config(PreTrainedConfig.get_config_dict(repository)[0], repository)
