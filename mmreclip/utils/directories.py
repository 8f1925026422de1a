"""Directory traversal, and path lookup that tolerates differences in spelling."""

import os
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from mmreclip.errors import InputError

MAX_DEPTH = 32
# Thumbnail, snapshot and trash directories of NAS devices and operating systems, in lower case.
SYSTEM_DIRECTORIES = frozenset(
    {
        '@eadir',
        '@recycle',
        '@recently-snapshot',
        '#recycle',
        '#snapshot',
        '$recycle.bin',
        'system volume information',
        'lost+found',
        '__macosx',
    }
)


def normalize_name(name: str) -> str:
    """Normalize letter case, whitespace, underscores and Unicode composition for comparison."""
    return ' '.join(unicodedata.normalize('NFC', name).casefold().replace('_', ' ').split())


def is_hidden(name: str) -> bool:
    """Return whether a directory entry is a dotfile or one of `SYSTEM_DIRECTORIES`."""
    return name.startswith('.') or name.lower() in SYSTEM_DIRECTORIES


def get_suffix(name: str) -> str:
    """Return a file name's extension in lower case, with the dot, or '' if it has none."""
    return name[name.rfind('.') :].lower() if '.' in name else ''


def list_entries(directory: Path) -> list[os.DirEntry]:
    """Return a directory's entries that are not hidden, sorted by name."""
    return [entry for entry in _list_all_entries(directory) if not is_hidden(entry.name)]


def find_child(directory: Path, *names: str) -> Path | None:
    """Return the entry of `directory` that matches the earliest of `names`, by `normalize_name`."""
    entries = list_entries(directory) if directory.is_dir() else []
    name_by_key = {normalize_name(entry.name): entry.name for entry in entries}
    keys = map(normalize_name, names)
    return next((directory / name_by_key[key] for key in keys if key in name_by_key), None)


def find_descendant(directory: Path, parts: Iterable[str]) -> Path | None:
    """Resolve path components below `directory` with `find_child`; None if one is missing."""
    current: Path | None = directory
    for part in parts:
        current = find_child(current, part) if current else None
    return current


def resolve_data_path(root: str | Path | None, path: str | Path) -> Path:
    """Join a dataset's path to its root. 'Real World' also matches `Real_World`."""
    root, path = Path(root or '').expanduser(), Path(str(path)).expanduser()
    return (
        root / path if (root / path).exists() else find_descendant(root, path.parts) or root / path
    )


def walk_directory(root: Path) -> Iterator[tuple[Path, os.DirEntry]]:
    """Yield (parent, entry) for each file and each hidden entry, depth first and sorted by name.

    Hidden directories are not entered. A directory that several links reach is visited once.
    """
    visited: set[Path] = set()

    def visit_directory(directory: Path, depth: int) -> Iterator[tuple[Path, os.DirEntry]]:
        if depth > MAX_DEPTH:
            raise InputError(f'{root} nests more than {MAX_DEPTH} directories deep. Flatten it.')
        if (resolved := directory.resolve()) in visited:
            return
        visited.add(resolved)
        for entry in _list_all_entries(directory):
            # Unlike `entry.is_dir`, `Path.is_dir` does not raise for a link to itself.
            is_directory = Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()
            if is_directory and not is_hidden(entry.name):
                yield from visit_directory(directory / entry.name, depth + 1)
            else:
                yield directory, entry

    return visit_directory(root, 0)


def find_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the files with one of the lower-case `suffixes` at any depth, except hidden ones."""
    return [
        parent / entry.name
        for parent, entry in walk_directory(directory)
        if get_suffix(entry.name) in suffixes and not is_hidden(entry.name)
    ]


def _list_all_entries(directory: Path) -> list[os.DirEntry]:
    with os.scandir(directory) as iterator:
        return sorted(iterator, key=lambda entry: entry.name)
