"""CVAT XML, for images or for a video whose frames were exported with it."""

import math
import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

from mmreclip.detection.datasets.formats.directories import ImageLocation, locate_images
from mmreclip.detection.datasets.formats.documents import read_xml
from mmreclip.detection.datasets.formats.records import (
    SHAPE_REASON,
    Annotation,
    Corners,
    Entry,
    ParsedLabels,
    compute_bounds,
    parse_flag,
    parse_name,
    parse_numbers,
    parse_optional_number,
    parse_size,
)
from mmreclip.errors import InputError
from mmreclip.utils.splits import list_splits, select_split


def read_cvat(path: Path, images: ImageLocation = None, split: str = 'train') -> ParsedLabels:
    """Read `annotations.xml`. If its subsets are several splits, read only that of `split`."""
    root = read_xml(path, 'annotations', 'CVAT')
    parsed = ParsedLabels('CVAT', [], skipped={SHAPE_REASON: []})
    subsets = defaultdict(list)
    for element in _list_images(root, path):
        subsets[element.get('subset', '')].append(element)
    if (splits := list_splits(map(Path, subsets))) and len(subsets) > 1:
        selection = select_split(splits, split, path)
        parsed.subset, parsed.notes = str(selection.path), selection.notes
        subsets = defaultdict(list, {parsed.subset: subsets[parsed.subset]})
    for subset, elements in subsets.items():
        names = [element.get('name', '') for element in elements]
        for element, file in zip(elements, locate_images(names, path, images, subset), strict=True):
            origin = f'{path}, image {element.get("name")}'
            annotations = []
            for shape in element:
                if annotation := _parse_shape(shape, origin):
                    annotations.append(annotation)
                elif shape.tag != 'tag':
                    parsed.skipped[SHAPE_REASON].append(f'{origin} ({shape.tag})')
            size = parse_size(element.get('width'), element.get('height'), origin)
            parsed.entries.append(Entry(file, annotations, origin, size))
    declared = [(name.text or '').strip() for name in root.findall('meta//labels/label/name')]
    if declared:
        used_names = [
            annotation.name for entry in parsed.entries for annotation in entry.annotations
        ]
        parsed.classes = list(filter(None, dict.fromkeys(declared + used_names)))
    return parsed


def _list_images(root: Element, path: Path) -> list[Element]:
    """Return the <image> elements, after converting a video's tracks to that form."""
    tracks = root.findall('track')
    if len({track.get('task_id') for track in tracks}) > 1:
        raise InputError(f"{path} holds several videos. Export it as 'CVAT for images'.")
    frames: dict[float, Element] = {}
    for track in tracks:
        for shape in track.findall('*[@frame]'):
            (frame,) = parse_numbers([shape.get('frame')], f'{path}, track {track.get("id")}')
            image = frames.setdefault(frame, Element('image', name=f'frame_{frame:06.0f}.PNG'))
            if not parse_flag(shape.get('outside')):
                shape.set('label', track.get('label', ''))
                image.append(shape)
    return [*root.findall('image'), *frames.values()]


def _parse_shape(shape: Element, origin: str) -> Annotation | None:
    def parse_attributes(*keys: str) -> list[float]:
        return parse_numbers((shape.get(key, f'no {key}') for key in keys), origin)

    rotation = parse_optional_number([shape.get('rotation')], origin) or 0
    corners: Corners
    if shape.tag == 'box':
        corners = compute_bounds(parse_attributes('xtl', 'ytl', 'xbr', 'ybr'), origin)
    elif shape.tag == 'polygon':
        texts = re.split('[,;]', shape.get('points', ''))
        corners = compute_bounds(parse_numbers(texts, origin), origin)
    elif shape.tag == 'mask':
        x, y, width, height = parse_attributes('left', 'top', 'width', 'height')
        corners = (x, y, x + width, y + height)
    elif shape.tag == 'ellipse':
        x, y, x_radius, y_radius = parse_attributes('cx', 'cy', 'rx', 'ry')
        cos, sin = math.cos(math.radians(rotation)), math.sin(math.radians(rotation))
        half_width = math.hypot(x_radius * cos, y_radius * sin)
        half_height = math.hypot(x_radius * sin, y_radius * cos)
        corners, rotation = (x - half_width, y - half_height, x + half_width, y + half_height), 0
    else:
        return None
    fields = {field.get('name'): field.text for field in shape.findall('attribute')}
    scores = [shape.get('score'), fields.get('score'), fields.get('confidence')]
    return Annotation(
        parse_name(shape.get('label'), origin),
        corners,
        any(parse_flag(fields.get(key)) for key in ('iscrowd', 'is_crowd', 'difficult')),
        parse_optional_number(scores, origin),
        rotation,
    )
