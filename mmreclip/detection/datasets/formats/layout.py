"""Finding the images and label files that make up one split of a detection dataset."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mmreclip.detection.datasets.formats.description import (
    NAME_LIST_SUFFIXES,
    find_yaml,
    is_yaml,
    read_yaml,
)
from mmreclip.detection.datasets.formats.directories import (
    find_image_root,
    is_image_directory,
    is_label_directory,
    list_files,
    list_label_directories,
    list_subdirectories,
)
from mmreclip.detection.datasets.formats.documents import (
    LABEL_SUFFIXES,
    SINGLE_FILE_FORMATS,
    identify_format,
)
from mmreclip.detection.datasets.formats.image_lists import find_split_lists, read_image_list
from mmreclip.detection.datasets.formats.pairing import get_image_stem
from mmreclip.detection.datasets.formats.records import Skipped, add_skipped
from mmreclip.errors import InputError, format_truncated_list
from mmreclip.utils.class_map import ClassMap
from mmreclip.utils.directories import find_child, find_descendant, find_files
from mmreclip.utils.image_lookup import split_path
from mmreclip.utils.images import IMAGE_SUFFIXES, find_images
from mmreclip.utils.splits import (
    Splits,
    find_split_directories,
    list_splits,
    parse_split_name,
    select_split,
    skip_wrapper_directories,
)

MAX_SINGLE_FILES = 20  # more files than this in one directory are probably one for each image


@dataclass
class Layout:
    """The location of one split. Either `label_file` or `directories` is set."""

    root: Path
    origin: Path  # the directory, list or label file that defines the split
    directories: list[Path] = field(default_factory=list)  # hold the images, and maybe the labels
    label_directories: list[Path] = field(default_factory=list)  # if not near `directories`
    label_file: Path | None = None
    description: Path | None = None  # the YAML that was given or followed
    listed_images: list[Path] | None = None  # of `directories`, if list files define the split
    has_shared_images: bool = False  # `directories` also hold the images of other splits
    split: str | None = None  # of the selection, if the dataset has splits
    splits: Splits = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    skipped: Skipped = field(default_factory=dict)

    def select_split(self, splits: Splits, split: str) -> Path:
        """Select one of `splits`, record that, and return its path."""
        self.origin, self.notes = select_split(splits, split, self.root)
        self.split = next(name for name, paths in splits.items() if self.origin in paths)
        self.splits = splits
        return self.origin

    def add_list(self, path: Path, image_root: Path) -> None:
        """Add the images that a list file names."""
        images, skipped = read_image_list(path, image_root)
        add_skipped(self.skipped, skipped)
        self.listed_images = [*(self.listed_images or []), *images]
        parents = dict.fromkeys(image.parent for image in images)
        is_inside = all(parent.is_relative_to(image_root) for parent in parents)
        self.directories += [image_root] if is_inside else parents


def find_layout(path: Path, split: str, images: Path | None = None) -> Layout:
    """Locate a split of the labeled dataset at `path`, whose images are in `images` if given."""
    if path.is_file():
        if is_yaml(path):
            return _find_yaml_layout(path, split, images) or _find_directory_layout(
                Layout(path.parent, path.parent, description=path), split, images
            )
        if path.suffix.lower() != '.txt':
            return Layout(path.parent, path, label_file=path)
        if path.name.lower().endswith(NAME_LIST_SUFFIXES):
            return find_layout(path.parent, split, images)
        root = next(
            (parent.parent for parent in path.parents[:2] if parent.name.lower() == 'imagesets'),
            None,
        )
        layout = Layout(root or path.parent, path)
        layout.add_list(path, images or layout.root)
        layout.label_directories = [layout.root] if images else []
        return layout
    path = _find_root(path) if images else _find_image_directory(path)
    description = find_yaml(path)
    if description and (yaml_layout := _find_yaml_layout(description, split, images)):
        return yaml_layout
    if not images and is_image_directory(path.name) and not list_files(path, *LABEL_SUFFIXES):
        return _find_directory_layout(Layout(path.parent, path), split, None, path)
    return _find_directory_layout(Layout(path, path), split, images)


def find_unlabeled_layout(path: Path, split: str) -> Layout:
    """Locate a split's images. A label file is chosen only where nothing else defines the split."""
    root = _find_root(path)
    if (description := find_yaml(root)) and (layout := _find_yaml_layout(description, split, None)):
        return layout
    layout = Layout(root, root)
    directory_splits = find_split_directories(root)
    if _select_list(layout, split, root, directory_splits):
        return layout
    if directory_splits:
        layout.directories = [layout.select_split(directory_splits, split)]
    elif len(file_splits := _list_file_splits(root)) > 1:
        layout.label_file = layout.select_split(file_splits, split)
    else:
        layout.directories = [root]
        if label_splits := _find_label_splits(list_label_directories(root)):
            label_files = find_files(layout.select_split(label_splits, split), LABEL_SUFFIXES)
            stems = {get_image_stem(path.stem) for path in label_files}
            images = find_images(find_image_root(root))
            layout.listed_images = [path for path in images if get_image_stem(path.name) in stems]
            layout.has_shared_images = True
    return layout


