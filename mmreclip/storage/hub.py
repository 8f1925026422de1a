"""Loading from the Hugging Face hub: from the cache if possible, and with no code from a model."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from mmreclip.errors import InputError, format_truncated_list

# transformers resolves any other value to a kernel that it downloads from the hub and imports.
BUILTIN_IMPLEMENTATIONS = (None, 'eager', 'sdpa')
# Config keys that make transformers or timm read other files or import other packages.
LOADING_KEYS = ('configuration_files', 'transformers_weights', 'quantization_config', 'model_args')


def load_from_hub[T](load: Callable[..., T], name: str) -> T:
    """Call `load(name, local_files_only=...)`, using the network only on a cache miss."""
    try:
        return load(name, local_files_only=True)
    except OSError:
        pass
    try:
        return load(name, local_files_only=False)
    except OSError as error:
        raise InputError(
            f'{name!r} is not a local directory, is not cached and could not be downloaded. Check '
            'the name, or copy its files from huggingface.co into a directory and pass its path.'
        ) from error


def validate_hub_config(node: Any, name: str, key: str = '') -> None:
    """Refuse each setting of model `name`, at any depth, that loads code or other files.

    A stored adapter names its base model, so that model's config is untrusted input.
    """
    last_key = key.rpartition('.')[2]
    if last_key in LOADING_KEYS and node:
        is_refused = True
    elif isinstance(node, Mapping):
        for child_key, child in node.items():
            if child_key not in ('id2label', 'label2id'):
                validate_hub_config(child, name, f'{key}.{child_key}'.lstrip('.'))
        return
    elif isinstance(node, list):
        for child in node:
            validate_hub_config(child, name, key)
        return
    elif '_implementation' in key:
        is_refused = node not in BUILTIN_IMPLEMENTATIONS
    else:  # a repository or URL, whose own config would not be validated
        is_refused = last_key == 'backbone' and bool(re.search('[:/]', str(node)))
    if is_refused:
        raise InputError(
            f'The config of {name} sets {key}={node!r}, which could load custom code or other '
            'files. Use a local copy of the model without that setting.'
        )


def describe_unloaded_tensors(report: Mapping[str, Any]) -> str | None:
    """Describe the tensors that transformers' loading `report` left at random values, if any."""
    names = sorted([*report['missing_keys'], *(key for key, *_ in report['mismatched_keys'])])
    if not names:
        return None
    listed_names = format_truncated_list(names, 3)
    return f'{len(names)} tensors are missing or have another shape ({listed_names})'
