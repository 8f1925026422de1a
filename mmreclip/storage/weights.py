"""Pretrained weights: downloading them, reading them without running code, and validating them."""

import hashlib
import logging
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import safetensors.torch
import torch
from mmengine.logging import print_log
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mmreclip.errors import InputError, format_truncated_list

_READ_ERRORS = (
    *(pickle.UnpicklingError, SafetensorError, zipfile.BadZipFile),
    *(RuntimeError, EOFError, OSError, ValueError, LookupError),
)
_RANDOM_INITIALIZERS = {
    *(nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_),
    *(Tensor.uniform_, Tensor.normal_),
}


def fetch_weights(location: str) -> Path:
    """Return a local file, downloading a URL into torch's cache the first time.

    A download whose name ends in `-<hex>` must have that SHA-256 prefix, or it is not kept.
    """
    url = urlparse(location)
    if url.scheme not in ('http', 'https'):
        path = Path(location).expanduser()
        if not path.is_file():
            raise InputError(f'The weights file {location} does not exist. Check the path.')
        return path
    digest = re.search(r'-([0-9a-f]{8,64})$', Path(url.path).stem)
    # A file name without a digest, such as `best.pth`, does not identify its content.
    prefix = '' if digest else f'{hashlib.sha256(location.encode()).hexdigest()[:12]}_'
    path = Path(torch.hub.get_dir(), 'checkpoints', prefix + Path(url.path).name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(location, str(path), digest[1] if digest else None)
        except (OSError, RuntimeError) as error:
            raise InputError(
                f'Could not download {location}: {error}. Try again, or fetch it elsewhere and '
                f'put it at {path}.'
            ) from error
    return path


class _InertObject:
    """Replaces a pickled class or function, and discards its arguments and state."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _InertMapping:
    """Replaces a pickled mapping class: the restricted unpickler fills built-in mappings only."""

    def __new__(cls, *args: Any) -> Any:
        return OrderedDict()


def _unpickle_tensors(path: Path) -> Any:
    """Run torch's restricted unpickler, with an inert placeholder for each global it rejects."""
    global_names: list[str] = []
    is_mappable = False
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith('/constants.pkl') for name in archive.namelist()):
                raise InputError(
                    f'{path} is a TorchScript archive, which contains code and is not loaded. '
                    'Use a state dict in a .pth or .safetensors file.'
                )
            is_mappable = all(x.compress_type == zipfile.ZIP_STORED for x in archive.infolist())
        global_names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    placeholders: list[Any] = [
        (_InertMapping if name.lower().endswith('dict') else _InertObject, name)
        for name in global_names
    ]
    with torch.serialization.safe_globals(placeholders):
        return torch.load(path, map_location='cpu', weights_only=True, mmap=is_mappable)


def _read_content(path: Path) -> Any:
    try:
        is_safetensors = path.suffix.lower() == '.safetensors'
        return safetensors.torch.load_file(path) if is_safetensors else _unpickle_tensors(path)
    except InputError:
        raise
    except _READ_ERRORS as error:
        raise InputError(
            f'{path} is damaged, is not a PyTorch or safetensors file, or holds Python objects '
            'whose loading could run code. Download it again or, if you trust it, save its '
            "tensors alone: torch.save(torch.load(FILE, weights_only=False)['state_dict'], NEW)"
        ) from error


def read_checkpoint_classes(path: Path) -> list[str]:
    """Return the class names that mmdet's runner stored in a checkpoint, or no names."""
    content = _read_content(path)
    meta = content.get('meta') if isinstance(content, dict) else None
    if not isinstance(meta, dict):
        return []
    dataset_meta = meta.get('dataset_meta')
    fields = {**meta, **(dataset_meta if isinstance(dataset_meta, dict) else {})}
    names = fields.get('classes', fields.get('CLASSES'))  # mmdet 2 used the latter
    return list(map(str, names)) if isinstance(names, list | tuple) else []


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read the state dict of a safetensors file, a PyTorch file or a training checkpoint.

    No code in the file is run. The `module.` prefix of a distributed wrapper is removed.
    """
    content = _read_content(path)
    state = (
        content.get('state_dict', content.get('model', content))
        if isinstance(content, dict)
        else {}
    )
    tensors = {
        str(name).removeprefix('module.'): value
        for name, value in (state.items() if isinstance(state, dict) else ())
        if isinstance(value, Tensor)
    }
    if not tensors:
        raise InputError(f"{path} has no tensors at its top level or under 'state_dict'.")
    return tensors


def validate_state_dict(
    expected: Mapping[str, Tensor], actual: Mapping[str, Tensor], origin: object
) -> None:
    """Refuse a state dict with any missing, unexpected or differently shaped tensor."""
    mismatches = {
        'missing': [name for name in expected if name not in actual],
        'not in the model': [name for name in actual if name not in expected],
        'of another shape': [
            name
            for name in expected
            if name in actual and actual[name].shape != expected[name].shape
        ],
    }
    lines = [
        f'{len(names)} {kind} ({format_truncated_list(names, 3)})'
        for kind, names in mismatches.items()
        if names
    ]
    if lines:
        raise InputError(
            f'{origin} does not fit the model. Its tensors: {"; ".join(lines)}. Use the config '
            'that these weights were made with, or the weights that belong to this config.'
        )


class SkipRandomInitialization(TorchFunctionMode):
    """A context in which layers leave their parameters uninitialized instead of drawing them.

    The caller must then load every parameter, as `load_pretrained` does.
    """

    def __torch_function__(
        self, func: Callable, types: Any, args: Any = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _RANDOM_INITIALIZERS:
            tensor = args[0] if args else kwargs['tensor']
            if isinstance(tensor, nn.Parameter):
                return tensor
        return func(*args, **kwargs)


def load_pretrained(model: nn.Module, state: Mapping[str, Tensor], origin: object) -> list[str]:
    """Load `state` into `model`, and return the names of the tensors that the model lacks.

    Every floating-point tensor of the model is required. Integer buffers are index tables and
    counters that the model computes, so they are optional. Axes of size 1 may differ: GLIP's
    released files store each `Scale` as (1,), and mmcv's has the shape ().
    """
    current = model.state_dict()
    expected = {
        name: value for name, value in current.items() if value.is_floating_point() or name in state
    }
    actual = {name: state[name] for name in expected if name in state}
    for name, value in actual.items():
        if value.squeeze().shape == expected[name].squeeze().shape:
            actual[name] = value.reshape(expected[name].shape)
    validate_state_dict(expected, actual, origin)
    model.load_state_dict(actual, strict=False)
    return [name for name in state if name not in current]


def warn_unused_tensors(names: Sequence[str], origin: object) -> None:
    """Log the result of `load_pretrained`, unless it is empty."""
    if names:
        message = f'{origin} has {len(names)} tensors that the model does not use'
        print_log(f'{message}: {format_truncated_list(names)}', 'current', logging.WARNING)


def hash_state_dict(state: Mapping[str, Tensor]) -> str:
    """Return the SHA-256 of the tensors' names and values, whatever file they came in."""
    digest = hashlib.sha256()
    for name in sorted(state):
        digest.update(name.encode())
        digest.update(
            state[name].detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data
        )
    return digest.hexdigest()
