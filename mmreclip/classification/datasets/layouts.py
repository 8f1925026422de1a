"""Locating one split's images and labels in a dataset directory."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mmreclip.classification.datasets.image_table import (
    JSON_LINES_SUFFIXES,
    mentions_image,
    normalize_header,
    read_table,
)
from mmreclip.classification.datasets.lists import find_split_column
from mmreclip.errors import InputError, format_truncated_list
from mmreclip.utils.directories import get_suffix, list_entries
from mmreclip.utils.images import IMAGE_SUFFIXES, contains_images
from mmreclip.utils.splits import (
    list_splits,
    parse_split_name,
    select_split,
    select_split_directory,
)

TABLE_SUFFIXES = ('.csv', '.tsv', *JSON_LINES_SUFFIXES)
METADATA_FILES = ('metadata.csv', 'metadata.jsonl', '_classes.csv')  # Hugging Face, Roboflow
IMAGE_DIRECTORIES = ('images', 'image', 'imgs', 'img', 'jpegimages')


class Layout(NamedTuple):
    """The result of `resolve_layout`.

    Attributes:
        directory: holds the split's images at any depth, and no other split's directory.
        class_names: its subdirectories that contain images.
        table: the file that lists the split's images, or None if all of `directory` is used.
        unused_tables: tables that are neither read nor another split's.
        notes: sentences on the choice of the split.
        has_split_directories: whether each split has its own directory.
        has_split_tables: whether the splits share `directory`, and each has its own table.
    """

    directory: Path
    class_names: list[str]
    table: Path | None
    unused_tables: list[Path]
    notes: list[str]
    has_split_directories: bool
    has_split_tables: bool


def resolve_layout(
    root: Path, split: str, with_labels: bool = True, require_table: bool = False
) -> Layout:
    """Select a split, and decide whether a table or the subdirectories hold its labels.

    A table is read if it defines the splits, if it is one of `METADATA_FILES`, or if there are
    fewer than two class directories.

    Args:
        with_labels: if False, a table is read only if it defines the splits.
        require_table: read a table even if there are class directories.
    """
    split_directory, notes = select_split_directory(root, split)
    directory, class_names = _find_class_directories(split_directory)
    tables = _list_tables(split_directory) or _list_tables(directory)
    if not tables and split_directory != root:
        tables = _list_tables(root)
    split_tables = list_splits(tables)
    is_split = split_directory != root
    candidates = []
    if has_split_tables := not is_split and len(split_tables) > 1:
        candidates = tables
    elif not is_split:
        candidates = [table for table in tables if _has_split_column(table)]
    if with_labels and not candidates:
        candidates = [table for table in tables if table.name.lower() in METADATA_FILES]
        if not candidates and (require_table or len(class_names) < 2):
            candidates = tables
    # A split's own directory may hold a table of any name.
    is_shared = bool(candidates) and (not is_split or candidates[0].parent == root)
    if is_shared and (split_tables := list_splits(candidates)):
        table, table_notes = select_split(split_tables, split, root)
        candidates, notes = [table], notes or table_notes
    if len(candidates) > 1:
        candidates = [table for table in candidates if mentions_image(table)] or candidates
    if len(candidates) > 1:
        raise InputError(
            f'{root} has several tables that could hold its labels: '
            f'{format_truncated_list(candidates)}. Give the path of the one to use.'
        )
    other_splits = [path for paths in split_tables.values() for path in paths] if candidates else []
    unused = [table for table in tables if table not in (*candidates, *other_splits)]
    return Layout(
        directory,
        class_names,
        next(iter(candidates), None),
        unused,
        notes,
        is_split,
        has_split_tables,
    )


def find_outside_images(root: Path, directory: Path) -> list[Path]:
    """Return the image files and directories of `root` that belong to no split or `directory`."""
    outside = []
    for part in directory.relative_to(root).parts:
        for entry in list_entries(root):
            path = root / entry.name
            if entry.name == part:
                continue
            if get_suffix(entry.name) in IMAGE_SUFFIXES or (
                path.is_dir() and not parse_split_name(entry.name)[0] and contains_images(path)
            ):
                outside.append(path)
        root /= part
    return outside


def _find_class_directories(directory: Path) -> tuple[Path, list[str]]:
    """Return the parent of the class directories, below any `images/`, and their names."""
    visited = set()
    while True:
        visited.add(directory.resolve())
        names = [
            entry.name
            for entry in list_entries(directory)
            if (directory / entry.name).is_dir() and contains_images(directory / entry.name)
        ]
        is_wrapper = len(names) == 1 and normalize_header(names[0]) in IMAGE_DIRECTORIES
        if not is_wrapper or (directory / names[0]).resolve() in visited:
            return directory, names
        directory /= names[0]


def _list_tables(directory: Path) -> list[Path]:
    """Return the tables directly in `directory`, without caption files and submission templates."""
    names = [entry.name for entry in list_entries(directory)]
    image_stems = {name.rpartition('.')[0] for name in names if get_suffix(name) in IMAGE_SUFFIXES}
    paths = [
        directory / name
        for name in names
        if get_suffix(name) in ('.txt', *TABLE_SUFFIXES)
        and name.rpartition('.')[0] not in image_stems
        and 'submission' not in name.lower()
    ]
    return [
        path
        for path in paths
        if path.is_file() and (get_suffix(path.name) != '.txt' or mentions_image(path))
    ]


def _has_split_column(path: Path) -> bool:
    with suppress(InputError):  # a table that names no images defines no splits
        return find_split_column(read_table(path)) is not None
    return False
