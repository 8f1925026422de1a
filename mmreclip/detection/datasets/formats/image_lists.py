"""List files that define a split: Darknet's `train.txt`, and those in VOC's `ImageSets`."""

import re
from collections import defaultdict
from pathlib import Path

from mmreclip.detection.datasets.formats.directories import (
    find_image_root,
    list_files,
    list_subdirectories,
)
from mmreclip.detection.datasets.formats.pairing import get_image_stem
from mmreclip.detection.datasets.formats.records import Skipped
from mmreclip.errors import InputError, format_truncated_list
from mmreclip.utils.directories import find_child, find_files, get_suffix, normalize_name
from mmreclip.utils.files import read_text
from mmreclip.utils.image_lookup import locate_files, split_path
from mmreclip.utils.images import IMAGE_SUFFIXES, find_images
from mmreclip.utils.splits import Splits, list_splits, parse_split_name

MISSING_REASON = 'listed images that do not exist left out'
_LIST_DIRECTORY = re.compile(r'(.*(split|list)|set|annotation)s?', re.IGNORECASE)


def find_split_lists(root: Path, image_root: Path) -> Splits:
    """Return the list files in or just below `root`, for the images under `image_root`."""
    if (image_sets := find_child(root, 'ImageSets')) and image_sets.is_dir():
        directory = find_child(image_sets, 'Main', 'Segmentation') or image_sets
        paths = list_files(directory, '.txt')
        # VOC has a list for each class too, among them train_train.txt and train_val.txt.
        plain_paths = (path for path in paths if '_' not in path.stem)
        if splits := list_splits(plain_paths) or list_splits(paths):
            return splits
    directories = [
        path
        for path in list_subdirectories(root)
        if _LIST_DIRECTORY.fullmatch(path.name) and not parse_split_name(path.name)[0]
    ]
    files = (path for directory in (root, *directories) for path in list_files(directory, '.txt'))
    paths = [path for group in list_splits(files).values() for path in group]
    if not paths:
        return {}
    # A file named train0.txt may equally be the labels of train0.jpg.
    stems = {normalize_name(image.stem) for image in find_files(image_root, IMAGE_SUFFIXES)}
    paths = [path for path in paths if normalize_name(path.stem) not in stems]
    # One valid list makes them all splits, so that a damaged one is reported when it is selected.
    has_list = any(not stems.isdisjoint(read_list_stems(path)) for path in paths)
    return list_splits(paths) if has_list else {}


def read_list_names(path: Path) -> list[str]:
    """Return the distinct names in a list file, without blank lines and comments."""
    names = (line.strip().strip('"').strip() for line in read_text(path).splitlines())
    return list(dict.fromkeys(name for name in names if split_path(name) and name[0] != '#'))


def read_list_stems(path: Path) -> set[str]:
    return {get_image_stem(split_path(name)[-1]) for name in read_list_names(path)}


def read_image_list(path: Path, image_root: Path) -> tuple[list[Path], Skipped]:
    """Return the images that a list names by path or by stem, and the stems that have no image."""
    names = read_list_names(path)
    if names and all(get_suffix(name) in IMAGE_SUFFIXES for name in names):
        roots = [path.parent] if path.parent.is_relative_to(image_root) else []
        return locate_files(names, [*roots, image_root], path), {}
    images_by_stem = defaultdict(list)
    for image in find_images(find_image_root(image_root)):
        images_by_stem[normalize_name(image.stem)].append(image)
    images, missing = [], []
    for name in names:
        *directories, file_name = split_path(name)
        matches = images_by_stem[get_image_stem(file_name)]
        if len(matches) > 1 and directories:
            matches = [image for image in matches if image.parent.name == directories[-1]]
        if len(matches) > 1:
            raise InputError(
                f'{name!r} in {path} could be any of {format_truncated_list(matches)}. Give more '
                'of its path.'
            )
        images += matches
        missing += [] if matches else [name]
    if not images:
        raise InputError(
            f'{path} names no image in {image_root}. A list has one image path or stem a line.'
        )
    return images, {MISSING_REASON: missing}
