"""The text rows of YOLO and KITTI label files."""

import re
from collections.abc import Iterator
from pathlib import Path

from mmreclip.utils.files import read_text

_SEPARATOR = re.compile(r'[\s;|]+')


def split_fields(line: str) -> list[str]:
    """Split a row. Commas separate fields only where nothing else does."""
    fields = _SEPARATOR.split(line.partition('#')[0].strip())
    fields = fields[0].split(',') if len(fields) == 1 else fields
    return [text for field in fields if (text := field.strip(',"'))]


def read_rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield the origin (file and line) and the fields of each row that is not blank."""
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if fields := split_fields(line):
            yield f'{path}, line {line_number}', fields
