"""Selecting a dataset's split, by the same rules for every format and both tasks.

`list_splits` groups directories, list files, label files or YAML keys by the split that their
names state, and `select_split` selects one group or raises. `select_split_directory` and
`select_split_file` combine the two for the common cases. `check_split_overlap` verifies the result.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mmreclip.errors import InputError, check_choice, format_truncated_list
from mmreclip.utils.directories import MAX_DEPTH, find_child, list_entries
from mmreclip.utils.images import IMAGE_SUFFIXES, contains_images

SPLIT_BY_WORD = {
    **dict.fromkeys(('train', 'training'), 'train'),
    'trainval': 'trainval',
    **dict.fromkeys(('val', 'valid', 'validation', 'validate', 'dev', 'eval', 'evaluation'), 'val'),
    **dict.fromkeys(('test', 'testing'), 'test'),
}
# Words that may accompany a split's name without making it a class name, as in `train_set`.
_GENERIC_WORD = re.compile(r'(data)?(sets?)?|splits?|images?|imgs?|lists?|files?|obj')
# Directories that are siblings of splits and are never classes.
_AUXILIARY_DIRECTORY = re.compile(r'annot|label|mask|meta|^images?$|^extra$', re.IGNORECASE)
_DOCUMENT_FILE = re.compile(r'(readme|licen[cs]e)\b.*|.*\.(md|pdf|zip|tar|gz)', re.IGNORECASE)
_IMAGE_ROOTS = ('images', 'leftImg8bit', 'JPEGImages', 'imgs', 'img', 'data')

Splits = dict[str, list[Path]]


class SplitSelection(NamedTuple):
    """A selected directory or file, and sentences about the choice for `describe()['notes']`."""

    path: Path
    notes: list[str]


class ImageSet(NamedTuple):
    """The image files of one dataset, and the selected directory or file that lists them."""

    origin: Path
    paths: Sequence[str | Path]


def parse_split_name(name: str) -> tuple[str | None, str]:
    """Return the split that a name without a file extension states, and its other words.

    The split is 'train', 'trainval', 'val', 'test' or None. Digits and generic words are dropped:
    'instances_val2017' gives ('val', 'instances'), and 'Training Set' gives ('train', '').
    """
    text = re.sub(r'(?<=[a-z])(?=[A-Z])', ' ', name).lower()
    text = re.sub(r'train[\W_]val(?![a-z])', 'trainval', text)
    text = re.sub(r'(?<![a-z])test[\W_]dev(?![a-z])', 'test', text)
    words = [re.sub(r'(?<=.)(set|data)$', '', word) for word in re.findall(r'[^\W\d_]+', text)]
    splits = {SPLIT_BY_WORD[word] for word in words if word in SPLIT_BY_WORD}
    other_words = [w for w in words if w not in SPLIT_BY_WORD and not _GENERIC_WORD.fullmatch(w)]
    return splits.pop() if len(splits) == 1 else None, ' '.join(other_words)


def list_splits(paths: Iterable[Path]) -> Splits:
    """Group paths by the split that their stems state. Other paths are omitted.

    Where a split has a plain name (`train.txt`), its qualified names (`car_train.txt`) are dropped.
    """
    plain: Splits = defaultdict(list)
    qualified: Splits = defaultdict(list)
    for path in paths:
        split, other_words = parse_split_name(path.stem)
        if split:
            (qualified if other_words else plain)[split].append(path)
    return {**qualified, **plain}


def select_split(splits: Mapping[str, Sequence[Path]], split: str, root: Path) -> SplitSelection:
    """Select one of a dataset's splits.

    'train' falls back to `trainval`, or to a dataset's only split. 'val' falls back to `test`, and
    never to training data.

    Args:
        splits: the non-empty result of `list_splits` or `list_split_directories`.
        split: 'train', 'val' or 'test'.
        root: the dataset, for messages.

    Raises:
        InputError: if the split is missing, or if several paths state it.
    """
    check_choice(split, ('train', 'val', 'test'), 'split')
    preferences = {'train': ['train', 'trainval'], 'val': ['val', 'test'], 'test': ['test']}[split]
    if split == 'train' and len(splits) == 1:
        preferences += list(splits)
    if split == 'val' and 'trainval' in splits and 'train' not in splits:
        preferences.reverse()  # the training split then contains `val`
    selected = next((name for name in preferences if name in splits), None)
    if selected is None:
        description = {'train': 'training', 'val': 'validation', 'test': 'test'}[split]
        names = [path.name for paths in splits.values() for path in paths]
        raise InputError(
            f'{root} has no {description} split, only {format_truncated_list(names)}. Add one, '
            'or give the path of the directory or file to use.'
        )
    path, *alternatives = splits[selected]
    if alternatives:
        raise InputError(
            f'{root} has several {selected} splits: {format_truncated_list(splits[selected])}. '
            'Give the path of the one to use.'
        )
    notes = []
    if selected != split:
        notes.append(f'{root} has no separate {split} split, so its {selected} split is used.')
    if unused := [other.name for name in splits if name != selected for other in splits[name]]:
        notes.append(
            f'Of {root}, {path.name} is read. Other splits are not: '
            f'{format_truncated_list(unused)}.'
        )
    return SplitSelection(path, notes)


def list_split_directories(directory: Path) -> Splits:
    """Return the subdirectories that are splits, in the form of `list_splits`.

    A class may be named `train` or `test_tube`. So subdirectories are splits only if two of them
    differ in nothing but the split (`seg_train`, `seg_test`), or if one has a plain split name and
    no other subdirectory could be a class. One such sibling is tolerated if the split's images are
    in subdirectories (`train/mug`, `holdout/mug`). With such nesting, any names that state
    different splits qualify if there are no others (`day_train/mug`, `night_val/mug`).
    """
    subdirectories = [directory / entry.name for entry in list_entries(directory) if entry.is_dir()]
    groups: dict[str, Splits] = defaultdict(lambda: defaultdict(list))
    for path in subdirectories:
        split, other_words = parse_split_name(path.name)
        if split:
            groups[other_words][split].append(path)
    plain = groups.pop('', {})
    if len(plain) > 1:
        return dict(plain)
    if plain:
        (paths,) = plain.values()
        class_count = sum(_could_be_class(path) for path in subdirectories if path not in paths)
        has_year = re.search(r'\d{4}', paths[0].name)
        if has_year or not class_count or (class_count == 1 and _has_only_nested_images(paths[0])):
            return dict(plain)
    splits: Splits = defaultdict(list)
    for other_words, group in groups.items():
        if len(group) > 1 and not _AUXILIARY_DIRECTORY.search(other_words):
            for split, paths in group.items():
                splits[split] += paths
    if not splits and groups:
        candidates = list(filter(_could_be_class, subdirectories))
        are_named = all(parse_split_name(path.name)[0] for path in candidates)
        if are_named and all(map(_has_only_nested_images, candidates)):
            named_splits = list_splits(candidates)
            return named_splits if len(named_splits) > 1 else {}
    return dict(splits)


def skip_wrapper_directories(directory: Path) -> Path:
    """Descend while a directory holds nothing but one subdirectory that is not a split."""
    for _ in range(MAX_DEPTH):
        contents = [e for e in list_entries(directory) if not _DOCUMENT_FILE.fullmatch(e.name)]
        if len(contents) != 1 or not contents[0].is_dir() or parse_split_name(contents[0].name)[0]:
            break
        directory /= contents[0].name
    return directory


def find_split_directories(directory: Path) -> Splits:
    """Apply `list_split_directories` to `directory`, or else to its image root (`images/`)."""
    directory = skip_wrapper_directories(directory)
    if splits := list_split_directories(directory):
        return splits
    image_root = find_child(directory, *_IMAGE_ROOTS)
    if image_root and image_root.is_dir():
        return list_split_directories(skip_wrapper_directories(image_root))
    return {}


def select_split_directory(directory: Path, split: str) -> SplitSelection:
    """Return the split's directory, or `directory` itself if it has no splits.

    Raises `InputError` as `select_split` does.
    """
    splits = find_split_directories(directory) if directory.is_dir() else {}
    return select_split(splits, split, directory) if splits else SplitSelection(directory, [])


def select_split_file(files: Iterable[Path], split: str, root: Path) -> SplitSelection | None:
    """Return the split's list or label file, or None if no name in `files` states a split.

    Raises `InputError` as `select_split` does.
    """
    splits = list_splits(files)
    return select_split(splits, split, root) if splits else None


def check_split_overlap(
    source: ImageSet | None, validation: ImageSet, target: ImageSet | None = None
) -> list[str]:
    """Refuse validation images that are also source images, and return notes on allowed overlaps.

    Files are compared by their real paths. Source and validation may be the same images only if
    both have the same `origin`: the user then named one set for both.

    Raises:
        InputError: if source and validation share an image file in any other way.
    """
    notes = []
    validation_paths = _resolve_paths(validation)
    source_paths = _resolve_paths(source)
    if source and (shared := source_paths & validation_paths):
        is_subset = shared in (source_paths, validation_paths)  # filters may differ by role
        if source.origin.resolve() != validation.origin.resolve() or not is_subset:
            raise InputError(
                f'{len(shared)} of the {len(validation_paths)} validation images in '
                f'{validation.origin} are also source images in {source.origin}: '
                f'{format_truncated_list(sorted(shared), 3)}. Remove them from one of the two.'
            )
        notes.append(
            f'{validation.origin} is both the source and the validation set, so the scores '
            'measure the fit to the training data.'
        )
    if shared := _resolve_paths(target) & validation_paths:
        notes.append(
            f'{len(shared)} of the {len(validation_paths)} validation images are also unlabeled '
            'target images, so the evaluation is transductive.'
        )
    return notes


def _resolve_paths(images: ImageSet | None) -> set[str]:
    return {os.path.realpath(path) for path in images.paths} if images else set()


def _has_only_nested_images(directory: Path) -> bool:
    names = (entry.name.lower() for entry in list_entries(directory))
    return not any(name.endswith(IMAGE_SUFFIXES) for name in names) and contains_images(directory)


def _could_be_class(directory: Path) -> bool:
    return not _AUXILIARY_DIRECTORY.search(directory.name) and any(
        name.lower().endswith(tuple(IMAGE_SUFFIXES))
        for _, _, names in os.walk(directory)
        for name in names
    )
