"""Each image's class, from the columns of a list, CSV or JSON Lines file."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmreclip.classification.datasets.image_table import (
    IMAGE_HEADERS,
    LABEL_HEADERS,
    NAME_HEADERS,
    ImageTable,
    normalize_header,
    read_table,
)
from mmreclip.errors import InputError, format_truncated_list
from mmreclip.utils.class_map import ClassMap
from mmreclip.utils.directories import normalize_name
from mmreclip.utils.image_lookup import split_path
from mmreclip.utils.splits import parse_split_name, select_split

SPLIT_HEADERS = ('split', 'set', 'subset', 'dataset', 'datasplit', 'partition', 'phase', 'usage')
SCORE_HEADERS = ('score', 'confidence', 'probability')
# Columns that may accompany one-hot columns. '' and 'unnamed0' are the index that pandas writes.
METADATA_HEADERS = (
    *IMAGE_HEADERS,
    *SPLIT_HEADERS,
    *('', 'unnamed0', 'index', 'width', 'height', 'note', 'notes', 'comment', 'comments'),
    *('remark', 'remarks'),
)
MISSING_VALUES = frozenset(
    {'', 'NA', 'N/A', 'n/a', 'NaN', 'nan', 'NULL', 'null', '#N/A', '#REF!', '#VALUE!', '#NAME?'}
)

_LABEL_COLUMN_FLAG = '--label-column (`label_column` in a config)'
_INTEGER = re.compile(r'-?\d+([.,]0*)?')
_FRACTION = re.compile(r'0[.,]\d*[1-9]\d*')
_CONTROL_CHARACTER = re.compile(r'[\x00-\x08\x0e-\x1f]')

Sample = tuple[str, str | None]  # an image's name, and its class name if it has one


class LabelColumnError(InputError):
    """No column of a table is known to hold the labels."""


class TableSamples(NamedTuple):
    """A table's samples, sentences for the dataset's notes, and whether it has other splits."""

    samples: list[Sample]
    notes: list[str]
    has_splits: bool


def read_list(path: Path, label_column: str | int | None = None) -> list[Sample]:
    """Return the samples of all rows of a table. See `read_samples`."""
    return read_samples(path, label_column=label_column).samples


def read_samples(
    path: Path,
    split: str | None = None,
    label_column: str | int | None = None,
    with_labels: bool = True,
) -> TableSamples:
    """Return each image as the table writes it, once, with its class name.

    Args:
        split: the rows to read if a column assigns them to splits. None reads all.
        label_column: a header, or a 1-based column number in a table without a header.
        with_labels: if False, every class name is None and no label column is required.
    """
    whole_table = read_table(path)
    table, notes = _select_rows(whole_table, split)
    images = table.get_column(table.image_column)
    labels = read_label_column(table, label_column) if with_labels else [None] * len(images)
    samples: dict[tuple[str, ...], Sample] = {}
    for row, image, label in zip(table.rows, images, labels, strict=True):
        _, first_label = samples.setdefault(tuple(split_path(image)), (image, label))
        if first_label != label and ClassMap([first_label or '']).get_index(label or '') is None:
            raise InputError(
                f'{path}, line {row.line_number}: {image} is listed with two classes. Keep one.'
            )
    result = _replace_numbers_by_directory_names(list(samples.values()))
    if (names := {label for _, label in result if label}) and _are_integers(list(names)):
        notes.append(f'The classes in {path} are numbers. Give their words with --wording.')
    if any(labels) and any(normalize_header(name) in SCORE_HEADERS for name in table.header or ()):
        notes.append(f'{path} has scores, as predictions do. Every row counts as a true label.')
    return TableSamples(result, notes, len(table.rows) < len(whole_table.rows))


def find_split_column(table: ImageTable) -> int | None:
    """Return the column with a header in `SPLIT_HEADERS` and several values, one a split name."""
    for index, name in enumerate(table.header or ()):
        if normalize_header(name) in SPLIT_HEADERS:
            parsed = {parse_split_name(str(value)) for value in set(table.get_column(index))}
            if len(parsed) > 1 and any(split and not rest for split, rest in parsed):
                return index
    return None


def _select_rows(table: ImageTable, split: str | None) -> tuple[ImageTable, list[str]]:
    """Return the table of one split, and notes on the choice."""
    if split is None or (column := find_split_column(table)) is None:
        return table, []
    split_by_value = {v: parse_split_name(str(v))[0] for v in set(table.get_column(column))}
    for line_number, cells in table.rows:
        if split_by_value[cells[column]] is None:
            raise InputError(
                f'{table.path}, line {line_number}: {cells[column]!r} is not a split. Use train, '
                'val or test.'
            )
    names = sorted(map(str, set(split_by_value.values())))
    selection = select_split({name: [Path(name)] for name in names}, split, table.path)
    rows = [row for row in table.rows if split_by_value[row.cells[column]] == selection.path.name]
    return table._replace(rows=rows), selection.notes


def read_label_column(table: ImageTable, label_column: str | int | None) -> list[str | None]:
    """Return each row's class name, or None where the cell is empty."""
    columns = [
        index
        for index in range(len(table.header or table.rows[0].cells))
        if index != table.image_column and any(row.cells[index] for row in table.rows)
    ]
    if table.header is None:
        column = _choose_unnamed_column(table, columns, label_column)
    elif label_column is not None:
        column = _find_named_column(table, str(label_column))
    elif not columns or any(normalize_header(name) in LABEL_HEADERS for name in table.header):
        column = _choose_known_column(table, columns)
    else:
        return _decode_one_hot(table, columns)
    if column is None:
        return [None] * len(table.rows)
    for line_number, cells in table.rows:
        if not isinstance(cells[column], str):
            raise InputError(
                f'{table.path}, line {line_number}: the label is not one value '
                f'({format_truncated_list(cells[column])}). Each image needs one class.'
            )
        if _CONTROL_CHARACTER.search(cells[column]):
            raise InputError(
                f'{table.path}, line {line_number}: the label {cells[column]!r} contains a control '
                'character. Remove it.'
            )
    return [None if cell in MISSING_VALUES else cell for cell in table.get_column(column)]


