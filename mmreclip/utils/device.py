"""Device selection for training, evaluation and prediction."""

import os
import re

import torch

from mmreclip.errors import InputError

MAX_LOADER_WORKERS = 8


def get_device(name: str | torch.device | None = None) -> torch.device:
    """Return the device `name`, by default CUDA if it is available and otherwise the CPU.

    mmengine would also select MPS, which has no kernels for sparse CSR tensors.
    """
    if name is None:
        return torch.device('cuda' if torch.cuda.is_available() else 'cpu')
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:  # by backend and build
        reason = str(error).partition('\n')[0]
        raise InputError(
            f"The device {name!r} is not available: {reason}. Use 'cpu' or 'cuda[:N]'."
        ) from error


def get_device_type(name: str | None = None) -> str:
    """Return 'cpu' or 'cuda' for a device that can train and evaluate, without initializing it."""
    if name is None:
        return get_device().type
    if not (match := re.fullmatch(r'cpu|cuda(?::(0|[1-9][0-9]*))?', str(name))):
        raise InputError(f"--device cannot be {name!r}. Use 'cpu' or 'cuda[:N]'.")
    if name == 'cpu':
        return 'cpu'
    if int(match[1] or 0) >= (gpu_count := torch.cuda.device_count()):
        raise InputError(
            f'The device {name!r} is not available: torch finds {gpu_count} GPUs. Use another '
            '--device, or run mmreclip doctor.'
        )
    return 'cuda'


def check_shared_device(name: str | None, process_count: int) -> None:
    """Refuse one numbered GPU for several processes, each of which needs its own."""
    if process_count > 1 and ':' in (name or ''):
        raise InputError(
            f'The device {name!r} is one GPU, but the run has {process_count} processes. Choose '
            'several GPUs with CUDA_VISIBLE_DEVICES.'
        )


def select_device(name: str | None = None) -> torch.device:
    """Return the device `name`, and make it the current one for code that names only 'cuda'."""
    get_device_type(name)
    device = get_device(name)
    if device.type == 'cuda' and device.index is not None:
        torch.cuda.set_device(device)
    return device


def count_loader_workers(name: str | None = None) -> int:
    """Return the default number of data loader workers. On a CPU the model needs every core."""
    if get_device_type(name) == 'cpu':
        return 0
    return min(MAX_LOADER_WORKERS, (os.cpu_count() or 1) - 1)
