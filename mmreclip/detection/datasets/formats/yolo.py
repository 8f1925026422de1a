"""YOLO: a text file for each image, with a row of normalized coordinates for each object."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mmreclip.detection.datasets.formats.description import is_yaml, read_class_names, read_yaml
from mmreclip.detection.datasets.formats.records import (
    Annotation,
    Entry,
    ParsedLabels,
    compute_bounds,
    parse_numbers,
)
from mmreclip.detection.datasets.formats.rows import read_rows
from mmreclip.errors import InputError


class Row(NamedTuple):
    origin: str
    class_number: float
    values: list[float]


def read_yolo(image_by_label_file: Mapping[Path, Path], description: Path) -> ParsedLabels:
    """Read boxes, polygons and poses. `description` has the class names and any `kpt_shape`."""
    names = read_class_names(description)
    rows_by_file = {path: _read_file(path) for path in image_by_label_file}
    box_length = _read_pose_length(description) or _infer_box_length(
        [row for rows in rows_by_file.values() for row in rows if len(row.values) > 5], description
    )
    entries = [
        Entry(
            image,
            [_parse_row(row, names, box_length) for row in rows_by_file.pop(path)],
            str(path),
            normalized=True,
        )
        for path, image in image_by_label_file.items()
    ]
    return ParsedLabels('YOLO', entries, list(names.values()))


def _read_file(path: Path) -> list[Row]:
    rows = ((origin, parse_numbers(fields, origin)) for origin, fields in read_rows(path))
    return [Row(origin, values[0], values[1:]) for origin, values in rows]


def _read_pose_length(description: Path) -> int | None:
    """Return the count of a row's box and keypoint values, if the YAML declares keypoints."""
    shape = read_yaml(description).get('kpt shape') if is_yaml(description) else None
    if not shape:
        return None
    if not isinstance(shape, list) or len(shape) != 2:
        raise InputError(f'{description}: kpt_shape must be [keypoints, 2 or 3], not {shape!r}.')
    return 4 + int(math.prod(parse_numbers(shape, f'{description}, kpt_shape')))


def _infer_box_length(long_rows: Sequence[Row], description: Path) -> int | None:
    """Return 4 if all rows of over 5 values are a tracker's, or None if they are polygons.

    One row may fit both, so all rows are considered. Undeclared keypoints are refused.
    """
    lengths = {len(row.values) for row in long_rows}
    if lengths == {6} and all(row.values[5] >= 1 and row.values[5] % 1 == 0 for row in long_rows):
        return 4  # box, score and track id
    if len(lengths) == 1 and (length := lengths.pop()) % 3 == 1:
        visibilities = {value for row in long_rows for value in row.values[6::3]}
        if visibilities <= {0, 1, 2} and (2 in visibilities or length % 2 or len(long_rows) > 1):
            raise InputError(
                f'{long_rows[0].origin}: these look like keypoints. Declare them with `kpt_shape: '
                f'[{(length - 4) // 3}, 3]` in a YAML with the class names ({description}).'
            )
    return None


def _parse_row(row: Row, names: Mapping[int, str], box_length: int | None) -> Annotation:
    """Parse a row. `box_length` counts the values before the score unless rows are polygons."""
    origin, class_number, values = row
    if class_number not in names:
        raise InputError(
            f'{origin}: class {class_number:g} is not among the {len(names)} named. Add it.'
        )
    if len(values) in (4, 5) or (box_length and 0 <= len(values) - box_length <= 2):
        x, y, width, height = coordinates = values[:4]
        corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        extras = values[4 if len(values) <= 5 else box_length :]
    elif len(values) >= 6 and not box_length:
        length = len(values) // 2 * 2
        coordinates, extras = values[:length], values[length:]
        corners = compute_bounds(coordinates, origin)
    else:
        expected = f'and {box_length - 4} keypoint values' if box_length else 'or a polygon'
        raise InputError(f"{origin}: expected 'class x y width height', {expected}.")
    if max(coordinates) >= 2:
        raise InputError(f'{origin}: these look like pixels. YOLO divides them by the image size.')
    is_track_id = len(extras) == 1 and extras[0] > 1 and extras[0] % 1 == 0
    score = extras[0] if extras and not is_track_id else None
    return Annotation(names[int(class_number)], corners, score=score)
