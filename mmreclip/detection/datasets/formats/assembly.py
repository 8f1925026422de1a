"""The box rules that all formats share: scores, normalization, rotation, EXIF and clipping."""

import math
from pathlib import Path

from mmreclip.detection.datasets.formats.records import (
    Annotation,
    Box,
    Corners,
    Entry,
    LabeledImage,
    Labels,
    ParsedLabels,
    add_skipped,
)
from mmreclip.errors import InputError, check_number
from mmreclip.utils.directories import normalize_name
from mmreclip.utils.images import ImageFile, check_images

UNREADABLE_REASON = 'unreadable images left out'
EMPTY_REASON = 'boxes without area left out'
MAX_NORMALIZED = 1.1  # labeling tools let a box extend slightly beyond its image


def assemble_labels(parsed: ParsedLabels, min_score: float | None = None) -> Labels:
    """Check the images, and convert each annotation to a box in its upright image's pixels.

    Args:
        min_score: the lowest score of a box that is kept. Without it, scored boxes are refused.
    """
    if not parsed.entries:
        raise InputError(f'The {parsed.format} labels name no image. Check the path.')
    entries = sorted(parsed.entries, key=lambda entry: entry.path.parts)
    notes = [*parsed.notes, *_check_scores(parsed, min_score)]
    if normalized_count := _mark_normalized(entries):
        notes.append(
            f'The boxes of {normalized_count} images lie between 0 and 1, so they are read as '
            'fractions of the image size.'
        )
    files, unreadable = check_images([entry.path for entry in entries])
    file_by_path = {file.path: file for file in files}
    if parsed.may_be_xyxy:
        _check_not_xyxy(entries, file_by_path)
    images, empty_origins = [], []
    for entry in entries:
        if file := file_by_path.get(entry.path):
            boxes = [
                Box(annotation.name, _convert_corners(annotation, entry, file), annotation.crowd)
                for annotation in entry.annotations
                if min_score is None or annotation.score is None or annotation.score >= min_score
            ]
            valid_boxes = [box for box in boxes if _has_area(box.corners)]
            empty_origins += [entry.origin] * (len(boxes) - len(valid_boxes))
            images.append(LabeledImage(file, valid_boxes))
    classes = parsed.classes
    if classes is None:
        names = dict.fromkeys(each.name for entry in parsed.entries for each in entry.annotations)
        spellings = {normalize_name(name): name for name in reversed(names)}
        classes = [spellings[key] for key in sorted(spellings)]
    labels = Labels(parsed.format, images, classes, protocol=parsed.protocol, notes=notes)
    add_skipped(labels.skipped, {UNREADABLE_REASON: unreadable, EMPTY_REASON: empty_origins})
    add_skipped(labels.skipped, parsed.skipped)
    return labels


def _check_scores(parsed: ParsedLabels, min_score: float | None) -> list[str]:
    """Refuse a model's predictions unless `min_score` is set. A score of 1 marks ground truth."""
    if min_score is not None:
        check_number(min_score, 'min_score')
    scores = [
        (annotation.score, entry.origin)
        for entry in parsed.entries
        for annotation in entry.annotations
        if annotation.score is not None and annotation.score != 1
    ]
    if not scores:
        return []
    if min_score is not None:
        dropped_count = sum(score < min_score for score, _ in scores)
        return [f'{dropped_count} of {len(scores)} scored boxes are below min_score={min_score}.']
    if parsed.is_pseudo_labels:
        return [f'{len(scores)} scored boxes are exported pseudo-labels, and count as true labels.']
    score, origin = min(scores)
    raise InputError(
        f"{len(scores)} boxes have a score, as low as {score:g} in {origin}, so they are a model's "
        'predictions. To use those that score at least X as labels, give --min-score X '
        '(`min_score` in a config); 0 keeps all.'
    )


