"""The checkpoint format: one safetensors file, with non-tensor values as JSON metadata."""

import json
from pathlib import Path
from typing import Any

import torch
from mmengine.runner.checkpoint import CheckpointLoader, load_from_local
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from mmreclip.errors import InputError
from mmreclip.utils.files import atomic_write, require_path

VERSION = 1
ADAPTATION = 'mmreclip'  # the key under which a state dict may carry a checkpoint's model
SUFFIX = '.safetensors'
_METADATA_KEY = 'mmreclip'


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """Store a tree of dicts, lists, tuples, tensors and JSON values."""
    tensors: dict[str, Tensor] = {}

    def pack_node(node: Any, name: str) -> Any:
        if isinstance(node, Tensor):
            tensors[name] = node.detach().cpu().clone(memory_format=torch.contiguous_format)
            return {'tensor': name}
        if isinstance(node, dict):
            return {
                'dict': [[key, pack_node(value, f'{name}/{key}')] for key, value in node.items()]
            }
        if isinstance(node, list | tuple):
            node_type = 'list' if isinstance(node, list) else 'tuple'
            return {
                node_type: [pack_node(value, f'{name}/{index}') for index, value in enumerate(node)]
            }
        return node

    header = json.dumps({'version': VERSION, 'state': pack_node(state, '')})
    with atomic_write(path) as temporary:
        temporary.write_bytes(save(tensors, {_METADATA_KEY: header}))


def is_checkpoint(path: str | Path, part: str = 'model') -> bool:
    """Return whether `path` is an mmreclip checkpoint with the entry `part`.

    An unreadable `.safetensors` file gives True, so that `read_checkpoint` reports the damage.
    """
    try:
        with safe_open(path, 'pt') as file:
            header = (file.metadata() or {}).get(_METADATA_KEY)
            return header is not None and f'["{part}", ' in header
    except (SafetensorError, OSError):
        return str(path).endswith(SUFFIX)


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Return the tree that `write_checkpoint` stored, with tensors on the CPU."""
    path = require_path(path, 'The checkpoint')
    try:
        with safe_open(path, 'pt') as file:
            header = json.loads((file.metadata() or {})[_METADATA_KEY])
            if header['version'] > VERSION:
                raise InputError(f'{path} was written by a newer mmreclip. Upgrade to read it.')
            return _unpack_node(header['state'], file)
    except (SafetensorError, OSError, KeyError, json.JSONDecodeError) as error:
        raise InputError(
            f'{path} is damaged, or is not an mmreclip checkpoint ({error}). Base weights belong '
            'in model.weights.'
        ) from error


def _unpack_node(node: Any, file: Any) -> Any:
    if not isinstance(node, dict):
        return node
    ((node_type, content),) = node.items()
    if node_type == 'tensor':
        return file.get_tensor(content).clone()  # the file may be replaced later
    if node_type == 'dict':
        return {key: _unpack_node(value, file) for key, value in content}
    items = [_unpack_node(value, file) for value in content]
    return items if node_type == 'list' else tuple(items)


@CheckpointLoader.register_scheme(prefixes=rf'(?!.*://).*\{SUFFIX}$')  # local files
def _load_for_mmengine(filename: str, map_location: Any = None) -> dict[str, Any]:
    """Load mmreclip checkpoints for the inferencers of mmdet and MMPretrain.

    Other files go to mmengine's default loader.
    """
    if not is_checkpoint(filename):
        return load_from_local(filename, map_location)
    model = read_checkpoint(filename)['model']
    meta = dict(dataset_meta=dict(classes=model['prompts']['classes'], palette='random'))
    return dict(state_dict={ADAPTATION: (model, filename)}, meta=meta)
