"""Parsing a list, CSV or JSON Lines file into rows that each name one image."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from mmreclip.errors import InputError, format_truncated_list
from mmreclip.utils.csv_files import unescape_formula
from mmreclip.utils.files import read_text
from mmreclip.utils.images import IMAGE_SUFFIXES

# Headers are compared by `normalize_header`. Earlier entries take precedence.
IMAGE_HEADERS = (
    *('filepath', 'imagepath', 'imgpath', 'path', 'filename', 'imagefile', 'imagefilename'),
    *('imagename', 'imgname', 'image', 'images', 'img', 'file', 'fname', 'photo', 'picture'),
    *('imageid', 'imgid', 'fileid', 'idcode', 'id'),
)
NAME_HEADERS = ('classname', 'labelname', 'categoryname')
LABEL_HEADERS = (
    *NAME_HEADERS,
    *('label', 'labels', 'class', 'classes', 'classlabel', 'category', 'target', 'choice'),
    *('truth', 'groundtruth', 'truelabel'),
    *('classid', 'labelid', 'categoryid', 'classindex', 'labelindex', 'classidx', 'labelidx'),
)
JSON_LINES_SUFFIXES = ('.jsonl', '.ndjson')
SNIFF_LENGTH = 65536  # characters that determine the delimiter
MAX_PREAMBLE_ROWS = 100  # titles and comments above the header

_DELIMITERS = ',;\t|'
_EXTENSION = rf'\.(?i:{"|".join(suffix[1:] for suffix in IMAGE_SUFFIXES)})'
_IMAGE_NAME = re.compile(rf'{_EXTENSION}(?![\w.])')
_NUMBER = re.compile(r'-?[\d.]+')
_SPACED_ROW = re.compile(rf'"?(.*?{_EXTENSION})"?(?:\s+(.*))?')
_DELIMITER_AT_IMAGE = re.compile(
    rf'{_EXTENSION}"? *([{_DELIMITERS}])'
    rf'|([{_DELIMITERS}])[^{_DELIMITERS}\r\n]*{_EXTENSION}"?\s*$',
    re.MULTILINE,
)


class Row(NamedTuple):
    """A row's 1-based line number and its cells. A JSON array or object becomes a tuple."""

    line_number: int
    cells: Sequence[Any]


class ImageTable(NamedTuple):
    """Rows of equal length. `header` is None for a file without one."""

    path: Path
    header: list[str] | None
    image_column: int
    rows: list[Row]

    def get_column(self, index: int) -> list[Any]:
        return [row.cells[index] for row in self.rows]


def normalize_header(name: str) -> str:
    """Return the same key for `ClassId`, `class_id` and `# Class ID`."""
    return re.sub(r'[\W_]+', '', name.casefold())


def mentions_image(path: Path) -> bool:
    """Return whether an image's file name occurs near the start of a text file."""
    with path.open(encoding='utf-8', errors='replace') as file:
        return bool(_IMAGE_NAME.search(file.read(SNIFF_LENGTH)))


def read_table(path: Path) -> ImageTable:
    """Return a file's table. Callers share the result and must not modify it."""
    if path.suffix.lower() in ('.xlsx', '.xls', '.ods', '.numbers', '.parquet', '.mat', '.json'):
        raise InputError(f'{path}: {path.suffix} files are not supported. Export it as CSV.')
    return _parse_table(path, read_text(path))


@lru_cache(maxsize=3)  # a run's source, validation and target, which it builds more than once
def _parse_table(path: Path, text: str) -> ImageTable:
    is_json = path.suffix.lower() in JSON_LINES_SUFFIXES
    header, rows = _parse_json_lines(path, text) if is_json else _parse_delimited(path, text)
    if not rows:
        raise InputError(
            f'{path} names no image. Each row needs an image file and its class. Names without a '
            "file extension need a header such as 'image,label'."
        )
    column_count = len(header) if header else max(len(row.cells) for row in rows)
    for line_number, cells in rows:
        if any(cells[column_count:]):
            raise InputError(
                f'{path}, line {line_number}: {len(cells)} cells under a header of {column_count}. '
                'Quote cells that contain the delimiter, or complete the header.'
            )
    rows = [Row(number, (*cells, *[''] * (column_count - len(cells)))) for number, cells in rows]
    return ImageTable(path, header, _find_image_column(path, header, rows), rows)


def _is_image_path(cell: Any) -> bool:
    return isinstance(cell, str) and cell.lower().endswith(IMAGE_SUFFIXES)


def _find_image_column(path: Path, header: list[str] | None, rows: list[Row]) -> int:
    """Return the column with image file names, or else the one with a header in IMAGE_HEADERS."""
    keys = [normalize_header(name) for name in header or ()]
    named_columns = [keys.index(key) for key in IMAGE_HEADERS if key in keys]
    first_cells = next((row.cells for row in rows if any(map(_is_image_path, row.cells))), ())
    path_columns = [index for index, cell in enumerate(first_cells) if _is_image_path(cell)]
    candidates = (
        [index for index in named_columns if index in path_columns][:1]
        or path_columns
        or named_columns[:1]
    )
    if len(candidates) != 1:
        raise InputError(
            f'{path}: the image column is ambiguous among '
            f"{format_truncated_list(header or first_cells, 30)}. Give it the header 'image'."
        )
    (column,) = candidates
    for line_number, cells in rows:
        cell = cells[column]
        if not (_is_image_path(cell) if path_columns else cell and isinstance(cell, str)):
            raise InputError(f'{path}, line {line_number}: no image file is named. Correct it.')
    return column


