"""The interface by which a task chooses target images to label."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmreclip.engine.target_labels import TARGET_LABELS
from mmreclip.errors import InputError
from mmreclip.storage.labeled_target import compute_file_digests, get_labeled_digests
from mmreclip.storage.results import Results
from mmreclip.storage.run_checkpoint import Checkpoint
from mmreclip.storage.work_dir import WorkDir


class ImageSelector(ABC):
    """Chooses among the target images of the run that saved `checkpoint`.

    Attributes:
        suffix: the extension of the label file.
    """

    suffix: str

    def __init__(self, checkpoint: Checkpoint) -> None:
        if 'results' not in checkpoint.state:
            raise InputError(
                f"{checkpoint.path} is an adapter, which has no target. Give the run's directory."
            )
        self.checkpoint, self.work_dir = checkpoint, WorkDir(checkpoint.path.parent)
        self.results = Results(**checkpoint.state['results'])
        if 'target' not in self.results.protocol:
            raise InputError(f'The run in {self.work_dir.path} has no target to choose from.')

    @abstractmethod
    def list_target_images(self) -> list[Path]:
        """Return the files of the run's target."""

    @abstractmethod
    def select_images(
        self, predictor: Any, paths: Sequence[Path], count: int
    ) -> list[tuple[Path, Any]]:
        """Return up to `count` of the target's `paths`, best first, each with its prediction."""

    @abstractmethod
    def write_labels(self, out: Path, selection: Sequence[tuple[Path, Any]]) -> None:
        """Write the result of `select_images`, whose paths may have been replaced by copies."""

    @property
    def label_files(self) -> list[str]:
        """The files of the run's own `target_labels`."""
        return self.results.protocol.get(TARGET_LABELS, {}).get('files', [])

    def is_protected(self, path: Path) -> bool:
        """Return whether `path` is one of the run's outputs or `label_files`."""
        if not path.exists():
            return False
        files = [*map(Path, self.label_files)]
        files += filter(self.work_dir.is_owned, self.work_dir.path.rglob(f'*{self.suffix}'))
        return any(file.exists() and file.samefile(path) for file in files)

    def find_redundant_images(self, digests: Sequence[str]) -> list[bool]:
        """Return for each image whether the run had its labels, or an earlier image equals it."""
        seen, is_redundant = get_labeled_digests(self.checkpoint.state), []
        for digest in digests:
            is_redundant.append(digest in seen)
            seen.add(digest)
        return is_redundant

    def remove_redundant_images(self, paths: Sequence[Path]) -> list[Path]:
        flags = self.find_redundant_images(compute_file_digests(paths))
        return [path for path, is_redundant in zip(paths, flags, strict=True) if not is_redundant]

    def locate_images(self, file: Path, names: Sequence[str]) -> list[Path]:
        """Return those of the images `names` in one of the run's files that still exist."""
        base_directory = self.work_dir.find_base_directory(file, names)
        paths = [Path(os.path.normpath(base_directory / name)) for name in names]
        return [path for path in paths if path.is_file()]
