"""Locating and validating the files of a transformers model.

A stored adapter names its base model, so these files are untrusted: they must not select code to
run or a pickle to load.
"""

import json
import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import snapshot_download

from mmreclip.errors import InputError
from mmreclip.storage.hub import load_from_hub, validate_hub_config

CONFIG_FILE, WEIGHTS_FILE = 'config.json', 'model.safetensors'
DOWNLOAD_PATTERNS = (
    *(CONFIG_FILE, WEIGHTS_FILE, '*processor_config.json'),
    *('tokenizer*.json', '*tokens*.json', 'vocab.*', 'merges.txt'),
)
HUB_ID = re.compile(r'\w[\w.-]*/\w[\w.-]*')
CONFIG_SUFFIXES = ('.py', '.json', '.yaml', '.yml')


class ModelFiles(NamedTuple):
    directory: Path
    model_type: str
    revision: str | None  # the hub's commit hash, or None for a local directory


def is_transformers_model(name: str) -> bool:
    """Return whether `name` is a directory or has the form of a hub id. Nothing is downloaded."""
    path = Path(name).expanduser()
    if path.exists():
        return path.is_dir()
    return bool(HUB_ID.fullmatch(name)) and path.suffix not in CONFIG_SUFFIXES


def fetch_model_files(name: str, revision: str | None = None) -> ModelFiles:
    """Return the validated files of a directory, or of a hub id at `revision`."""
    directory, commit_hash = Path(name).expanduser(), None
    if not directory.is_dir():
        if not HUB_ID.fullmatch(name):
            raise InputError(f'The model directory {name} does not exist.')
        directory = load_from_hub(partial(_download_snapshot, revision=revision), name)
        commit_hash = directory.name
    for file_name in (CONFIG_FILE, WEIGHTS_FILE):
        if not (directory / file_name).is_file():
            raise InputError(
                f"{name} has no {file_name}. Save the model with transformers' save_pretrained. "
                'Pickled weights, such as pytorch_model.bin, are not loaded.'
            )
    if (directory / 'adapter_config.json').exists():
        raise InputError(f'{name} has a PEFT adapter_config.json. Save the merged model instead.')
    try:
        config = dict(json.loads((directory / CONFIG_FILE).read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f'The {CONFIG_FILE} of {name} is not a JSON object: {error}') from error
    validate_hub_config(config, name)
    return ModelFiles(directory, str(config.get('model_type')), commit_hash)


def _download_snapshot(name: str, revision: str | None, local_files_only: bool) -> Path:
    patterns = list(DOWNLOAD_PATTERNS)
    directory = Path(
        snapshot_download(
            name, revision=revision, allow_patterns=patterns, local_files_only=local_files_only
        )
    )
    # Another program may have cached only some of the files.
    if local_files_only and not all(any(directory.glob(pattern)) for pattern in patterns[:3]):
        raise FileNotFoundError(f'The cached snapshot {directory} is incomplete.')
    return directory
