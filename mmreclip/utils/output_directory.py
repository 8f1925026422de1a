"""Writing a whole directory atomically, and replacing it only while it is unchanged."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmreclip.errors import InputError
from mmreclip.utils.files import TEMPORARY_SUFFIX

DIGEST_FILE = '.mmreclip-sha256'


def check_replaceable(path: Path, overwrite: bool) -> None:
    """Refuse `--out` unless it is absent, empty or, with `overwrite`, an unchanged output."""
    if not path.is_dir() or not any(path.iterdir()):
        return
    digest_path = path / DIGEST_FILE
    if not digest_path.is_file() or digest_path.read_bytes() != _compute_digest(path):
        raise InputError(
            f'{path} holds files that mmreclip did not write, or that have changed since. Choose '
            'a new directory for --out.'
        )
    if not overwrite:
        raise InputError(
            f'{path} exists already. Choose another name, or replace it with --overwrite.'
        )


@contextmanager
def write_directory(path: Path) -> Iterator[Path]:
    """Yield a temporary directory, which replaces `path` when the block succeeds."""
    path = path.resolve()
    staged, previous = (path.with_name(f'.{uuid.uuid4().hex}{TEMPORARY_SUFFIX}') for _ in range(2))
    staged.mkdir(parents=True)
    try:
        yield staged
        (staged / DIGEST_FILE).write_bytes(_compute_digest(staged))
        if path.exists():
            check_replaceable(path, overwrite=True)  # it may have changed during the block
            path.rename(previous)
        staged.rename(path)
    finally:
        for directory in (staged, previous):
            shutil.rmtree(directory, ignore_errors=True)


def _compute_digest(directory: Path) -> bytes:
    """Return the hexadecimal SHA-256 of the names and contents of all entries."""
    digest = hashlib.sha256()
    for parent, directory_names, file_names in directory.walk():
        directory_names.sort()
        digest.update(os.fsencode(parent.relative_to(directory).as_posix()) + b'\0')
        for name in sorted(file_names):
            if (path := parent / name) == directory / DIGEST_FILE:
                continue
            digest.update(os.fsencode(name) + b'\0')
            if path.is_file() and not path.is_symlink():
                with path.open('rb') as file:
                    digest.update(hashlib.file_digest(file, 'sha256').digest())
    return digest.hexdigest().encode()
