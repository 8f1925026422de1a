"""Read-only access to a finished run's files."""

import os
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmreclip.errors import InputError
from mmreclip.storage.checkpoint import SUFFIX, read_checkpoint
from mmreclip.storage.results import RESULTS_FILE, Results
from mmreclip.storage.run_files import FRAMES, LABEL_SUFFIXES, PREDICTIONS, TARGET_PREDICTIONS
from mmreclip.storage.work_dir import WorkDir
from mmreclip.utils.class_map import IGNORE_INDEX, ClassMap


class Run:
    """The finished run in `directory`.

    Attributes:
        name: the run's title on a page.
        final_stage: the name of the stage whose model the run delivers.
        classes: the class names of the page. All labels that are read index these.
        peers: the runs on the page, including this one.
        warnings: why parts of the page are missing.
    """

    def __init__(self, directory: Path) -> None:
        results = Results.read(directory) if (directory / RESULTS_FILE).is_file() else None
        if results is None or results.finished is None:
            raise InputError(
                f'{directory} holds no finished run. Give its --work-dir, or continue it with '
                '--resume.'
            )
        self.results, self.final_stage = results, results.finished
        self.work_dir, self.name = WorkDir(directory), directory.resolve().name
        self.classes = results.classes
        self.peers: Sequence[Run] = [self]
        self.warnings: list[str] = []
        self._page_labels = list(range(len(results.classes)))

    @cached_property
    def task(self) -> str | None:
        """'detection' or 'classification', or None if no file that shows it remains."""
        for subdirectory in (TARGET_PREDICTIONS, PREDICTIONS):
            for task, suffix in LABEL_SUFFIXES.items():
                path = self.work_dir.path / subdirectory / f'{self.final_stage}{suffix}'
                if self.work_dir.is_owned(path):
                    return task
        return self.checkpoint.get('setup', {}).get('task')

    @cached_property
    def checkpoint(self) -> dict[str, Any]:
        """The final checkpoint's `setup` and `run` identity, or nothing if it cannot be read."""
        try:
            state = read_checkpoint(self.work_dir.path / f'{self.final_stage}{SUFFIX}')
        except InputError:
            return {}
        return {key: state[key] for key in ('setup', 'run') if key in state}

    def use_classes(self, class_map: ClassMap) -> None:
        """Read labels as indices of `class_map`, which must contain the run's classes."""
        self.classes = list(class_map.classes)
        self._page_labels = np.array(list(map(class_map.get_index, self.results.classes))).tolist()

    def convert_labels(self, labels: Sequence[int] | np.ndarray) -> np.ndarray:
        """Convert indices of `results.classes` to those of `classes`. `IGNORE_INDEX` is kept."""
        return np.array([*self._page_labels, IGNORE_INDEX], np.int32)[np.asarray(labels, np.int32)]

    def read_file[Content](self, name: str, read: Callable[[Path], Content]) -> Content | None:
        """Return `read` of the run's file `name`, or None if that is absent or was edited."""
        path = self.work_dir.path / name
        if not path.exists():
            return None
        try:
            if self.work_dir.is_owned(path):
                return read(path)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError):
            if self.work_dir.has_manifest():  # otherwise ownership does not exclude edits
                raise
        self._add_warning(
            f'{name} has changed since the run wrote it, so what depends on it is left out.'
        )
        return None

    def locate_images(self, file: Path, names: Sequence[str]) -> list[str]:
        """Return the absolute paths of the images that the run's `file` lists as `names`."""
        try:
            base = self.work_dir.find_base_directory(file, names)
        except InputError as error:
            base = file.parent
            self._add_warning(str(error))

        @cache
        def resolve_directory(directory: str) -> str:
            return f'{self._find_shared_frames((base / directory).resolve())}{os.sep}'

        return [resolve_directory(parent) + name for parent, name in map(os.path.split, names)]

    def _find_shared_frames(self, directory: Path) -> Path:
        """Map the frames of one video, which each run extracts for itself, to the first copy."""
        if directory.parent != (self.work_dir.path / FRAMES).resolve():
            return directory
        copies = ((run.work_dir.path / FRAMES / directory.name).resolve() for run in self.peers)
        return next(filter(Path.is_dir, copies), directory)

    def _add_warning(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
