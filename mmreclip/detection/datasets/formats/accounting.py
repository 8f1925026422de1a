"""Accounting for the files under a dataset's path that were not read."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from mmreclip.detection.datasets.formats.documents import LABEL_SUFFIXES
from mmreclip.detection.datasets.formats.image_lists import read_list_stems
from mmreclip.detection.datasets.formats.layout import Layout
from mmreclip.detection.datasets.formats.pairing import get_image_stem
from mmreclip.detection.datasets.formats.records import Labels, add_skipped
from mmreclip.errors import InputError
from mmreclip.utils.directories import find_files
from mmreclip.utils.images import scan_images
from mmreclip.utils.splits import parse_split_name

UNUSED_IMAGE_REASON = 'images that are not part of the dataset left out'
UNUSED_LABEL_REASON = 'label files not read'
_NON_LABEL_FILE = re.compile(r'(readme|licen[cs]e|notes)\b.*', re.IGNORECASE)


def account_for_files(
    labels: Labels,
    layout: Layout,
    directories: Iterable[Path],
    used_files: Iterable[Path],
    has_labels: bool = True,
) -> None:
    """Add the unused files under `directories` to `labels.skipped`.

    Files of other splits are only counted, in `labels.notes`.

    Args:
        used_files: the images and label files that were read or are already reported.
        has_labels: whether unused label files are reported too.
    """
    resolve_directory = cache(os.path.realpath)

    def resolve_file(path: str | Path) -> tuple[str, str]:
        directory, name = os.path.split(path)
        return resolve_directory(directory), name

    split_paths = [path for paths in layout.splits.values() for path in paths]
    seen = set(map(resolve_file, [*used_files, layout.origin]))
    seen.update(resolve_file(path) for path in split_paths if path.is_absolute())
    list_paths = [
        path for path in split_paths if path.suffix.lower() == '.txt' and path.is_absolute()
    ]
    other_stems: set[str] = set()
    listed_stems = set().union(
        *(read_list_stems(path) for path in list_paths if path != layout.origin)
    )
    # Where only label files define the splits, an image's path does not determine its split.
    has_label_splits = len(layout.splits) > 1 and bool(
        layout.label_file
        or layout.has_shared_images
        or (layout.description and layout.listed_images)
    )
    other_split_count = 0
    for directory in _drop_nested(directories):

        @cache
        def get_split(parent: str, directory: Path = directory) -> str | None:
            names = Path(parent).relative_to(directory).parts
            return next(filter(None, (parse_split_name(name)[0] for name in names)), None)

        for reason, names in _list_candidates(directory, has_labels).items():
            unused = []
            for name in names:
                if (key := resolve_file(name)) in seen:
                    continue
                seen.add(key)
                split, stem = get_split(os.path.dirname(name)), key[1].rpartition('.')[0]  # noqa: PTH120
                if not split and reason == UNUSED_LABEL_REASON:
                    split = parse_split_name(stem)[0]
                if (
                    (layout.split and split not in (None, layout.split))
                    or (listed_stems and get_image_stem(stem) in listed_stems)
                    or (not split and get_image_stem(stem) in other_stems)
                    or (has_label_splits and not split and reason == UNUSED_IMAGE_REASON)
                ):
                    other_split_count += 1
                    other_stems.add(get_image_stem(stem))
                else:
                    unused.append(name)
            add_skipped(labels.skipped, {reason: unused})
    if other_split_count:
        labels.notes.append(f'{other_split_count} files belong to other splits and are not read.')


def _list_candidates(directory: Path, has_labels: bool) -> dict[str, list[str]]:
    """Return all media and label files in `directory`, by the reason that applies if unused."""
    candidates: dict[str, list[str]] = {}
    with suppress(InputError):  # a label directory has no images
        scan = scan_images(directory)
        candidates = {**scan.skipped, UNUSED_IMAGE_REASON: list(map(str, scan.paths))}
    label_files = find_files(directory, LABEL_SUFFIXES) if has_labels else []
    candidates[UNUSED_LABEL_REASON] = [
        str(path)
        for path in label_files
        if not _NON_LABEL_FILE.fullmatch(path.name) and 'ImageSets' not in path.parts
    ]
    return candidates


def _drop_nested(directories: Iterable[Path]) -> list[Path]:
    outermost: list[Path] = []
    for directory in sorted(directories, key=lambda path: path.parts):
        if not outermost or not directory.is_relative_to(outermost[-1]):
            outermost.append(directory)
    return outermost