def _format_column_error(table: ImageTable, problem: str, row_index: int = 0) -> str:
    names = [repr(name) for name in table.header or ()] or [
        f'{number} ({cell!r})' for number, cell in enumerate(table.rows[0].cells, 1)
    ]
    return (
        f'{table.path}, line {table.rows[row_index].line_number}: {problem}. The columns are '
        f'{format_truncated_list(names, 50)}. Choose one with {_LABEL_COLUMN_FLAG}.'
    )


def _find_named_column(table: ImageTable, name: str) -> int:
    header = table.header or []
    matches = [index for index, each in enumerate(header) if each == name] or [
        index for index, each in enumerate(header) if normalize_name(each) == normalize_name(name)
    ]
    if len(matches) != 1 or matches[0] == table.image_column:
        raise InputError(_format_column_error(table, f'{name!r} does not name one label column'))
    return matches[0]


def _choose_unnamed_column(
    table: ImageTable, columns: list[int], label_column: str | int | None
) -> int | None:
    """Return the numbered column of a table without a header, or its only other column."""
    if (number := str(label_column)).isdecimal() and int(number) - 1 in columns:
        return int(number) - 1
    if len(columns) > 1:
        raise LabelColumnError(_format_column_error(table, 'there is no header'))
    for line_number, cells in table.rows if columns else ():
        if _FRACTION.fullmatch(cells[columns[0]]):
            raise InputError(
                f'{table.path}, line {line_number}: {cells[columns[0]]} looks like a score. Add a '
                "'label' column."
            )
    return columns[0] if columns else None


