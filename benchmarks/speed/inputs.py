"""Inputs shared by the programs of a row. Does not import mmreclip."""

from pathlib import Path

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from PIL import Image

from benchmarks.speed.timing import RecordIteration

DEVICE = 'cuda' if torch.cuda.is_available() else 'cpu'
WORKER_COUNT = 2 if DEVICE == 'cuda' else 0  # on a CPU the model needs every core


def write_images(directory: Path, count: int, size: tuple[int, int]) -> list[Path]:
    """Write JPEG files of smooth noise, which cost as much to decode as photographs."""
    directory.mkdir()
    rng, paths = np.random.default_rng(0), [directory / f'{index}.jpg' for index in range(count)]
    for path in paths:
        coarse = rng.integers(0, 256, (size[1] // 8, size[0] // 8, 3), np.uint8)
        Image.fromarray(coarse).resize(size).save(path)
    return paths


def run_training(runner: Runner, record_iteration: RecordIteration, hook_point: str) -> None:
    """Train as users do, and record an iteration whenever the hooks reach `hook_point`."""
    hook = Hook()
    setattr(hook, hook_point, lambda *args, **kwargs: record_iteration())
    runner.register_hook(hook, 'HIGHEST')
    runner.train()
