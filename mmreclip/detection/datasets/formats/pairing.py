"""Pairing per-image label files with their images."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from mmreclip.detection.datasets.formats.directories import normalize_directory_name
from mmreclip.errors import InputError, format_truncated_list
from mmreclip.utils.directories import get_suffix, normalize_name
from mmreclip.utils.images import IMAGE_SUFFIXES

DirectoryKey = tuple[str, ...]


def get_image_stem(name: str) -> str:
    """Return the comparison key of an image's file name, given with or without its extension."""
    return normalize_name(name.rpartition('.')[0] if get_suffix(name) in IMAGE_SUFFIXES else name)


def pair_label_files(images: Sequence[Path], label_files: Sequence[Path]) -> dict[Path, Path]:
    """Return {label file: image} for the label files that have an image of the same stem.

    Of several such images, the one whose directories mirror the label file's is chosen.

    Raises:
        InputError: if that leaves a tie, or if two label files have the same image.
    """

    @cache
    def get_key(directory: str) -> DirectoryKey:
        return tuple(filter(None, map(normalize_directory_name, Path(directory).parts)))

    def get_directory_key(path: Path) -> DirectoryKey:
        return get_key(os.path.dirname(path))  # noqa: PTH120  `Path.parent` is slow

    images_by_stem: dict[str, dict[DirectoryKey, list[Path]]] = defaultdict(dict)
    for image in images:
        groups = images_by_stem[normalize_name(image.stem)]
        groups.setdefault(get_directory_key(image), []).append(image)
    image_keys = {key for groups in images_by_stem.values() for key in groups}

    @cache
    def rank_keys(key: DirectoryKey, candidates: tuple[DirectoryKey, ...]) -> list[DirectoryKey]:
        if key in image_keys:  # the mirrored directory exists, so no other can match
            candidates = tuple(other for other in candidates if other[: len(key)] == key)
        counts = [len(set(key) & set(other)) for other in candidates]
        max_count = max(counts, default=0)
        return [
            other for other, count in zip(candidates, counts, strict=True) if count == max_count
        ]

    label_by_image: dict[Path, Path] = {}
    for label_file in label_files:
        groups = images_by_stem.get(get_image_stem(label_file.stem), {})
        key = get_directory_key(label_file)
        matches = groups.get(key) or [
            image for other in rank_keys(key, tuple(groups)) for image in groups[other]
        ]
        if len(matches) > 1:
            raise InputError(
                f'{label_file} could belong to any of {format_truncated_list(matches)}. '
                'Rename them.'
            )
        if matches and (other := label_by_image.setdefault(matches[0], label_file)) != label_file:
            raise InputError(f'{other} and {label_file} label the same image. Keep one.')
    return {label_file: image for image, label_file in label_by_image.items()}
