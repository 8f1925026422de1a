"""The file that names a dataset's numbered classes: a YOLO YAML, or a list of names."""

import re
from collections.abc import Iterable
from pathlib import Path

import yaml

from mmreclip.detection.datasets.formats.directories import list_files
from mmreclip.errors import InputError, format_truncated_list
from mmreclip.utils.directories import normalize_name
from mmreclip.utils.files import read_text

YAML_SUFFIXES = ('.yaml', '.yml')
NAME_LIST_SUFFIXES = ('classes.txt', '.names', '_darknet.labels')
MAX_YAML_BYTES = 2**20


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in YAML_SUFFIXES


def find_yaml(directory: Path) -> Path | None:
    """Return the YAML file in `directory` that has class names."""
    paths = [
        path
        for path in list_files(directory, *YAML_SUFFIXES)
        if re.search(r'\bnames\W*:', read_text(path), re.IGNORECASE)
    ]
    if len(paths) > 1:
        raise InputError(
            f'{directory} has several YOLO files: {format_truncated_list(paths)}. Name one.'
        )
    return paths[0] if paths else None


def find_description(directories: Iterable[Path]) -> Path | None:
    """Return the YAML or the list of names in the first of `directories` that has one."""
    for directory in directories:
        if path := find_yaml(directory):
            return path
        if paths := list_files(directory, *NAME_LIST_SUFFIXES):
            check_same_names(paths)
            return paths[0]
    return None


def check_same_names(paths: list[Path]) -> None:
    """Refuse lists of names that give one class number different names."""
    names: dict[int, str] = {}
    for path in paths:
        for index, name in read_class_names(path).items():
            if normalize_name(names.setdefault(index, name)) != normalize_name(name):
                raise InputError(
                    f'{format_truncated_list(paths)} name class {index} differently. Renumber the '
                    'labels, and keep one list.'
                )


def read_yaml(path: Path) -> dict:
    """Return the top-level mapping, with `normalize_name` applied to keys, and values as text."""
    if path.stat().st_size > MAX_YAML_BYTES:
        raise InputError(f'{path} is over 1 MB, which no dataset description needs.')
    try:
        # The base loader keeps every value as text, so a class named 'no' is not False.
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f'{path} is not valid YAML: {error}') from error
    return (
        {normalize_name(key): value for key, value in content.items()}
        if isinstance(content, dict)
        else {}
    )


def read_class_names(path: Path) -> dict[int, str]:
    """Return the names by class number, in ascending order."""
    if not is_yaml(path):
        lines = [line.strip() for line in read_text(path).strip().splitlines()]
        if '' in lines:
            raise InputError(f'{path} has a blank line among its names. Fill or remove it.')
        return dict(enumerate(lines))
    names = read_yaml(path).get('names')
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if (
        not names
        or not isinstance(names, dict)
        or not all(
            key.isdecimal() and isinstance(name, str) and name for key, name in names.items()
        )
    ):
        raise InputError(f"{path} needs 'names': a list of classes, or one class for each number.")
    return dict(sorted((int(key), name.strip()) for key, name in names.items()))
