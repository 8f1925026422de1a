"""Choosing the label files and the reader for a split's images."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mmreclip.detection.datasets.formats.bdd import read_bdd, read_bdd_frames
from mmreclip.detection.datasets.formats.cityscapes import read_cityscapes, read_masks
from mmreclip.detection.datasets.formats.coco import read_coco
from mmreclip.detection.datasets.formats.cvat import read_cvat
from mmreclip.detection.datasets.formats.description import (
    NAME_LIST_SUFFIXES,
    check_same_names,
    find_description,
    is_yaml,
)
from mmreclip.detection.datasets.formats.directories import (
    ImageLocation,
    find_image_root,
    is_label_directory,
    list_dataset_roots,
    list_files,
    list_label_directories,
    list_subdirectories,
    normalize_directory_name,
)
from mmreclip.detection.datasets.formats.documents import identify_format
from mmreclip.detection.datasets.formats.hugging_face import read_hugging_face
from mmreclip.detection.datasets.formats.image_lists import MISSING_REASON
from mmreclip.detection.datasets.formats.kitti import read_kitti
from mmreclip.detection.datasets.formats.labelme import read_labelme
from mmreclip.detection.datasets.formats.layout import Layout, list_single_files, prefer_box_files
from mmreclip.detection.datasets.formats.pairing import get_image_stem, pair_label_files
from mmreclip.detection.datasets.formats.records import Entry, ParsedLabels, add_skipped
from mmreclip.detection.datasets.formats.voc import read_voc
from mmreclip.detection.datasets.formats.yolo import read_yolo
from mmreclip.errors import InputError, format_truncated_list
from mmreclip.utils.directories import find_child, find_files, normalize_name
from mmreclip.utils.images import IMAGE_SUFFIXES, find_images
from mmreclip.utils.splits import parse_split_name

SAMPLE_COUNT = 200  # of per-image files, that are inspected to identify the format
FORMATS_BY_SUFFIX = {
    '.txt': ('YOLO', 'KITTI'),
    '.xml': ('VOC',),
    '.json': ('LabelMe', 'BDD100K frame'),
}
READERS = {
    'KITTI': read_kitti,
    'VOC': read_voc,
    'LabelMe': read_labelme,
    'BDD100K frame': read_bdd_frames,
}


class SearchScope(NamedTuple):
    """Directories with label files, and the directories of all images that those may label."""

    label_directories: list[Path]
    image_directories: list[Path]


def read_single_file(path: Path, images: ImageLocation, split: str) -> ParsedLabels:
    """Read a file that labels many images."""
    format_name, suffix = identify_format(path), path.suffix.lower()
    if format_name in ('VOC', *FORMATS_BY_SUFFIX['.json']):
        raise InputError(f'{path} has the {format_name} labels of one image. Give its directory.')
    if format_name == 'BDD100K':
        parsed = read_bdd(path, images)
    elif suffix == '.xml':
        parsed = read_cvat(path, images, split)
    elif suffix in ('.jsonl', '.csv'):
        parsed = read_hugging_face(path, images)
    elif suffix == '.json':
        parsed = read_coco(path, images)
    else:
        raise InputError(
            f'{path} is not a label file: expected .json, .jsonl, .csv, .xml, .yaml or a .txt list.'
        )
    parsed.files.append(path)
    return parsed


def list_split_images(layout: Layout) -> list[Path]:
    """Return the images of `layout.directories` that belong to the split."""
    if layout.listed_images is not None:
        return list(dict.fromkeys(layout.listed_images))
    roots = map(find_image_root, layout.directories)
    return list(dict.fromkeys(image for root in roots for image in find_images(root)))


class LabelFinder:
    """Searches for a split's labels, first beside its images and then in the whole dataset.

    Args:
        images: the user's image directory, if it is separate from the labels.
    """

    def __init__(self, layout: Layout, split: str, images: Path | None) -> None:
        self.layout, self.split, self.images = layout, split, images
        self.image_roots = [find_image_root(directory) for directory in layout.directories]
        self.split_images = list_split_images(layout)

    def read_labels(self) -> ParsedLabels | None:
        """Return the first labels that are found, or None."""
        return next(filter(None, self._iterate_attempts()), None)

    def _iterate_attempts(self) -> Iterator[ParsedLabels | None]:
        layout = self.layout
        yield self._read_cityscapes()
        scopes = [
            SearchScope(directories, self.image_roots)
            for directories in (layout.label_directories, self._list_mirrors(), layout.directories)
            if directories
        ]
        if layout.description or find_description([layout.root]):
            yield from (self._read_per_image_files(scope, '.txt') for scope in scopes)
        yield from (self._read_per_image_files(scope, '.xml') for scope in scopes)
        split_directories = layout.label_directories or [*layout.directories, *self.image_roots]
        yield self._read_single_file(split_directories, is_shared=layout.listed_images is not None)
        for suffix in ('.json', '.txt'):
            yield from (self._read_per_image_files(scope, suffix) for scope in scopes)
        roots = [layout.root, *([] if self.images else list_dataset_roots(layout.directories[0]))]
        yield self._read_single_file(roots, is_shared=True)
        for root in dict.fromkeys(roots):
            directories = list_label_directories(root)
            if root == layout.root and not directories:
                split_paths = {path for paths in layout.splits.values() for path in paths}
                subdirectories = set(list_subdirectories(root))
                has_splits = subdirectories & split_paths
                directories = sorted(subdirectories - split_paths) if has_splits else [root]
            if directories and layout.directories != [root]:
                scope = SearchScope(directories, [self.images or find_image_root(root)])
                for suffix in FORMATS_BY_SUFFIX:
                    yield self._read_per_image_files(scope, suffix, is_shared=True)
        # No format was identified. Run the most likely reader, so that its error names the cause.
        for suffix in ('.xml', '.txt'):
            yield from (self._read_per_image_files(each, suffix, is_forced=True) for each in scopes)
        directories = [*split_directories, *list_label_directories(layout.root)]
        if len(paths := {path for each in directories for path in list_files(each, '.json')}) == 1:
            yield read_single_file(paths.pop(), self.images, self.split)

    def _list_mirrors(self) -> list[Path]:
        """Return the label directories that mirror the image directories, as labels/val does."""
        mirrors: list[Path] = []
        for image_root in self.image_roots:
            for root in list_dataset_roots(image_root):
                matches = list_label_directories(root)
                for name in map(normalize_directory_name, image_root.relative_to(root).parts):
                    if name:
                        subdirectories = (
                            each for path in matches for each in list_subdirectories(path)
                        )
                        matches = [
                            each
                            for each in subdirectories
                            if normalize_directory_name(each.name) == name
                        ]
                mirrors += matches
            if split := parse_split_name(image_root.name)[0]:  # val_labels beside val_images
                for sibling in list_subdirectories(image_root.parent):
                    sibling_split, other_words = parse_split_name(sibling.name)
                    if sibling_split == split and is_label_directory(other_words):
                        mirrors.append(sibling)
        return list(dict.fromkeys(mirrors))

    def _find_description(self, scope: SearchScope) -> Path | None:
        directory = self.layout.directories[0]
        nearby = [self.layout.root, directory, *scope.label_directories]
        parents = [path.parent for path in scope.label_directories if path != self.layout.root]
        ancestors = [*parents, *list_dataset_roots(directory), *directory.parents[:2]]
        return self.layout.description or find_description(dict.fromkeys([*nearby, *ancestors]))

    def _read_cityscapes(self) -> ParsedLabels | None:
        directory = self.layout.directories[0]
        roots = [self.layout.root]
        if directory.parent.name.startswith('leftImg8bit'):
            roots.append(directory.parents[1])
        if not (
            mask_root := next(filter(None, (find_child(root, 'gtFine') for root in roots)), None)
        ):
            return None
        name = directory.name if parse_split_name(directory.name)[0] else self.split
        return read_cityscapes(self.split_images, read_masks(mask_root / name))

    def _read_single_file(self, directories: list[Path], is_shared: bool) -> ParsedLabels | None:
        """Read the one file in `directories`. With `is_shared`, it may cover other splits too."""
        paths = [path for each in dict.fromkeys(directories) for path in list_single_files(each)]
        split = self.layout.split or parse_split_name(self.layout.origin.stem)[0]
        for candidate_split in (split, None):
            if matches := [
                path for path in paths if parse_split_name(path.stem)[0] == candidate_split
            ]:
                break
        else:
            matches = [] if is_shared else paths
        if not (matches := prefer_box_files(dict.fromkeys(matches))):
            return None
        if len(matches) > 1:
            raise InputError(
                f'{self.layout.origin} has several label files: {format_truncated_list(matches)}. '
                'Name the one to use.'
            )
        parsed = read_single_file(matches[0], self.images, self.split)
        if is_shared:
            # Links are resolved only if the paths differ, since that takes a system call per part.
            if not set(self.split_images).issuperset(entry.path for entry in parsed.entries):
                selected = set(map(os.path.realpath, self.split_images))
                parsed.entries = [
                    entry for entry in parsed.entries if os.path.realpath(entry.path) in selected
                ]
        elif not self.layout.split:
            self.layout.origin = matches[0]
        return parsed if parsed.entries or not is_shared else None

    def _read_per_image_files(
        self, scope: SearchScope, suffix: str, is_shared: bool = False, is_forced: bool = False
    ) -> ParsedLabels | None:
        """Read the files with `suffix`, if they are labels.

        Args:
            is_shared: the scope also holds the label files of other splits.
            is_forced: treat files with an image's stem as labels, regardless of their content.
        """
        paths = [path for each in scope.label_directories for path in find_files(each, [suffix])]
        name_lists = [path for path in paths if path.name.lower().endswith(NAME_LIST_SUFFIXES)]
        if not (paths := [path for path in dict.fromkeys(paths) if path not in name_lists]):
            return None
        formats = FORMATS_BY_SUFFIX[suffix]
        sampled = map(identify_format, _sample_evenly(paths))
        format_name = next((name for name in sampled if name in formats), None)
        if not format_name and not is_forced:
            return None
        images = self.split_images
        is_shared = is_shared or self.layout.listed_images is not None
        if is_shared:
            other_images = (
                image
                for each in scope.image_directories
                for image in find_files(each, IMAGE_SUFFIXES)
            )
            images = list(dict.fromkeys([*images, *other_images]))
        pairs = pair_label_files(images, paths)
        orphans = [path for path in paths if path not in pairs and identify_format(path) in formats]
        if is_shared:
            missing = set(map(get_image_stem, self.layout.skipped.get(MISSING_REASON, [])))
            orphans = [path for path in orphans if normalize_name(path.stem) in missing]
            selected = set(self.split_images)
            pairs = {path: image for path, image in pairs.items() if image in selected}
        if orphans:
            raise InputError(
                f'{len(orphans)} label files have no image of their name in '
                f'{format_truncated_list(self.image_roots)}: {format_truncated_list(orphans)}. '
                'Add the images, name their directory (--source-images, --val-images, or `images` '
                'in a config), or remove these files.'
            )
        if not pairs:
            return None
        if (format_name := format_name or formats[0]) == 'YOLO':
            parsed = self._read_yolo(pairs, scope, name_lists)
        else:
            parsed = READERS[format_name](pairs)
        parsed.files += pairs
        self._add_unlabeled_images(parsed, set(pairs.values()))
        return parsed

    def _read_yolo(
        self, pairs: dict[Path, Path], scope: SearchScope, name_lists: list[Path]
    ) -> ParsedLabels:
        description = self._find_description(scope) or next(iter(name_lists), None)
        if not description:
            raise InputError(
                f'The YOLO labels, such as {next(iter(pairs))}, have no class names. Put a '
                f'classes.txt with one name a line, or a YAML with `names`, in {self.layout.root}.'
            )
        if not is_yaml(description):
            check_same_names(list(dict.fromkeys([description, *name_lists])))
        parsed = read_yolo(pairs, description)
        parsed.files += [description, *name_lists]
        return parsed

    def _add_unlabeled_images(self, parsed: ParsedLabels, labeled: set[Path]) -> None:
        """Apply each format's convention for an image that has no label file."""
        images = [image for image in self.split_images if image not in labeled]
        if not images or self.layout.has_shared_images:
            return
        if parsed.format == 'KITTI':
            raise InputError(
                f'{len(images)} images have no file in label_2: {format_truncated_list(images)}. '
                'Add the labels.'
            )
        reason = 'images without a label file left out'
        if parsed.format == 'YOLO':
            reason = 'images without a label file, taken as background'
            parsed.entries += [Entry(image, [], str(image)) for image in images]
        add_skipped(parsed.skipped, {reason: list(map(str, images))})


def _sample_evenly(paths: Sequence[Path]) -> Sequence[Path]:
    return paths[:: max(1, len(paths) // SAMPLE_COUNT)]
