"""The records that label readers return, and the checked labels that datasets hold."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mmreclip.errors import InputError
from mmreclip.utils.images import ImageFile

Corners = tuple[float, float, float, float]
Skipped = dict[str, list[str]]  # file names or label origins, by the reason

SHAPE_REASON = 'shapes that are no box or outline left out'


class Box(NamedTuple):
    """`corners` is (x1, y1, x2, y2) in pixels, x2 and y2 exclusive. A crowd box is ignored."""

    name: str
    corners: Corners
    crowd: bool = False


class Annotation(NamedTuple):
    """One object as its label file states it."""

    name: str
    corners: Corners
    crowd: bool = False
    score: float | None = None
    rotation: float = 0  # degrees, about the center of `corners`


class Entry(NamedTuple):
    """One image as its label file describes it."""

    path: Path
    annotations: list[Annotation]
    origin: str  # the label file, for messages
    size: tuple[float, float] | None = None  # the width and height that the file states
    normalized: bool = False  # the format defines corners as fractions of the upright image


@dataclass
class ParsedLabels:
    """A reader's result, before any image is opened."""

    format: str
    entries: list[Entry]
    classes: list[str] | None = None  # if the format declares them
    skipped: Skipped = field(default_factory=dict)
    protocol: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)  # the label files that were read
    subset: str = ''  # the selected split, where one file holds several
    is_pseudo_labels: bool = False  # scored boxes that were exported for correction
    may_be_xyxy: bool = False  # read as x, y, width, height, which the format does not guarantee


class LabeledImage(NamedTuple):
    """An image and its boxes, which are clipped to the upright image."""

    file: ImageFile
    boxes: list[Box]


@dataclass
class Labels:
    """Readable images with their boxes, sorted by path."""

    format: str
    images: list[LabeledImage]
    classes: list[str]  # as declared, or else those that occur, sorted
    skipped: Skipped = field(default_factory=dict)
    protocol: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    origin: Path = field(default_factory=Path)  # the directory or file that defines the image set


def parse_numbers(values: Iterable[object], origin: str) -> list[float]:
    """Parse coordinates. They have no thousands separators, so a comma is a decimal mark."""
    numbers = []
    for value in values:
        try:
            number = float(value.replace(',', '.') if isinstance(value, str) else value)  # type: ignore[arg-type]
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number):
            raise InputError(f'{origin}: {value!r} should be a number. Correct or remove it.')
        numbers.append(number)
    return numbers


def parse_optional_number(values: Iterable[object], origin: str) -> float | None:
    """Parse the first of `values` that is neither None nor empty."""
    value = next((value for value in values if value not in (None, '')), None)
    return None if value is None else parse_numbers([value], origin)[0]


def parse_flag(value: object) -> bool:
    """Parse a Boolean that a file stores as a Boolean, a number or text."""
    return str(value).strip().lower() in ('1', '1.0', 'true', 'yes')


def parse_name(value: object, origin: str) -> str:
    """Return a class name without surrounding whitespace, or raise if it is missing."""
    if not isinstance(value, str | int) or not (name := str(value).strip()):
        raise InputError(f'{origin} has no name for its class. Give it one.')
    return name


def parse_size(width: object, height: object, origin: str) -> tuple[float, float]:
    """Parse a stated image size. A missing side is 0, which means unknown."""
    sides = parse_numbers([width or 0, height or 0], origin)
    return sides[0], sides[1]


def compute_bounds(coordinates: Sequence[float], origin: str) -> Corners:
    """Return the box around the points (x1, y1, x2, y2, ...)."""
    if len(coordinates) < 4 or len(coordinates) % 2:
        raise InputError(f'{origin}: an outline needs two or more points, each with x and y.')
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def add_skipped(skipped: Skipped, additions: Skipped) -> None:
    """Extend `skipped` in place by the non-empty lists of `additions`."""
    for reason, names in additions.items():
        if names:
            skipped.setdefault(reason, []).extend(names)
