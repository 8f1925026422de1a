"""The directory names by which detection datasets arrange their images and labels."""

import re
from collections.abc import Sequence
from pathlib import Path

from mmreclip.utils.directories import find_child, list_entries
from mmreclip.utils.image_index import ImageIndex
from mmreclip.utils.image_lookup import list_nearby_directories, locate_files
from mmreclip.utils.splits import parse_split_name

ImageLocation = Path | ImageIndex | None

_IMAGE_DIRECTORY = re.compile(r'images?|imgs?|jpegimages|image_2', re.IGNORECASE)
_LABEL_DIRECTORY = re.compile(r'annotations?|anns?|labels?|label_2|xmls?|jsons?', re.IGNORECASE)


def is_image_directory(name: str) -> bool:
    return bool(_IMAGE_DIRECTORY.fullmatch(name))


def is_label_directory(name: str) -> bool:
    return bool(_LABEL_DIRECTORY.fullmatch(name))


def list_subdirectories(directory: Path) -> list[Path]:
    return [directory / entry.name for entry in list_entries(directory) if entry.is_dir()]


def list_files(directory: Path, *suffixes: str) -> list[Path]:
    """Return the files directly in `directory` that have one of the lower-case `suffixes`."""
    matches = (entry for entry in list_entries(directory) if entry.name.lower().endswith(suffixes))
    return [directory / entry.name for entry in matches if entry.is_file()]


def list_label_directories(directory: Path) -> list[Path]:
    return [path for path in list_subdirectories(directory) if is_label_directory(path.name)]


def find_image_root(directory: Path) -> Path:
    """Return the subdirectory with a dataset's images, apart from its masks, or `directory`."""
    subdirectories = list_subdirectories(directory)
    has_labels = any(re.search('annot|label|mask', path.name.lower()) for path in subdirectories)
    image_root = find_child(directory, 'JPEGImages', 'image_2', *(['images'] if has_labels else []))
    return image_root if image_root in subdirectories else directory


def list_dataset_roots(directory: Path) -> list[Path]:
    """Return `directory` and those of its ancestors that may belong to the same dataset."""
    ancestors = [directory, *directory.parents]
    depth = next(
        (index + 1 for index, path in enumerate(ancestors) if is_image_directory(path.name)), 0
    )
    if parse_split_name(ancestors[depth].name)[0]:
        depth += 1
    return ancestors[: depth + 1]


def normalize_directory_name(name: str) -> str:
    """Return the name that an image directory shares with the label directory that mirrors it."""
    split, other_words = parse_split_name(name)
    if split and (not other_words or is_label_directory(other_words)):
        return split + ''.join(re.findall(r'\d+', name))
    return '' if is_image_directory(name) or is_label_directory(name) else name.lower()


def locate_images(
    names: Sequence[str], label_file: Path, images: ImageLocation, subset: str | None = None
) -> list[Path]:
    """Return the image file for each name in a label file.

    Splits often repeat file names, so a directory named for the file's split is searched first.

    Args:
        images: the directory or the files to search. By default, around `label_file`.
        subset: the split or subset of `names`. By default, the file's stem or directory states it.
    """
    if isinstance(images, ImageIndex):
        return images.locate_names(names, label_file)
    roots = [images] if images else list_nearby_directories(label_file)
    if not images and is_label_directory(label_file.parent.parent.name):
        roots.append(label_file.parents[2])  # as in labels/det_20/det_val.json
    split_names = (
        name for name in (label_file.stem, label_file.parent.name) if parse_split_name(name)[0]
    )
    subset = subset or next(split_names, label_file.stem)
    split = parse_split_name(subset)[0]
    parents = [path for root in roots for path in (root, find_child(root, 'images')) if path]
    candidates = [
        path for parent in parents if parent.is_dir() for path in list_subdirectories(parent)
    ]
    split_directories = [
        path for path in candidates if f'_{subset}'.lower().endswith(f'_{path.name}'.lower())
    ]
    if split and not split_directories:
        split_directories = [
            path for path in candidates if parse_split_name(path.name) == (split, '')
        ]
    split_directories = [path for path in split_directories if not is_label_directory(path.name)]
    # Several equally good directories are searched together, so that a tie is reported.
    return locate_files(
        names, [*split_directories, *roots] if len(split_directories) == 1 else roots, label_file
    )
