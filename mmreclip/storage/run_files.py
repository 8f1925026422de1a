"""The names of a run's files, and recognizing them in a directory that has no manifest."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmreclip.errors import InputError
from mmreclip.storage import matches
from mmreclip.storage.checkpoint import SUFFIX, is_checkpoint, read_checkpoint
from mmreclip.storage.results import RESULTS_FILE as RESULTS
from mmreclip.storage.results import Results

CONFIG = 'config.py'
CONFIG_MARK = '# Written by mmreclip.'
PREDICTIONS = 'predictions'  # on the validation data, after each stage
TARGET_PREDICTIONS = 'evidence'  # predictions on the unlabeled target, before and after adaptation
IGNORED_BOXES = f'{TARGET_PREDICTIONS}/doubtful.json'  # a detection teacher's ignored boxes
PSEUDO_LABELS = 'pseudo_labels'
FRAMES = 'frames'  # of target videos, in a subdirectory that is named after their content
REPORT = 'report.html'
LAST_CHECKPOINT = 'last_checkpoint'
LABEL_SUFFIXES = {'detection': '.json', 'classification': '.csv'}
OUTLIER_THRESHOLD = 0.5  # an image with a higher `outlier_score` belongs to no class

_STANDARD_STAGE = re.compile(r'iter_\d+|zero_shot|loaded|stage_1|source_only|adapted|(\w+_)?last')
_LABEL_SIGNATURE = rb'\{"info": \{"mmreclip": |image,label,score\b|' + matches.SIGNATURE
_SIGNATURES = {
    CONFIG: re.escape(CONFIG_MARK.encode()),
    LAST_CHECKPOINT: rb'[^\n]*\.safetensors\Z',
    REPORT: rb'(?s)\s*<!doctype html>.*? mmreclip</title>',
}
_SIGNATURE_BYTES = 8192


def get_iteration(path: Path) -> int | None:
    """Return N for `iter_N.safetensors`, and None for any other file name."""
    match = re.fullmatch(rf'iter_([0-9]+){re.escape(SUFFIX)}', path.name)
    return int(match[1]) if match else None


def list_outputs(
    directory: Path, task: str, stages: Sequence[str], checkpoints: Sequence[str], iterations: range
) -> list[Path]:
    """Return the paths in `directory` that training and its report may write.

    Args:
        stages: the names under which predictions are still to be saved.
        checkpoints: the names under which checkpoints are still to be saved.
        iterations: the remaining iterations. Only their existing checkpoints are listed.
    """
    suffix = LABEL_SUFFIXES[task]
    names = [CONFIG, RESULTS, REPORT, *(f'{name}{SUFFIX}' for name in checkpoints)]
    names += [
        f'{subdirectory}/{stage}{suffix}'
        for subdirectory in (PREDICTIONS, TARGET_PREDICTIONS)
        for stage in stages
    ]
    if task == 'detection':
        names += [f'{PREDICTIONS}/{stage}{matches.SUFFIX}' for stage in stages]
    if stages:
        names += [
            LAST_CHECKPOINT,
            f'{PSEUDO_LABELS}{suffix}',
            *([IGNORED_BOXES] if task == 'detection' else []),
        ]
    intermediate = [
        path
        for path in sorted(directory.glob(f'iter_*{SUFFIX}'))
        if (iteration := get_iteration(path)) is not None and iteration in iterations
    ]
    return [directory / name for name in names] + intermediate


def is_standard_name(path: Path) -> bool:
    """Return whether the stem of `path` is one that runs give to their checkpoints."""
    return bool(_STANDARD_STAGE.fullmatch(path.stem))


def read_run_checkpoint(path: Path) -> dict[str, Any] | None:
    """Return a checkpoint's state if `path` has the name under which a run saved it.

    Copies under another name, exported adapters and other programs' files give None.

    Raises:
        InputError: the file is damaged, or has a newer format.
    """
    if not path.is_file() or not is_checkpoint(path):
        return None
    state = read_checkpoint(path)
    is_saved_by_run = 'loop' in state or path.stem.endswith('last')  # a stage that was rejected
    return state if is_saved_by_run and state.get('name') == path.stem else None


def recognize_run_files(directory: Path) -> list[Path]:
    """Return the files that have both the name and the signature of a run's output.

    Version 0.1 wrote no manifest. Unlike a digest, a signature does not reveal later edits.
    """
    files = [directory / name for name in _SIGNATURES]
    files = [path for path in files if _has_signature(path, _SIGNATURES[path.name])]
    stages: set[str] = set()
    try:
        stages.update(Results.read(directory).stages)
        files.append(directory / RESULTS)
    except InputError:
        pass
    for path in sorted(directory.glob(f'*{SUFFIX}')):
        try:
            is_recognized = read_run_checkpoint(path) is not None
        except InputError:
            is_recognized = directory / CONFIG in files and is_standard_name(path)
        if is_recognized:
            files.append(path)
            stages.add(path.stem)
    if not files:
        return []
    labels = [directory / IGNORED_BOXES]
    for suffix in (*LABEL_SUFFIXES.values(), matches.SUFFIX):
        labels.append(directory / f'{PSEUDO_LABELS}{suffix}')
        labels += [
            path
            for name in (PREDICTIONS, TARGET_PREDICTIONS)
            for path in directory.glob(f'{name}/*{suffix}')
            if path.stem in stages or is_standard_name(path)
        ]
    return files + [path for path in labels if _has_signature(path, _LABEL_SIGNATURE)]


def _has_signature(path: Path, pattern: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open('rb') as file:
        return bool(re.match(pattern, file.read(_SIGNATURE_BYTES)))
