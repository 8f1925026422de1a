"""Hugging Face's `metadata.jsonl` or `metadata.csv`: a `file_name` and `objects` for each image."""

import ast
import csv
import io
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path

from mmreclip.detection.datasets.formats.description import find_description, read_class_names
from mmreclip.detection.datasets.formats.directories import (
    ImageLocation,
    list_dataset_roots,
    locate_images,
)
from mmreclip.detection.datasets.formats.documents import expect_structure
from mmreclip.detection.datasets.formats.records import (
    Annotation,
    Entry,
    ParsedLabels,
    parse_flag,
    parse_name,
    parse_numbers,
    parse_optional_number,
    parse_size,
)
from mmreclip.errors import InputError
from mmreclip.utils.files import read_text

CLASS_KEYS = ('category_name', 'category', 'categories', 'label', 'labels', 'category_id')
_DESCRIPTION = 'a row with a file_name, and objects that have a bbox and a category'


def read_hugging_face(path: Path, images: ImageLocation = None) -> ParsedLabels:
    """Read boxes as [x, y, width, height], unless their `area` shows that they are corners."""
    rows = list(_read_rows(path))
    file_names, objects = [], []
    for origin, row in rows:
        with expect_structure(origin, _DESCRIPTION):
            file_names.append(row['file_name'].strip())
            objects.append([_parse_object(each, origin) for each in _list_objects(row['objects'])])
    is_xyxy = _has_corner_areas([each for group in objects for each in group])
    names = _read_numbered_names(path, {each.name for group in objects for each, _ in group})
    entries = []
    files = locate_images(file_names, path, images)
    for (origin, row), file, group in zip(rows, files, objects, strict=True):
        annotations = []
        for annotation, _ in group:
            x, y, width, height = annotation.corners
            corners = annotation.corners if is_xyxy else (x, y, x + width, y + height)
            name = names.get(annotation.name, annotation.name)
            annotations.append(annotation._replace(name=name, corners=corners))
        size = parse_size(row.get('width'), row.get('height'), origin)
        entries.append(Entry(file, annotations, origin, size))
    return ParsedLabels(
        'Hugging Face', entries, list(names.values()) or None, may_be_xyxy=not is_xyxy
    )


def _read_rows(path: Path) -> Iterator[tuple[str, dict]]:
    text = read_text(path)
    if path.suffix.lower() == '.jsonl':
        for line_number, line in enumerate(io.StringIO(text, newline=None), 1):
            if line.strip():
                with expect_structure(origin := f'{path}, line {line_number}', 'valid JSON'):
                    yield origin, json.loads(line)
        return
    header = re.search(r'file.name"? *([,;\t|])|([,;\t|]) *"?file.name', text, re.IGNORECASE)
    if not header:
        raise InputError(f'{path} needs the columns file_name and objects.')
    delimiter = header[1] or header[2]
    reader = csv.reader(io.StringIO(text, newline=''), delimiter=delimiter, skipinitialspace=True)
    columns: list[str] = []
    try:
        for cells in reader:
            if 'objects' not in columns:  # a title or the header
                columns = [cell.strip().lower().replace(' ', '_') for cell in cells]
            elif any(cell.strip() for cell in cells) and not cells[0].startswith('#'):
                yield f'{path}, line {reader.line_num}', dict(zip(columns, cells, strict=False))
    except csv.Error as error:
        raise InputError(f'{path}, line {reader.line_num}: {error}.') from error


def _list_objects(objects: object) -> list[dict]:
    """Return a dict for each object, from a list of them, a dict of columns, or either as text."""
    if isinstance(objects, str):
        # pandas writes Python literals, which for these values include JSON's.
        literal = re.sub(
            r'(?<=[\[,: ])(true|false)(?=[\],}])', lambda match: match[1].title(), objects
        )
        try:
            objects = ast.literal_eval(literal.strip() or '[]')
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise ValueError(f'objects is malformed: {error}') from error
    if isinstance(objects, dict):
        columns = {key: value for key, value in objects.items() if isinstance(value, list)}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return list(objects or [])  # type: ignore[call-overload]


def _parse_object(record: dict, origin: str) -> tuple[Annotation, float | None]:
    """Return the annotation, with the bbox as written in `corners`, and its stated area."""
    first, second, third, fourth = parse_numbers(record['bbox'], origin)
    annotation = Annotation(
        parse_name(next((record[key] for key in CLASS_KEYS if key in record), None), origin),
        (first, second, third, fourth),
        parse_flag(record.get('iscrowd')),
        parse_optional_number([record.get('score'), record.get('scores')], origin),
    )
    return annotation, parse_optional_number([record.get('area')], origin)


def _has_corner_areas(objects: list[tuple[Annotation, float | None]]) -> bool:
    boxes = [(annotation.corners, area) for annotation, area in objects if area]
    return bool(boxes) and all(
        math.isclose((x2 - x1) * (y2 - y1), area, rel_tol=0.01) for (x1, y1, x2, y2), area in boxes
    )


def _read_numbered_names(path: Path, categories: set[str]) -> dict[str, str]:
    """Return the name for each class number, or {} if the categories are names already."""
    if not categories or not all(category.isdecimal() for category in categories):
        return {}
    description = find_description(list_dataset_roots(path.parent))
    names = read_class_names(description) if description else {}
    if unnamed := sorted(set(map(int, categories)) - set(names)):
        raise InputError(
            f'{path}: category {unnamed[0]} has no name. Put a classes.txt beside the file, with '
            'one name a line, starting with that of category 0.'
        )
    return {str(index): name for index, name in names.items()}
