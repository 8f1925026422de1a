"""KITTI: a text file for each image, with a row of 15 fields for each object."""

from collections.abc import Mapping
from pathlib import Path

from mmreclip.detection.datasets.formats.records import (
    Annotation,
    Entry,
    ParsedLabels,
    parse_numbers,
)
from mmreclip.detection.datasets.formats.rows import read_rows
from mmreclip.errors import InputError

FIELD_COUNT = 15  # a result file adds a score


def read_kitti(image_by_label_file: Mapping[Path, Path]) -> ParsedLabels:
    """Read each label file. Boxes are xyxy, in pixels."""
    entries = [
        Entry(image, [_parse_row(fields, origin) for origin, fields in read_rows(path)], str(path))
        for path, image in image_by_label_file.items()
    ]
    return ParsedLabels('KITTI', entries, protocol={'box_source': "KITTI's 2D boxes"})


def _parse_row(fields: list[str], origin: str) -> Annotation:
    if len(fields) not in (FIELD_COUNT, FIELD_COUNT + 1):
        raise InputError(
            f'{origin}: a KITTI row has {FIELD_COUNT} fields, and this one has {len(fields)}. '
            'A YOLO row starts with a class number.'
        )
    values = parse_numbers(fields[1:], origin)
    x1, y1, x2, y2 = values[3:7]
    score = values[-1] if len(fields) > FIELD_COUNT else None
    return Annotation(fields[0], (x1, y1, x2, y2), score=score)
