"""A run's directory: its lock, its checkpoints, and which files the run owns.

A run owns a file if mmreclip wrote it and its content has not changed since. Only owned files are
ever replaced or deleted.
"""

import itertools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mmreclip.errors import InputError, format_truncated_list
from mmreclip.storage.checkpoint import SUFFIX, write_checkpoint
from mmreclip.storage.manifest import Manifest
from mmreclip.storage.run_files import (
    CONFIG,
    LAST_CHECKPOINT,
    PREDICTIONS,
    PSEUDO_LABELS,
    TARGET_PREDICTIONS,
    get_iteration,
    is_standard_name,
    read_run_checkpoint,
    recognize_run_files,
)
from mmreclip.utils.files import (
    TEMPORARY_SUFFIX,
    check_output_directory,
    read_text,
    use_publisher,
    write_text,
)

MANIFEST = '.mmreclip-manifest.json'
LOCK = '.mmreclip.lock'
LOCK_TIMEOUT_SECONDS = 7
MAX_KEPT_CHECKPOINTS = 2  # within a stage, so that a damaged latest one has a fallback


class WorkDir:
    """The directory `path` of one run.

    Args:
        warn: receives a message when a user's file has to be renamed or copied.
    """

    def __init__(self, path: str | Path, warn: Callable[[str], object] = print) -> None:
        self.path, self._warn = Path(path), warn
        # While a new run has no checkpoint, its files are staged, by destination, and the
        # previous run stays intact.
        self._staged: dict[Path, Path] | None = None

    @cached_property
    def _manifest(self) -> Manifest:
        manifest = Manifest(self.path / MANIFEST)
        if not manifest.path.exists():
            for path in recognize_run_files(self.path):
                manifest.add(path, path)
            if (pointer := self.path / LAST_CHECKPOINT) in manifest:
                manifest.directories.append(str(Path(read_text(pointer)).parent))
        return manifest

    def is_owned(self, path: Path) -> bool:
        """Return whether `path` is a file that a run may replace or delete."""
        if self._manifest.is_unchanged(path):
            return True
        if path.suffix == SUFFIX and path in self._manifest:
            try:
                read_run_checkpoint(path)
            except InputError:
                return True  # damaged, not edited
        return False

    def has_manifest(self) -> bool:
        """Return whether ownership rests on digests, and so excludes edits."""
        return self._manifest.path.exists()

    def is_foreign(self, path: Path) -> bool:
        """Return whether `path` exists and must be preserved."""
        return os.path.lexists(path) and not self.is_owned(path)

    def check_outputs(self, paths: Iterable[Path], alternative: str) -> None:
        """Refuse to write `paths` over users' files. `alternative` ends the error message."""
        paths = list(paths)
        for directory in {path.parent for path in paths}:
            check_output_directory(directory, '--work-dir')
        if names := [str(path.relative_to(self.path)) for path in paths if self.is_foreign(path)]:
            raise InputError(
                f'This would replace your own {format_truncated_list(names, 10)} in {self.path}: '
                'mmreclip replaces only its own unchanged files. '
                f'Move or rename yours{alternative}.'
            )

    def contains_run(self) -> bool:
        return any(self._read_checkpoints())

    def find_latest_checkpoint(self) -> tuple[Path | None, list[str]]:
        """Return the readable checkpoint with the most progress, and the errors of the others."""
        progress, errors = {}, []
        for path, loop in self._read_checkpoints():
            if isinstance(loop, InputError):
                errors.append(str(loop))
            else:
                progress[path] = (loop['iter'], loop['epoch'])
        return max(progress, key=progress.__getitem__, default=None), errors

    def _read_checkpoints(self) -> Iterator[tuple[Path, dict[str, int] | InputError]]:
        """Yield each resumable checkpoint with its loop state, or with its read error."""
        paths = sorted(self.path.glob(f'*{SUFFIX}'))
        manifest = Manifest(self.path / MANIFEST)
        for path in [path for path in paths if path in manifest] or paths:
            try:
                state = read_run_checkpoint(path)
            except InputError as error:
                if path in manifest or is_standard_name(path):
                    yield path, error
                continue
            if state and 'loop' in state:
                yield path, state['loop']

    def find_base_directory(self, file: Path, image_names: Sequence[str]) -> Path:
        """Return the directory from which the relative `image_names` in `file` lead to images.

        That is the parent of `file`, or where that parent was before the run was moved.

        Raises:
            InputError: none of the images exists.
        """
        subdirectory = file.parent.relative_to(self.path)
        roots = [self.path, *map(Path, reversed(self._manifest.directories))]
        bases = [root / subdirectory for root in roots]
        if not any(Path(name).suffix for name in image_names):  # rows of a torchvision dataset
            return file.parent
        for base in bases:
            if any((base / name).resolve().is_file() for name in image_names):
                return base.resolve()
        missing = os.path.commonpath({(bases[-1] / name).resolve().parent for name in image_names})
        raise InputError(
            f'The images of the run in {self.path} are no longer in {missing}. Move them back, or '
            'link that path to them.'
        )

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other runs. The operating system releases the lock however the process ends."""
        try:
            # The loader workers of a killed run hold its lock until they exit, within 5 seconds.
            lock = FileLock(self.path / LOCK).acquire(timeout=LOCK_TIMEOUT_SECONDS)
        except Timeout as error:
            raise InputError(
                f'Another run is using {self.path}. Wait for it, or choose another --work-dir.'
            ) from error
        with lock:
            self.__dict__.pop('_manifest', None)  # the previous holder may have changed it
            self._remove_temporary_files()
            try:
                with use_publisher(self._publish):
                    yield
            finally:
                self._staged = None
                self._remove_temporary_files()

    @contextmanager
    def record_writes(self) -> Iterator[None]:
        """Record the files that a command other than training writes into the directory."""
        if self._is_unverified():  # stays so until training has made its backup
            yield
            return
        with use_publisher(self._publish):
            yield

    def begin_run(self, is_new: bool, inputs: Iterable[str | Path], backup_directory: Path) -> None:
        """Prepare the locked directory for training.

        Args:
            is_new: whether the run replaces the directory's files, or continues them. A previous
                run is deleted only when the new one has saved its first checkpoint.
            inputs: the paths that the run reads, which must not be deleted.
            backup_directory: receives copies of the files in which edits cannot be detected.
        """
        for path in {Path(path).resolve() for path in inputs} if is_new else ():
            if any(path == file.resolve() and self.is_owned(file) for file in self._list_files()):
                raise InputError(f'Overwriting would delete {path}, which this run reads. Move it.')
        if self._is_unverified():
            self._back_up_editable_files(backup_directory)
        if is_new and self.contains_run():
            self._staged = {}
        elif is_new:
            self._remove_owned_files(self._list_files())

    def save_checkpoint(self, name: str, state: dict[str, Any]) -> None:
        """Write a checkpoint, and only then delete the files that it supersedes."""
        path = self.path / f'{name}{SUFFIX}'
        write_checkpoint(path, state)
        if self._staged is not None:
            staged, self._staged = self._staged, None
            self._remove_owned_files(self._list_files())
            for destination, temporary in staged.items():
                self._publish(temporary, destination)
        write_text(self.path / LAST_CHECKPOINT, str(path))
        earlier = sorted(
            (iteration, file)
            for file in self.path.glob(f'iter_*{SUFFIX}')
            if (iteration := get_iteration(file)) is not None
            and iteration <= state['loop']['iter']
            and file in self._manifest
        )
        self._remove_owned_files(file for _, file in earlier[:-MAX_KEPT_CHECKPOINTS])

    def _get_directories(self) -> tuple[Path, ...]:
        return self.path, self.path / PREDICTIONS, self.path / TARGET_PREDICTIONS

    def _list_files(self) -> list[Path]:
        return [path for directory in self._get_directories() for path in directory.glob('*')]

    def _is_unverified(self) -> bool:
        """Return whether the run's files are known by their signatures only."""
        return bool(self._manifest.digests) and not self.has_manifest()

    def _back_up_editable_files(self, backup_directory: Path) -> None:
        for path in (self.path / CONFIG, *self.path.glob(f'{PSEUDO_LABELS}.*')):
            if path in self._manifest:
                shutil.copy2(path, backup_directory / f'previous_{path.name}')

    def _remove_owned_files(self, paths: Iterable[Path]) -> None:
        # Checkpoints go first, so that an interruption leaves no run that lacks its other files.
        for path in sorted(paths, key=lambda path: path.suffix != SUFFIX):
            if self.is_owned(path):
                path.unlink()
            self._manifest.remove(path)

    def _remove_temporary_files(self) -> None:
        for path in self._list_files():
            if path.name.endswith(TEMPORARY_SUFFIX):
                path.unlink(missing_ok=True)

    def _publish(self, temporary: Path, path: Path) -> None:
        if path.parent not in self._get_directories():  # such as the feature cache
            temporary.replace(path)
        elif self._staged is not None:
            staged = path.with_name(f'.{path.name}.staged{TEMPORARY_SUFFIX}')
            self._staged[path] = temporary.replace(staged)
        else:
            if self.is_foreign(path):  # created or edited after `check_outputs`
                names = (path.with_stem(f'{path.stem}_user{n}') for n in itertools.count(1))
                renamed = path.rename(next(name for name in names if not os.path.lexists(name)))
                self._warn(f'Your {path} has the name of an output, so it is now {renamed.name}.')
            self._manifest.publish(temporary, path)
