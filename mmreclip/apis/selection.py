"""Choosing the target images of a run that are most worth labeling."""

import importlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mmreclip.apis.inference import load
from mmreclip.engine.selection import ImageSelector
from mmreclip.errors import InputError, check_choice, check_number
from mmreclip.storage.run_checkpoint import Checkpoint
from mmreclip.utils.files import check_output_directory, check_output_file

SELECTOR_CLASSES = {'detection': 'DetectionSelector', 'classification': 'ClassificationSelector'}


class SelectionSummary(NamedTuple):
    """What `select_images` wrote."""

    output_path: Path
    images: list[Path]  # in the target, best first
    image_directory: Path | None  # of their copies
    previous_label_files: list[str]  # the run's own --target-labels


def select_images(
    run: str | Path,
    count: int,
    out: str | Path,
    *,
    copy_images: str | Path | None = None,
    weights: str | Path | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> SelectionSummary:
    """Write up to `count` of a run's target images to `out`, with its predictions as their labels.

    Images that the run had labels for are not chosen again.

    Args:
        run: a finished run's directory, or a checkpoint in it.
        out: a COCO `.json` file for a detector, or a `.csv` file for a classifier.
        copy_images: a new or empty directory for copies of the images, to which `out` then refers.
        weights, device: see `load`.
        overwrite: whether to replace an existing `out`.
    """
    check_number(count, '--count', 1, is_integer=True)
    out, checkpoint = check_output_file(out, overwrite), Checkpoint.open(run)
    selector = _build_selector(checkpoint)
    if out.suffix.lower() != selector.suffix:
        raise InputError(f'--out must name a {selector.suffix} file for this run, not {out.name}.')
    if selector.is_protected(out):
        raise InputError(f'{out} holds the labels or results of the run. Choose another --out.')
    if not (paths := selector.list_target_images()):
        raise InputError(f'The target of {run} has no image files, so none can be labeled.')
    root = Path(os.path.commonpath({path.parent for path in paths}))
    directory = _check_copy_directory(copy_images, root) if copy_images else None
    selection = selector.select_images(load(checkpoint.path, weights, device), paths, count)
    if not selection:
        raise InputError(f'No target image of {run} is left to label.')
    images = [path for path, _ in selection]
    written_paths = _copy_images(images, root, directory) if directory else images
    predictions = [prediction for _, prediction in selection]
    selector.write_labels(out, list(zip(written_paths, predictions, strict=True)))
    return SelectionSummary(out, images, directory, selector.label_files)


def _build_selector(checkpoint: Checkpoint) -> ImageSelector:
    """Import only the dependencies of the checkpoint's task."""
    check_choice(checkpoint.task, list(SELECTOR_CLASSES), f'The task in {checkpoint.path}')
    module = importlib.import_module(f'mmreclip.{checkpoint.task}.engine.selection')
    return getattr(module, SELECTOR_CLASSES[checkpoint.task])(checkpoint)


def _check_copy_directory(path: str | Path, target_directory: Path) -> Path:
    directory = check_output_directory(path, '--copy-images')
    if directory.is_dir() and any(directory.iterdir()):
        raise InputError(f'--copy-images needs a new or empty directory, and {directory} is not.')
    if directory.resolve().is_relative_to(target_directory.resolve()):
        raise InputError(
            f'--copy-images {directory} would add images to the target. Choose a directory '
            f'outside {target_directory}.'
        )
    return directory


def _copy_images(paths: Sequence[Path], root: Path, directory: Path) -> list[Path]:
    """Copy `paths` from below `root` to the same relative paths below `directory`."""
    copies = [directory / path.relative_to(root) for path in paths]
    for path, copy in zip(paths, copies, strict=True):
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    return copies
