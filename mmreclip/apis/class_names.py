"""The value of `--classes`: a comma-separated list, or a file of class names."""

import os
import re
from pathlib import Path

import yaml

from mmreclip.errors import InputError
from mmreclip.utils.files import read_text, require_path

_FILE_NAME = re.compile(r'.*\.[A-Za-z][A-Za-z0-9]{0,7}|(~|\.{0,2})[/\\].*')
_STRUCTURED_SUFFIXES = ('.yaml', '.yml', '.json')


def parse_class_names(value: str | None) -> list[str]:
    """Return the class names that `--classes` gives, or an empty list without the flag."""
    if value is None:
        return []
    names = _read_class_file(value) if _is_file_name(value) else value.split(',')
    names = [name.strip() for name in names if name.strip()]
    if not names:
        raise InputError(f'--classes {value!r} names no class. Give some, or leave the flag out.')
    return names


def _is_file_name(value: str) -> bool:
    if os.path.isfile(value) or value.lower().endswith('.txt'):  # noqa: PTH113
        return True
    return ',' not in value and bool(_FILE_NAME.fullmatch(value))


def _read_class_file(value: str) -> list[str]:
    try:
        path = require_path(value, 'The class list')
    except InputError as error:
        raise InputError(f'{error} For one class of that name, add a comma: {value},') from error
    if path.is_dir():
        raise InputError(f'--classes {path} is a directory. Give names, or a file that lists them.')
    text = read_text(path)
    if path.suffix.lower() in _STRUCTURED_SUFFIXES:
        return _parse_structured_names(text, path)
    lines = [line for line in text.splitlines() if line.strip()]
    if len(lines) == 1:
        return lines[0].split(',')
    if path.suffix.lower() in ('.csv', '.tsv') and re.search(r'[,;\t]', text):
        raise InputError(f'--classes {path} has several columns. Give one class name per line.')
    return lines


def _parse_structured_names(text: str, path: Path) -> list[str]:
    """Return a list of strings, or a YOLO dataset's `names`: a list, or a map from indices."""
    try:
        # BaseLoader builds only strings, so the classes `no` and `007` stay as they are written.
        content = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f'--classes {path} cannot be parsed: {error}') from error
    names = content.get('names') if isinstance(content, dict) else content
    if isinstance(names, dict) and all(key.isdecimal() for key in names):
        names = [names[key] for key in sorted(names, key=int)]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(
            f"--classes {path} holds neither a list of class names nor a YOLO dataset's `names`."
        )
    return names
