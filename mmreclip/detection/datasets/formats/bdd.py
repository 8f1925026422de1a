"""BDD100K (Scalabel) JSON: frames whose labels have a `box2d`. Coordinates are taken as written."""

from collections.abc import Mapping
from pathlib import Path

from mmreclip.detection.datasets.formats.directories import ImageLocation, locate_images
from mmreclip.detection.datasets.formats.documents import expect_structure
from mmreclip.detection.datasets.formats.records import (
    Annotation,
    Entry,
    ParsedLabels,
    parse_flag,
    parse_name,
    parse_numbers,
    parse_optional_number,
)
from mmreclip.utils.files import read_json

_DESCRIPTION = 'BDD100K JSON with frames that have a name and labels'


def read_bdd(path: Path, images: ImageLocation = None) -> ParsedLabels:
    """Read a file of many frames, such as `det_val.json`."""
    content, parsed = read_json(path), ParsedLabels('BDD100K', [])
    with expect_structure(path, _DESCRIPTION):
        frames = content['frames'] if isinstance(content, dict) else content
        names = [
            '/'.join(filter(None, [frame.get('videoName'), frame['name']])) for frame in frames
        ]
        for frame, file in zip(frames, locate_images(names, path, images), strict=True):
            _add_frame(parsed, file, frame.get('labels'), f'{path}, frame {frame["name"]}')
    return parsed


def read_bdd_frames(image_by_label_file: Mapping[Path, Path]) -> ParsedLabels:
    """Read the release that has a JSON file for each image."""
    parsed = ParsedLabels('BDD100K', [])
    for path, image in image_by_label_file.items():
        with expect_structure(path, _DESCRIPTION):
            (frame,) = read_json(path)['frames']
            _add_frame(parsed, image, frame['objects'], str(path))
    return parsed


def _add_frame(parsed: ParsedLabels, image: Path, labels: list[dict] | None, origin: str) -> None:
    annotations = []
    for label in labels or []:
        if not (box := label.get('box2d')):
            parsed.notes = ['Labels without a box2d, such as lanes, are not objects.']
            continue
        x1, y1, x2, y2 = parse_numbers((box[key] for key in ('x1', 'y1', 'x2', 'y2')), origin)
        attributes = label.get('attributes') or {}
        annotations.append(
            Annotation(
                parse_name(label['category'], origin),
                (x1, y1, x2, y2),
                any(parse_flag(attributes.get(key)) for key in ('crowd', 'ignored')),
                parse_optional_number([label.get('score')], origin),
            )
        )
    parsed.entries.append(Entry(image, annotations, origin))
