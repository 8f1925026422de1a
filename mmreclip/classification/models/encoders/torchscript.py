"""Reading the tensors of a TorchScript archive, the format of OpenAI's CLIP releases.

`torch.jit.load` executes the archive's code. This module reads only `data.pkl`, with every class
replaced by a plain attribute container.
"""

import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmreclip.errors import InputError

STORAGE_DTYPES = {
    'HalfStorage': torch.float16,
    'FloatStorage': torch.float32,
    'LongStorage': torch.int64,
}


class ScriptArchive(NamedTuple):
    tensors: dict[str, Tensor]  # by dotted attribute name, as in a state dict
    class_names: set[str]  # of the submodules, such as 'QuickGELU'


def is_torchscript(path: Path) -> bool:
    """Return whether `path` is a zip file with TorchScript's `constants.pkl` entry."""
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith('/constants.pkl') for name in archive.namelist())
    except (zipfile.BadZipFile, OSError):
        return False


def read_torchscript(path: Path) -> ScriptArchive:
    """Read the module at `path` without importing or executing anything that it names."""
    try:
        with zipfile.ZipFile(path) as archive:
            unpickler = _ModuleUnpickler(archive)
            return ScriptArchive(dict(_iterate_tensors(unpickler.load())), unpickler.class_names)
    except Exception as error:  # unpickling a damaged file can raise any exception
        raise InputError(
            f'{path} is a TorchScript archive that is damaged or holds more than modules and '
            f'tensors ({error}). Download it again, or give a state dict.'
        ) from error


class _Module:
    """The attributes of one TorchScript module."""


class _ModuleUnpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.root = archive.namelist()[0].partition('/')[0]
        self.class_names: set[str] = set()
        super().__init__(archive.open(f'{self.root}/data.pkl'))

    def find_class(self, module: str, name: str) -> Any:
        # Each callable is a new object, so that the pickle cannot modify a shared one.
        if module.partition('.')[0] == '__torch__':
            self.class_names.add(name)
            return type(name, (_Module,), {})
        if module == 'torch' and name in STORAGE_DTYPES:
            return STORAGE_DTYPES[name]
        if (module, name) == ('torch._utils', '_rebuild_tensor_v2'):
            return lambda storage, offset, size, stride, *_: torch.as_strided(
                storage, size, stride, offset
            )
        if (module, name) == ('collections', 'OrderedDict') or module == 'torch.jit._pickle':
            return lambda *_: None  # backward hooks and typed lists, which hold no weights
        raise pickle.UnpicklingError(f'it refers to {module}.{name}')

    def persistent_load(self, identifier: Any) -> Tensor:
        _, dtype, key, *_ = identifier
        content = bytearray(self.archive.read(f'{self.root}/data/{key}'))
        return torch.frombuffer(content, dtype=dtype)


def _iterate_tensors(module: _Module, prefix: str = '') -> Iterator[tuple[str, Tensor]]:
    for name, value in vars(module).items():
        if isinstance(value, Tensor):
            yield prefix + name, value
        elif isinstance(value, _Module):
            yield from _iterate_tensors(value, f'{prefix}{name}.')
