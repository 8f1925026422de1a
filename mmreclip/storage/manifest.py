"""A record of the files that mmreclip wrote, which distinguishes them from users' files."""

import hashlib
import os
from pathlib import Path

from mmreclip.errors import InputError
from mmreclip.utils.files import read_json, use_publisher, write_json

VERSION = 1


def compute_digest(path: Path) -> str | None:
    """Return the SHA-256 of a regular file, or None for a link, a directory or a missing path."""
    if path.is_symlink() or not path.is_file():
        return None
    with path.open('rb') as file:
        return hashlib.file_digest(file, 'sha256').hexdigest()


class Manifest:
    """The digests of written files, stored as JSON in `path`.

    Attributes:
        digests: the digests that each file may have, by its path. Paths inside the manifest's
            directory are relative, so the directory can be moved.
        directories: the absolute paths that the manifest's directory had when files were written.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.digests: dict[str, list[str]] = {}
        self.directories: list[str] = []
        if not path.exists():
            return
        try:
            content = read_json(path)
            is_newer = content['format_version'] > VERSION
            if not is_newer:
                self.digests, self.directories = content['files'], content['directories']
        except (InputError, KeyError, TypeError) as error:
            raise InputError(f'The manifest {path} is damaged. Delete it.') from error
        if is_newer:
            raise InputError(f'{path} was written by a newer mmreclip. Upgrade to read it.')

    def __contains__(self, path: Path) -> bool:
        return self._get_key(path) in self.digests

    def is_unchanged(self, path: Path) -> bool:
        """Return whether `path` is recorded and still has the content that was written."""
        return path in self and compute_digest(path) in self.digests[self._get_key(path)]

    def add(self, path: Path, *versions: Path) -> None:
        """Record in memory that `path` may have the content of any file in `versions`."""
        self.digests[self._get_key(path)] = list(filter(None, map(compute_digest, versions)))

    def remove(self, path: Path) -> None:
        self.digests.pop(self._get_key(path), None)

    def publish(self, temporary: Path, path: Path) -> None:
        """Replace `path` with `temporary`, and record it.

        Both versions are recorded before the rename, so a crash leaves no file unrecorded.
        """
        self.add(path, path, temporary)
        self.save()
        temporary.replace(path)

    def save(self) -> None:
        directories = list(dict.fromkeys([*self.directories, str(self.path.parent.resolve())]))
        content = dict(format_version=VERSION, directories=directories, files=self.digests)
        with use_publisher(os.replace):
            write_json(self.path, content, indent=1)

    def _get_key(self, path: Path) -> str:
        path, root = path.absolute(), self.path.parent.absolute()
        return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
