"""CSV files in which users' text stays text when a spreadsheet opens them."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from mmreclip.utils.files import read_bytes, write_text

_FORMULA = r"'*[=+\-@\t\r]"


def escape_formula(cell: object) -> object:
    """Prefix an apostrophe to a cell that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(_FORMULA, cell) else cell


def unescape_formula(cell: str) -> str:
    """Invert `escape_formula`."""
    return cell[1:] if re.match(f"'{_FORMULA}", cell) else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `header` and `rows` atomically in UTF-8, with formulas escaped."""
    text = io.StringIO()
    csv.writer(text).writerows([escape_formula(cell) for cell in row] for row in [header, *rows])
    write_text(path, text.getvalue())


def read_csv(path: Path) -> list[dict[str, str]]:
    """Return the rows of a file from `write_csv`, each as {column name: cell}."""
    text = read_bytes(path).decode('utf-8-sig', 'surrogateescape')
    rows = csv.DictReader(io.StringIO(text, newline=''))
    return [{key: unescape_formula(cell) for key, cell in row.items()} for row in rows]
