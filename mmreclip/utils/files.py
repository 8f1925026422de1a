"""Reading text files, validating output paths, and atomic writes."""

import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from mmreclip.errors import InputError

MAX_TEXT_BYTES = 2 * 2**30  # LVIS's training labels take 1 GB
TEMPORARY_SUFFIX = '.mmreclip.part'

Publisher = Callable[[Path, Path], object]  # moves a complete temporary file to its destination
_publisher: ContextVar[Publisher] = ContextVar('publisher', default=os.replace)


def require_path(path: str | Path, description: str) -> Path:
    """Return `path` with `~` expanded. It must exist; the error starts with `description`."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(
            f'{description} {path} does not exist (working directory: {Path.cwd()}). '
            'Check the path.'
        )
    return path


def check_output_directory(path: str | Path, flag: str) -> Path:
    """Return `path` with `~` expanded, if it is a writable directory or can be created as one."""
    path = Path(path).expanduser()
    ancestor = next(each for each in (path, *path.absolute().parents) if os.path.lexists(each))
    if not os.path.isdir(ancestor):  # noqa: PTH112
        kind = 'a file' if ancestor.is_file() else 'a broken link or a special file'
        raise InputError(f'{flag} needs a directory, but {ancestor} is {kind}. Choose another.')
    if not os.access(ancestor, os.W_OK | os.X_OK):
        raise InputError(f'{flag} needs write permission for {ancestor}. Choose another directory.')
    return path


def check_output_file(path: str | Path, overwrite: bool) -> Path:
    """Return `--out` with `~` expanded. An existing file is refused unless `overwrite` is set."""
    path = Path(path).expanduser()
    check_output_directory(path.parent, '--out')
    if path.is_dir():
        raise InputError(f'--out needs a file name, but {path} is a directory.')
    if os.path.lexists(path) and not overwrite:
        raise InputError(
            f'{path} exists already. Choose another name, or replace the file with --overwrite.'
        )
    return path


def read_bytes(path: Path) -> bytes:
    """Return the content of a file of at most `MAX_TEXT_BYTES`."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f'{path} is over the limit of {MAX_TEXT_BYTES >> 30} GB. Split it.')
    return path.read_bytes()


def read_text(path: Path) -> str:
    """Return the content of a UTF-8 file, without its byte order mark."""
    try:
        return read_bytes(path).decode('utf-8-sig')
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text. Save it again as UTF-8.') from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f'{path} is not valid JSON in UTF-8: {error}.') from error


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` when the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name does not contain `path.name`, which may be at the file system's length limit.
    temporary = path.with_name(f'.{uuid.uuid4().hex}{TEMPORARY_SUFFIX}')
    try:
        yield temporary
        with temporary.open('rb+') as file:
            os.fsync(file.fileno())
        _publisher.get()(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def use_publisher(publisher: Publisher) -> Iterator[None]:
    """Within the block, finish each atomic write with `publisher(temporary, destination)`."""
    token = _publisher.set(publisher)
    try:
        yield
    finally:
        _publisher.reset(token)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as temporary:
        # surrogateescape keeps the bytes of file names that are not UTF-8.
        temporary.write_text(text, encoding='utf-8', errors='surrogateescape', newline='')


def write_json(path: Path, content: Any, indent: int | None = None) -> None:
    write_text(path, json.dumps(content, indent=indent, allow_nan=False) + '\n')


def resolve_path(path: str) -> str:
    """Return `path` as an absolute path, with `~` and links resolved."""
    return str(Path(path).expanduser().resolve())


def resolve_local_path(name: str) -> str:
    """Make a model's `name` absolute if it is a local path, and not a URL, tag or hub id."""
    scheme = 'local-dir:' * name.startswith('local-dir:')
    path = name.removeprefix(scheme)
    return scheme + resolve_path(path) if Path(path).expanduser().exists() else name
