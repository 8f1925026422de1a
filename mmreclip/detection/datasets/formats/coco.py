"""COCO JSON: one file with `images`, `annotations` and `categories`."""

from collections import defaultdict
from pathlib import Path

from mmreclip.detection.datasets.formats.coco_writer import FORMAT_VERSION
from mmreclip.detection.datasets.formats.directories import ImageLocation, locate_images
from mmreclip.detection.datasets.formats.documents import expect_structure
from mmreclip.detection.datasets.formats.records import (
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
from mmreclip.utils.files import read_json
from mmreclip.utils.image_index import ImageIndex

# Pseudo-labels have passed a threshold above this score, and raw predictions reach below it.
MIN_PSEUDO_LABEL_SCORE = 0.25
XYXY_BBOX_MODES = (0, 2, 'xyxy')  # detectron2's XYXY_ABS and XYXY_REL


def read_coco(path: Path, images: ImageLocation = None) -> ParsedLabels:
    """Read a file whose images are in `images`, or else near it. Entries keep the file's order."""
    content = read_json(path)
    with expect_structure(path, 'COCO JSON with images, annotations and categories'):
        return _parse_content(content, path, images)


def _parse_content(content: dict, path: Path, images: ImageLocation) -> ParsedLabels:
    names = {
        _normalize_id(category['id']): parse_name(
            category['name'], f'{path}: category {category["id"]}'
        )
        for category in content['categories']
    }
    records = {_normalize_id(image['id']): image for image in content['images']}
    if len(records) < len(content['images']) or len(names) < len(content['categories']):
        raise InputError(f'{path} uses an image id or a category id twice. Renumber them.')
    annotations = defaultdict(list)
    for number, record in enumerate(content['annotations'], 1):
        origin = f'{path}, annotation number {number}'
        for key, valid_ids in (('image_id', records), ('category_id', names)):
            if _normalize_id(record[key]) not in valid_ids:
                raise InputError(
                    f'{origin}: no entry has the {key} {record[key]!r}. Add or correct it.'
                )
        name = names[_normalize_id(record['category_id'])]
        annotations[_normalize_id(record['image_id'])].append(
            _parse_annotation(record, name, origin)
        )
    info = content.get('info')
    metadata = info.get('mmreclip', {}) if isinstance(info, dict) else {}
    if metadata.get('format_version', FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f'{path} was written by a newer mmreclip. Upgrade to read it.')
    file_names = [image['file_name'] for image in records.values()]
    has_directory = 'images' in metadata and (path.parent / metadata['images']).is_dir()
    directory = path.parent / metadata['images'] if has_directory else None
    if isinstance(images, ImageIndex):
        files = images.locate_names(file_names, path, directory)
    else:
        files = locate_images(file_names, path, images or directory)
    entries = []
    for file, (image_id, image) in zip(files, records.items(), strict=True):
        origin = f'{path}, image {image_id}'
        size = parse_size(image.get('width'), image.get('height'), origin)
        entries.append(Entry(file, annotations[image_id], origin, size))
    is_marked = any(record.get('is_pseudo_label') for record in content['annotations'])
    return ParsedLabels(
        'COCO',
        entries,
        list(names.values()),
        protocol=metadata.get('protocol', {}),
        may_be_xyxy=not metadata,
        is_pseudo_labels=is_marked or _is_pseudo_labels(metadata, entries),
    )


def _normalize_id(value: object) -> str:
    return str(value).removesuffix('.0') if isinstance(value, float) else str(value).strip()


def _parse_annotation(record: dict, name: str, origin: str) -> Annotation:
    attributes = record.get('attributes')
    fields = {**attributes, **record} if isinstance(attributes, dict) else record
    return Annotation(
        name,
        _parse_corners(record, origin),
        any(parse_flag(record.get(key)) for key in ('iscrowd', 'ignore')),
        parse_optional_number([fields.get('score'), fields.get('confidence')], origin),
        parse_optional_number([fields.get('rotation')], origin) or 0,
    )


def _parse_corners(record: dict, origin: str) -> Corners:
    bbox, polygons = record.get('bbox'), record.get('segmentation')
    if not bbox and polygons and isinstance(polygons, list):
        coordinates = parse_numbers((value for polygon in polygons for value in polygon), origin)
        return compute_bounds(coordinates, origin)
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise InputError(f'{origin}: bbox must be [x, y, width, height].')
    x, y, width, height = parse_numbers(bbox, origin)
    if record.get('bbox_mode') in XYXY_BBOX_MODES:
        return x, y, width, height
    return x, y, x + width, y + height


def _is_pseudo_labels(metadata: dict, entries: list[Entry]) -> bool:
    """Return whether scored boxes are exported pseudo-labels, as opposed to raw predictions.

    `info.mmreclip.content` decides. Without that key, all scores must reach
    `MIN_PSEUDO_LABEL_SCORE`, and the file must have `info.mmreclip` or unscored (manual) boxes.
    """
    if 'content' in metadata:
        return metadata['content'] == 'pseudo_labels'
    scores = {annotation.score for entry in entries for annotation in entry.annotations}
    is_thresholded = all(score is None or score >= MIN_PSEUDO_LABEL_SCORE for score in scores)
    return is_thresholded and (bool(metadata) or None in scores)