def _parse_json_lines(path: Path, text: str) -> tuple[list[str], list[Row]]:
    records = {}
    for line_number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            try:
                records[line_number] = json.loads(line, parse_int=str, parse_float=str)
            except (ValueError, RecursionError) as error:
                raise InputError(f'{path}, line {line_number}: invalid JSON: {error}.') from error
            if not isinstance(records[line_number], dict):
                raise InputError(f'{path}, line {line_number}: expected one JSON object.')
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    return header, [
        Row(line_number, [_convert_to_cell(record.get(key)) for key in header])
        for line_number, record in records.items()
    ]


def _convert_to_cell(value: Any) -> str | tuple[str, ...]:
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if isinstance(value, list | dict):
        return tuple(map(str, value))
    return '' if value is None else str(value).strip()


def _parse_delimited(path: Path, text: str) -> tuple[list[str] | None, list[Row]]:
    """Return the header, if any, and the data rows, without titles, comments and blank rows."""
    delimiter = _detect_delimiter(text[:SNIFF_LENGTH])
    try:
        rows = list(_split_rows(text, delimiter))
    except csv.Error as error:
        raise InputError(f'{path} is not valid CSV: {error}.') from error
    image_rows = (i for i, row in enumerate(rows) if any(map(_is_image_path, row.cells)))
    start = next(image_rows, len(rows))
    preamble = list(enumerate(row.cells for row in rows[: min(start, MAX_PREAMBLE_ROWS)]))
    if delimiter:
        # If no row has a known header name, the last row of several cells is the header.
        known_rows = [
            (_count_known_headers(cells), -i) for i, cells in preamble if _is_header(cells)
        ]
        wide_rows = [
            i for i, cells in preamble if sum(map(bool, cells)) > 1 and cells[0][:1] != '#'
        ]
        header_index = (
            -max(known_rows)[1]
            if known_rows
            else wide_rows[-1]
            if wide_rows and start < len(rows)
            else None
        )
    else:  # any title has several words, so only a known image header marks a header
        header_rows = (i for i, cells in preamble if normalize_header(cells[0]) in IMAGE_HEADERS)
        header_index = next(header_rows, None)
    header = None if header_index is None else list(rows[header_index].cells)
    rows = [
        row
        for row in rows[start if header_index is None else header_index + 1 :]
        if row.cells != header and not _is_comment(row.cells)
    ]
    if not delimiter:
        rows = _join_spaced_labels(header, rows)
    return header, rows


def _count_known_headers(cells: Sequence[str]) -> int:
    return sum(normalize_header(cell) in IMAGE_HEADERS + LABEL_HEADERS for cell in cells)


def _is_header(cells: Sequence[str]) -> bool:
    return sum(map(bool, cells)) > 1 and _count_known_headers(cells) > 0


def _is_comment(cells: Sequence[str]) -> bool:
    return cells[0].startswith('#') and not any(map(_is_image_path, cells))


def _detect_delimiter(sample: str) -> str | None:
    """Return the delimiter next to the first file name, or in the header. None is whitespace."""
    if match := _DELIMITER_AT_IMAGE.search(sample):
        return match[1] or match[2]
    if not _IMAGE_NAME.search(sample):
        for line in sample.splitlines()[:MAX_PREAMBLE_ROWS]:
            for delimiter in _DELIMITERS:
                if _is_header(line.split(delimiter)):
                    return delimiter
    return None


def _split_rows(text: str, delimiter: str | None) -> Iterator[Row]:
    """Yield the rows that are not blank. Without a delimiter, a path may contain spaces."""
    if delimiter:
        lines = io.StringIO(text, newline='')
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        for raw_cells in reader:
            if any(cells := [unescape_formula(cell.strip()) for cell in raw_cells]):
                if any('\n' in cell and _IMAGE_NAME.search(cell) for cell in cells):
                    raise csv.Error(f'a quote is not closed at or before line {reader.line_num}')
                yield Row(reader.line_num, cells)
        return
    for line_number, line in enumerate(map(str.strip, io.StringIO(text, newline=None)), 1):
        if match := _SPACED_ROW.fullmatch(line):
            yield Row(line_number, [unescape_formula(match[1]), *(match[2] or '').split()])
        elif line:
            yield Row(line_number, line.split())


def _join_spaced_labels(header: list[str] | None, rows: list[Row]) -> list[Row]:
    """Join the words after the path into one label, unless they are columns.

    They are columns under a longer header, if every row starts with a number (`0 cat`), or if
    every row has one of several words and a number (`cat 0.9`, but not `grade 1`).
    """
    words = [row.cells[1:] for row in rows]
    starts_with_number = all(each and _NUMBER.fullmatch(each[0]) for each in words)
    ends_with_number = all(len(each) == 2 and _NUMBER.fullmatch(each[1]) for each in words)
    if len(header or ()) > 2 or starts_with_number:
        return rows
    if ends_with_number and len({each[0] for each in words}) > 1:
        return rows
    return [Row(number, [cells[0], ' '.join(cells[1:]).strip('"')]) for number, cells in rows]