def _mark_normalized(entries: list[Entry]) -> int:
    """Set `normalized` in place where a pixel format holds fractions, and count those entries."""
    maxima = {
        index: max(max(annotation.corners) for annotation in entry.annotations)
        for index, entry in enumerate(entries)
        if entry.annotations and not entry.normalized
    }
    global_maximum = max(maxima.values(), default=0)
    if MAX_NORMALIZED < global_maximum < 2:
        raise InputError(
            f'{entries[max(maxima, key=maxima.__getitem__)].origin}: the boxes are too small to be '
            'pixels, and as fractions of the image they extend beyond it. If x and y are centers, '
            'convert them to the top left corner.'
        )
    count = 0
    for index, maximum in maxima.items():
        values = (value for each in entries[index].annotations for value in each.corners)
        # Among boxes in pixels, (0, 0, 1, 1) is a placeholder for an image without objects.
        if 0 < maximum <= MAX_NORMALIZED and (
            global_maximum < 2 or any(value % 1 for value in values)
        ):
            entries[index] = entries[index]._replace(normalized=True)
            count += 1
    return count


def _check_not_xyxy(entries: list[Entry], file_by_path: dict[Path, ImageFile]) -> None:
    """Refuse boxes that overflow their images as (x, y, width, height), and all fit as corners."""
    overflow_origin = None
    for entry in entries:
        if file := file_by_path.get(entry.path):
            limits = (1, 1) if entry.normalized else (file.width, file.height)
            for x1, y1, x2, y2 in (annotation.corners for annotation in entry.annotations):
                if not (x1 < x2 - x1 <= limits[0] and y1 < y2 - y1 <= limits[1]):
                    return
                if max(x2 / limits[0], y2 / limits[1]) > MAX_NORMALIZED:
                    overflow_origin = entry.origin
    if overflow_origin:
        raise InputError(
            f'{overflow_origin}: the boxes look like [x1, y1, x2, y2]. Convert them to '
            '[x, y, width, height]. In Hugging Face metadata, adding their `area` is sufficient.'
        )


def _has_area(corners: Corners) -> bool:
    return corners[2] > corners[0] and corners[3] > corners[1]


def _convert_corners(annotation: Annotation, entry: Entry, file: ImageFile) -> Corners:
    x1, y1, x2, y2 = annotation.corners
    x1, y1, x2, y2 = min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)
    width, height = file.width, file.height
    if entry.normalized:
        x1, y1, x2, y2 = x1 * width, y1 * height, x2 * width, y2 * height
    if annotation.rotation:
        x1, y1, x2, y2 = _rotate_corners((x1, y1, x2, y2), annotation.rotation)
    if not entry.normalized and entry.size and all(entry.size) and entry.size != (width, height):
        if file.orientation <= 4 or entry.size != (height, width):
            raise InputError(
                f'{entry.origin} was drawn on {entry.size[0]:g} x {entry.size[1]:g} pixels, but '
                f'{file.path} has {width} x {height}. Use the original, or rescale the labels.'
            )
        # The labeling tool ignored the EXIF orientation, so apply it to the box.
        x1, y1, x2, y2 = y1, x1, y2, x2
        if file.orientation in (6, 7):
            x1, x2 = width - x2, width - x1
        if file.orientation in (7, 8):
            y1, y2 = height - y2, height - y1
    return max(x1, 0.0), max(y1, 0.0), min(x2, float(width)), min(y2, float(height))


def _rotate_corners(corners: Corners, degrees: float) -> Corners:
    """Return the axis-aligned box around a box that is rotated about its center."""
    x1, y1, x2, y2 = corners
    cos, sin = (round(abs(ratio(math.radians(degrees))), 12) for ratio in (math.cos, math.sin))
    half_width = ((x2 - x1) * cos + (y2 - y1) * sin) / 2
    half_height = ((x2 - x1) * sin + (y2 - y1) * cos) / 2
    x, y = (x1 + x2) / 2, (y1 + y2) / 2
    return x - half_width, y - half_height, x + half_width, y + half_height