def list_single_files(directory: Path) -> list[Path]:
    """Return the files in or just below `directory` that each label many images."""
    suffixes = [suffix for suffix in LABEL_SUFFIXES if suffix != '.txt']
    paths = list_files(directory, *suffixes)
    for label_directory in list_label_directories(directory):
        paths += find_files(label_directory, suffixes)
    groups = defaultdict(list)
    for path in paths:
        groups[path.parent, path.suffix.lower()].append(path)
    return [
        path
        for group in groups.values()
        if len(group) <= MAX_SINGLE_FILES
        or identify_format(group[len(group) // 2]) in (None, *SINGLE_FILE_FORMATS)
        for path in group
        if identify_format(path) in SINGLE_FILE_FORMATS
    ]


def prefer_box_files(paths: Iterable[Path]) -> list[Path]:
    """Drop the caption, keypoint and lane files that COCO and BDD100K keep beside their boxes."""
    paths = list(paths)
    return [path for path in paths if path.name.lower().startswith(('instances', 'det_'))] or paths


def _list_file_splits(root: Path) -> Splits:
    paths = list_single_files(root)
    # A damaged train.json beside a valid val.json is still a split.
    for directory, suffix, words in {
        (path.parent, path.suffix.lower(), words)
        for path in paths
        for split, words in [parse_split_name(path.stem)]
        if split
    }:
        siblings = (path for path in list_files(directory, suffix) if not identify_format(path))
        paths += [path for path in siblings if parse_split_name(path.stem)[1] == words]
    splits = list_splits(paths)
    return {split: prefer_box_files(paths) for split, paths in splits.items()}


def _find_label_splits(label_directories: list[Path]) -> Splits:
    return next(filter(None, map(find_split_directories, label_directories)), {})


def _find_root(path: Path) -> Path:
    """Skip an archive's wrapper directories, unless `path` is a split or an image directory."""
    is_inside = is_image_directory(path.name) or parse_split_name(path.name)[0]
    return path if is_inside else skip_wrapper_directories(path)


def _find_image_directory(path: Path) -> Path:
    """Return the dataset directory or image directory for a path that may hold only labels."""
    path = _find_root(path)
    for directory in (path, path.parent):
        if is_label_directory(directory.name) and not find_files(path, IMAGE_SUFFIXES):
            if directory == path:
                return path.parent
            return find_child(find_image_root(directory.parent), path.name) or path
    return path


def _find_directory_layout(
    layout: Layout, split: str, images: Path | None, image_directory: Path | None = None
) -> Layout:
    """Select the split by list files, label files, image directories or label directories.

    Args:
        images: the user's image directory, apart from the labels in `layout.root`.
        image_directory: the part of `layout.root` that was given as the dataset's path.
    """
    root = layout.root
    image_root = images or image_directory or root
    image_splits = find_split_directories(image_root)
    label_roots = [*([root] if images else []), *list_label_directories(root)]
    label_splits = _find_label_splits(label_roots)
    layout.label_directories = [root] if images else []
    if _select_list(layout, split, image_root, image_splits):
        return layout
    file_splits = _list_file_splits(root)
    if len(file_splits) > 1 or (file_splits and not image_splits and not label_splits):
        layout.label_file = layout.select_split(file_splits, split)
    elif label_splits and (images or not image_splits):
        layout.label_directories = [layout.select_split(label_splits, split)]
        layout.directories = image_splits.get(layout.split or '', [image_root])
        layout.has_shared_images = layout.directories == [image_root]
    elif image_splits:
        layout.directories = [layout.select_split(image_splits, split)]
        layout.label_directories = []
    else:
        layout.directories = [image_root]
    return layout


def _select_list(layout: Layout, split: str, image_root: Path, directory_splits: Splits) -> bool:
    """Select by list files if there are any, unless the directories name more splits."""
    splits = find_split_lists(layout.root, image_root)
    if not splits or len(splits) < len(directory_splits):
        return False
    path = layout.select_split(splits, split)
    if find_child(layout.root, 'ImageSets') and directory_splits:
        # KITTI's lists hold bare stems, and both train.txt and val.txt refer to training/.
        fallback = directory_splits.get('train', [image_root])
        image_root = directory_splits.get(layout.split or '', fallback)[0]
    layout.add_list(path, image_root)
    return True


def _find_yaml_layout(path: Path, split: str, images: Path | None) -> Layout | None:
    """Select by the keys of a YOLO YAML, or return None if it names no split."""
    settings = read_yaml(path)
    keys = [key for key, value in settings.items() if value and not parse_split_name(key)[1]]
    if not (splits := list_splits(map(Path, keys))):
        return None
    layout = Layout(path.parent, path, description=path)
    key = str(layout.select_split(splits, split))
    values = settings[key] if isinstance(settings[key], list) else [settings[key]]
    if not all(isinstance(value, str) for value in values):
        raise InputError(f"{path}: '{key}' must be a path or a list of paths.")
    prefix = str(settings.get('path', ''))
    for value in values:
        location = _resolve_yaml_path(path.parent, prefix, value)
        if location and location.is_file():
            layout.add_list(location, images or path.parent)
            layout.label_directories += [path.parent] if images else []
        elif images:
            _add_relocated_images(layout, split_path(f'{prefix}/{value}'), images, location)
        elif location:
            layout.directories.append(location)
        else:
            raise InputError(
                f'{path} names {value}, which is not beside it either. Correct it, or name the '
                "images' directory (--source-images, --val-images, or `images` in a config)."
            )
    layout.origin = location if location and len(values) == 1 else path / key
    if layout.listed_images is not None:  # a split may mix lists and directories
        for value in values:
            if (location := _resolve_yaml_path(path.parent, prefix, value)) and location.is_dir():
                layout.listed_images += find_files(location, IMAGE_SUFFIXES)
    return layout


def _add_relocated_images(
    layout: Layout, parts: list[str], images: Path, location: Path | None
) -> None:
    """Add a YAML's directory whose images are under `images` and whose labels are by the YAML."""
    label_parts = ['labels' if part.lower() == 'images' else part for part in parts]
    label_directory = _find_by_path_suffix(layout.root, label_parts) or location
    if not label_directory:
        raise InputError(f'{layout.root} has no labels for {"/".join(parts)}. Correct the YAML.')
    layout.label_directories.append(label_directory)
    directories = find_split_directories(images).get(layout.split or '') or [
        _find_by_path_suffix(images, parts) or images
    ]
    layout.directories += directories
    layout.has_shared_images |= directories == [images] and len(layout.splits) > 1


def _resolve_yaml_path(directory: Path, prefix: str, value: str) -> Path | None:
    """Find a YAML's path literally, or else by its longest suffix that exists in `directory`."""
    literal_path = directory / prefix / value.strip().replace('\\', '/')
    if literal_path.exists():
        return literal_path
    return _find_by_path_suffix(directory, split_path(f'{prefix}/{value}'))


def _find_by_path_suffix(directory: Path, parts: list[str]) -> Path | None:
    candidates = (find_descendant(directory, parts[start:]) for start in range(len(parts)))
    return next(filter(None, candidates), None)


def check_no_nested_splits(layout: Layout) -> None:
    """Refuse a directory that has no splits, but holds datasets that do."""
    if layout.split or layout.origin.is_file():
        return
    nested = [
        path
        for path in list_subdirectories(layout.origin)
        if find_child(path, 'ImageSets') or len(find_split_directories(path)) > 1
    ]
    if nested:
        raise InputError(
            f'{layout.origin} holds datasets that have their own splits: '
            f'{format_truncated_list(nested)}. Give the path of one.'
        )


def find_merged_splits(layout: Layout, images: Iterable[Path], classes: Sequence[str]) -> list[str]:
    """Return the subdirectories that are named like splits, but were read with their siblings.

    One qualified name (`test_track`) does not count, nor does a name in `classes` (`train`).
    """
    if layout.split or not layout.origin.is_dir():
        return []
    class_map, splits = ClassMap(classes), dict[str, tuple[str | None, str]]()
    for directory in map(Path, set(map(os.path.dirname, images))):
        if directory.is_relative_to(layout.origin):
            parts = directory.relative_to(layout.origin).parts
            names = (part for part in parts if class_map.get_index(part) is None)
            name = next((name for name in names if parse_split_name(name)[0]), '')
            splits[name] = parse_split_name(name)
    has_siblings = len(splits) > 1
    splits.pop('', None)
    has_plain_name = any(not other_words for _, other_words in splits.values())
    has_several_splits = len({split for split, _ in splits.values()}) > 1
    return sorted(splits) if has_siblings and (has_plain_name or has_several_splits) else []
