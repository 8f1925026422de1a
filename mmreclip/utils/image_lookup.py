"""Resolving the image names in a label file, which are often paths from another machine."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from mmreclip.errors import InputError, format_truncated_list
from mmreclip.utils.directories import find_files, normalize_name
from mmreclip.utils.images import IMAGE_SUFFIXES

Parts = tuple[str, ...]

_IMAGES_FLAGS = '--source-images, --val-images, or `images` in a config'


def split_path(name: str) -> list[str]:
    """Split a POSIX or Windows path into its components."""
    return [part for part in name.strip().replace('\\', '/').split('/') if part not in ('', '.')]


def list_nearby_directories(file: Path) -> list[Path]:
    """Return a label file's directory, and that one's parent if it is named like `annotations`."""
    directory = file.absolute().parent
    is_separate = re.search('annot|label|list|split|json|meta|txt', directory.name, re.IGNORECASE)
    return [file.parent, directory.parent] if is_separate else [file.parent]


def locate_files(names: Sequence[str], directories: Sequence[Path], origin: Path) -> list[Path]:
    """Return each name's file: relative to one of `directories`, or else by a search in them.

    The search takes the file that shares the most trailing path components with the name,
    compared by `normalize_name`. A name without an image extension matches any extension.

    Args:
        origin: the file that lists the names, for messages.

    Raises:
        InputError: a name matches no file or several, or two names match one file.
    """
    for directory in directories:
        joined_paths = [directory / name.strip().replace('\\', '/') for name in names]
        if all(is_file(path) for path in joined_paths):
            return joined_paths
    index_stems = not all(name.strip().lower().endswith(IMAGE_SUFFIXES) for name in names)
    missing: list[str] = []
    for directory in directories:
        candidates = match_names(names, _index_files(directory, index_stems))
        missing = [name for name, paths in zip(names, candidates, strict=True) if not paths]
        if len(missing) < len(names):
            break
    if missing:
        raise InputError(
            f'{len(missing)} of the {len(names)} images that {origin} names are not in '
            f'{directory}: {format_truncated_list(missing)}. Add them, remove their entries, or '
            f'name their directory ({_IMAGES_FLAGS}).'
        )
    name_by_file: dict[Path, str] = {}
    for name, paths in zip(names, candidates, strict=True):
        if len(paths) > 1:
            raise InputError(
                f'{name!r} in {origin} could be any of {format_truncated_list(paths)}. Give more '
                f'of its path, or name its directory ({_IMAGES_FLAGS}).'
            )
        if name_by_file.setdefault(paths[0], name) != name:
            raise InputError(
                f'{origin} names {name_by_file[paths[0]]!r} and {name!r}, but there is only '
                f'{paths[0]}. Add the missing one, or remove its entry.'
            )
    return [paths[0] for paths in candidates]


def match_names(names: Sequence[str], index: dict[Parts, list[Path]]) -> list[list[Path]]:
    """Return the files of `index` that share the most trailing path components with each name."""
    matches = [_match_longest_suffix(name, index) for name in names]
    # If other names match after the prefix /home/x, a name that matches only after
    # /home/x/webcam has matched a file of the same name in another domain.
    prefixes = {prefix for prefix, paths in matches if paths}
    return [
        [] if any(prefix[:length] in prefixes for length in range(len(prefix))) else paths
        for prefix, paths in matches
    ]


def is_file(path: Path) -> bool:
    """Return `path.is_file()`, or False for a name that the file system rejects."""
    try:
        return path.is_file()
    except OSError:  # such as a name too long for the file system
        return False


def _index_files(directory: Path, index_stems: bool) -> dict[Parts, list[Path]]:
    root_name, depth = directory.absolute().name, len(directory.parts)
    paths = find_files(directory, IMAGE_SUFFIXES)
    return index_suffixes(((path, (root_name, *path.parts[depth:])) for path in paths), index_stems)


def index_suffixes(
    files: Iterable[tuple[Path, Parts]], index_stems: bool
) -> dict[Parts, list[Path]]:
    """Map every suffix of each file's path components, optionally without extension too, to it."""
    index = defaultdict(list)
    for path, components in files:
        parents = tuple(map(normalize_name, components[:-1]))
        for name in (path.name, path.stem) if index_stems else (path.name,):
            parts = (*parents, normalize_name(name))
            for start in range(len(parts)):
                index[parts[start:]].append(path)
    return index


def _match_longest_suffix(name: str, index: dict[Parts, list[Path]]) -> tuple[Parts, list[Path]]:
    """Return the leading components of `name` that no file has, and the files with the rest."""
    parts = tuple(normalize_name(part) for part in split_path(name))
    start = len(parts)
    while start and parts[start - 1 :] in index:
        start -= 1
    return parts[:start], index.get(parts[start:], [])
