"""Pascal VOC: an XML file for each image. Coordinates are taken as written."""

import math
from collections.abc import Mapping
from pathlib import Path
from xml.etree.ElementTree import Element

from mmreclip.detection.datasets.formats.documents import read_xml
from mmreclip.detection.datasets.formats.records import (
    Annotation,
    Entry,
    ParsedLabels,
    parse_flag,
    parse_numbers,
    parse_optional_number,
    parse_size,
)
from mmreclip.errors import InputError


def read_voc(image_by_label_file: Mapping[Path, Path]) -> ParsedLabels:
    """Read each label file. Objects marked `difficult` become crowd boxes."""
    entries = []
    for path, image in image_by_label_file.items():
        root = read_xml(path, 'annotation', 'Pascal VOC')
        annotations = [
            _parse_object(element, f'{path}, object {number}')
            for number, element in enumerate(root.findall('object') + root.findall('*/object'), 1)
        ]
        size = parse_size(root.findtext('size/width'), root.findtext('size/height'), str(path))
        entries.append(Entry(image, annotations, str(path), size))
    return ParsedLabels('VOC', entries)


def _parse_object(element: Element, origin: str) -> Annotation:
    # CVAT stores the rotation and the score among the attributes.
    fields = {
        attribute.findtext('name'): attribute.findtext('value')
        for attribute in element.findall('attributes/attribute')
    }
    fields |= {field.tag: (field.text or '').strip() for field in element}
    is_rotated = 'robndbox' in fields  # roLabelImg: center, size and radians
    keys = ('cx', 'cy', 'w', 'h', 'angle') if is_rotated else ('xmin', 'ymin', 'xmax', 'ymax')
    texts = [element.findtext(f'{"robndbox" if is_rotated else "bndbox"}/{key}') for key in keys]
    if not (name := fields.get('name')) or None in texts:
        raise InputError(f'{origin} needs a <name> and a <bndbox> with four sides.')
    if is_rotated:
        x, y, width, height, radians = parse_numbers(texts, origin)
        x1, y1, x2, y2 = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        rotation = math.degrees(radians)
    else:
        x1, y1, x2, y2 = parse_numbers(texts, origin)
        rotation = parse_optional_number([fields.get('rotation')], origin) or 0
    score = parse_optional_number([fields.get('score'), fields.get('confidence')], origin)
    return Annotation(name, (x1, y1, x2, y2), parse_flag(fields.get('difficult')), score, rotation)
