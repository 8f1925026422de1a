"""Galleries of images, and choosing a bounded number of images for them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np

from mmreclip.engine.sampler import select_evenly_spaced

MAX_NAME_LENGTH = 60  # characters of a class name


class Overlay(NamedTuple):
    """A box that the browser draws on an image."""

    corners: Sequence[float]  # x1, y1, x2, y2 as fractions of the image's sides
    label: int
    caption: str
    style: str  # a CSS class of `.box`


class Panel(NamedTuple):
    """One copy of an image, with its caption."""

    title: str
    lines: Sequence[str] = ()
    overlays: Sequence[Overlay] = ()


class Tag(NamedTuple):
    """What a card is filtered and sorted by. The highest score that passes the filters counts."""

    label: int
    score: float
    kind: int = 0  # an index of `Gallery.kinds`


class Card(NamedTuple):
    """One image, in one panel or in one panel for each model."""

    path: str
    panels: Sequence[Panel]
    tags: Sequence[Tag] = ()


@dataclass
class Gallery:
    """Cards with a description.

    Attributes:
        order: the title of the order of `cards`. Without it, the gallery has no controls.
        kinds: the titles of a second filter's options.
        score_name: what `Tag.score` holds.
        legend: the meaning of each `Overlay.style`, as (style, text) pairs.
    """

    cards: list[Card]
    note: str
    order: str | None = None
    kinds: Sequence[str] = ()
    score_name: str = 'score'
    legend: Sequence[tuple[str, str]] = ()

    def list_labels(self) -> list[int]:
        """Return the class indices that the filter offers."""
        return sorted({tag.label for card in self.cards for tag in card.tags})


def shorten_name(name: str) -> str:
    return name if len(name) <= MAX_NAME_LENGTH else name[: MAX_NAME_LENGTH - 1] + '…'


def merge_tags(tags: Iterable[Tag]) -> list[Tag]:
    """Keep the highest score for each class and kind."""
    ascending = sorted(tags, key=lambda tag: tag.score)
    return list({(tag.label, tag.kind): tag for tag in ascending}.values())


def select_images(
    image_indices: np.ndarray,
    labels: np.ndarray,
    priorities: np.ndarray,
    max_count: int,
    is_spread: bool = False,
) -> list[int]:
    """Return up to `max_count` distinct images, taking one from each class in turn.

    Classes with more candidates go first, so a rare class appears unless the classes outnumber
    `max_count`.

    Args:
        image_indices, labels, priorities: (N,) each. An image may be a candidate several times.
        is_spread: cover each class's range of priorities, in place of taking the highest.
    """
    order = np.lexsort((-priorities, labels))
    groups = np.split(image_indices[order], np.flatnonzero(np.diff(labels[order])) + 1)
    groups.sort(key=len, reverse=True)
    queues = [_iterate_spread(group) if is_spread else iter(group) for group in groups]
    candidates = (int(each) for turn in zip_longest(*queues) for each in turn if each is not None)
    return list(islice(_iterate_distinct(candidates), max_count))


def select_by_count(image_indices: np.ndarray, labels: np.ndarray, max_count: int) -> list[int]:
    """Apply `select_images` to (N,) boxes, preferring the images with most boxes of a class.

    The result is in descending order of the images' total number of boxes.
    """
    pairs, counts = np.unique(np.stack([image_indices, labels]), axis=1, return_counts=True)
    totals = np.bincount(image_indices)
    return sorted(select_images(pairs[0], pairs[1], counts, max_count), key=lambda i: -totals[i])


def _iterate_spread(items: np.ndarray) -> Iterator[int]:
    """Yield the middle of `items`, then both ends, then the quartiles, and so on."""
    levels = (
        select_evenly_spaced(len(items), 2**level + 1)
        for level in range(len(items).bit_length() + 1)
    )
    indices = chain([len(items) // 2] if len(items) else [], chain.from_iterable(levels))
    return (items[index] for index in _iterate_distinct(indices))


def _iterate_distinct(values: Iterable[int]) -> Iterator[int]:
    seen = set()
    for value in values:
        if value not in seen:
            seen.add(value)
            yield value