def _choose_known_column(table: ImageTable, columns: list[int]) -> int | None:
    """Return the column with a header in `LABEL_HEADERS`.

    Several such columns must be numbers and names of the same classes, and the names are chosen.
    """
    keys = {index: normalize_header((table.header or [])[index]) for index in columns}
    known = [index for index in columns if keys[index] in LABEL_HEADERS]
    if len(known) < 2:
        return known[0] if known else None
    values = {
        index: tuple(
            '' if v in MISSING_VALUES else normalize_name(str(v)) for v in table.get_column(index)
        )
        for index in known
    }
    textual = [index for index in known if not _are_integers(values[index])]
    preferred = [index for index in textual if keys[index] in NAME_HEADERS] or textual or known[:1]
    first_rows: dict[tuple[int, str], int] = {}  # by column and value
    for row_index in range(len(table.rows)):
        first_indices = {first_rows.setdefault((i, values[i][row_index]), row_index) for i in known}
        if len(first_indices) > 1 or len({values[index][row_index] for index in preferred}) > 1:
            names = ' and '.join(repr((table.header or [])[index]) for index in known)
            problem = f'{names} do not correspond one to one'
            raise InputError(_format_column_error(table, problem, row_index))
    return preferred[0]


def _decode_one_hot(table: ImageTable, columns: list[int]) -> list[str | None]:
    """Return the header of the column that is 1 in each row."""
    header = table.header or []
    columns = [i for i in columns if normalize_header(header[i]) not in METADATA_HEADERS]
    cell_values = {row.cells[index] for row in table.rows for index in columns}
    bits = {value: _parse_bit(str(value)) for value in cell_values}
    active = [[header[i] for i in columns if bits[row.cells[i]]] for row in table.rows]
    # Binary columns that are 0 in most rows are attributes, such as `is_blurred`.
    if len(columns) < 2 or 2 * sum(map(bool, active)) <= len(active):
        raise LabelColumnError(_format_column_error(table, "no column is headed 'label'"))
    for row_index, row in enumerate(table.rows):
        if invalid := [row.cells[index] for index in columns if bits[row.cells[index]] is None]:
            problem = f"no column is headed 'label', and {invalid[0]!r} is not a one-hot 0 or 1"
            raise LabelColumnError(_format_column_error(table, problem, row_index))
        if len(active[row_index]) > 1:
            raise InputError(
                f'{table.path}, line {row.line_number}: the one-hot columns give several classes '
                f'({format_truncated_list(active[row_index])}). Each image needs one class.'
            )
    # pandas.get_dummies prefixes the original header, and Roboflow adds a column for no label.
    prefix = header[columns[0]].partition('_')[0] + '_'
    if normalize_header(prefix) not in LABEL_HEADERS or not all(
        header[index].startswith(prefix) for index in columns
    ):
        prefix = ''
    return [
        None if names in ([], ['Unlabeled']) else names[0].removeprefix(prefix) for names in active
    ]


def _parse_bit(cell: str) -> bool | None:
    """Return the value of a one-hot cell, or None if it is neither 0 nor 1."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(',', '.')))
    except ValueError:
        return {'': False, 'false': False, 'true': True}.get(cell.lower())


def _are_integers(values: Sequence[Any]) -> bool:
    return all(_INTEGER.fullmatch(value) for value in set(values) if value)


def _replace_numbers_by_directory_names(samples: list[Sample]) -> list[Sample]:
    """Replace class numbers by the images' directory names if the two correspond one to one.

    Published `path number` lists use different numberings of the same classes.
    """
    directories = [['', *split_path(image)][-2] for image, _ in samples]
    labels = [label for _, label in samples]
    pairs = set(zip(directories, labels, strict=True))
    is_one_to_one = 1 < len(pairs) == len(set(directories)) == len(set(labels))
    if is_one_to_one and all(directories) and all(labels) and _are_integers(labels):
        return [(image, name) for (image, _), name in zip(samples, directories, strict=True)]
    return samples
