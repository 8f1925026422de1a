"""LabelMe: a JSON file of `shapes` for each image."""

import math
from collections.abc import Mapping
from pathlib import Path

from mmreclip.detection.datasets.formats.documents import expect_structure
from mmreclip.detection.datasets.formats.records import (
    SHAPE_REASON,
    Annotation,
    Entry,
    ParsedLabels,
    compute_bounds,
    parse_flag,
    parse_name,
    parse_numbers,
    parse_optional_number,
    parse_size,
)
from mmreclip.utils.files import read_json

OPEN_SHAPES = ('point', 'points', 'line', 'linestrip')
IGNORE_LABEL = '__ignore__'


def read_labelme(image_by_label_file: Mapping[Path, Path]) -> ParsedLabels:
    """Read each label file. Shapes in `OPEN_SHAPES` are skipped and reported."""
    parsed = ParsedLabels('LabelMe', [], skipped={SHAPE_REASON: []})
    for path, image in image_by_label_file.items():
        content = read_json(path)
        with expect_structure(path, 'LabelMe JSON with shapes that have a label and points'):
            annotations = _parse_shapes(content['shapes'], path, parsed.skipped[SHAPE_REASON])
            size = parse_size(content.get('imageWidth'), content.get('imageHeight'), str(path))
        parsed.entries.append(Entry(image, annotations, str(path), size))
    return parsed


def _parse_shapes(shapes: list[dict], path: Path, skipped: list[str]) -> list[Annotation]:
    """Return a box for each shape. Polygons of one label and `group_id` are one object."""
    objects: dict[object, Annotation] = {}
    for number, shape in enumerate(shapes, 1):
        origin, shape_type = f'{path}, shape {number}', shape.get('shape_type') or 'polygon'
        if shape_type in OPEN_SHAPES:
            skipped.append(f'{origin} ({shape_type})')
            continue
        name = parse_name(shape['label'], origin)
        values = parse_numbers((value for x, y in shape['points'] for value in (x, y)), origin)
        if shape_type == 'circle':  # the center and a point on the circle
            (x, y), radius = values[:2], math.dist(values[:2], values[2:])
            values = [x - radius, y - radius, x + radius, y + radius]
        is_part = shape_type == 'polygon' and shape.get('group_id') is not None
        key = (name, shape['group_id']) if is_part else number
        if key in objects:
            values += objects[key].corners
        objects[key] = Annotation(
            'DontCare' if name == IGNORE_LABEL else name,
            compute_bounds(values, origin),
            name == IGNORE_LABEL or parse_flag(shape.get('difficult')),
            parse_optional_number([shape.get('score')], origin),
        )
    return list(objects.values())
