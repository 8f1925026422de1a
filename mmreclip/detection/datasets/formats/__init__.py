"""Detection datasets in any supported format, which is detected automatically.

`layout` locates a split, `discovery` chooses its label files and their reader (one module per
format), `assembly` applies the box rules, and `accounting` reports the files that were not used.
"""

from pathlib import Path

from mmreclip.detection.datasets.formats.accounting import account_for_files
from mmreclip.detection.datasets.formats.assembly import UNREADABLE_REASON, assemble_labels
from mmreclip.detection.datasets.formats.discovery import (
    LabelFinder,
    list_split_images,
    read_single_file,
)
from mmreclip.detection.datasets.formats.documents import LABEL_SUFFIXES
from mmreclip.detection.datasets.formats.layout import (
    check_no_nested_splits,
    find_layout,
    find_merged_splits,
    find_unlabeled_layout,
)
from mmreclip.detection.datasets.formats.records import (
    LabeledImage,
    Labels,
    ParsedLabels,
    add_skipped,
)
from mmreclip.errors import InputError, format_truncated_list
from mmreclip.utils.directories import find_files
from mmreclip.utils.files import require_path
from mmreclip.utils.images import check_images
from mmreclip.utils.splits import parse_split_name


def read_labels(
    path: str | Path,
    split: str = 'train',
    images: Path | None = None,
    min_score: float | None = None,
) -> Labels:
    """Detect the format of a labeled dataset, and read one split.

    Args:
        path: a label file, a YOLO YAML, a list of images, or the directory of a dataset or split.
        split: 'train', 'val' or 'test', for a dataset that has splits.
        images: the images' directory, if they are not near the labels.
        min_score: the lowest score of a box that counts as a label. Without it, a model's
            predictions are refused.
    """
    path = require_path(path, 'The labeled data').absolute()
    if images:
        images = _require_directory(images)
    layout = find_layout(path, split, images)
    parsed: ParsedLabels | None
    if layout.label_file:
        parsed = read_single_file(layout.label_file, images, split)
    else:
        check_no_nested_splits(layout)
        parsed = LabelFinder(layout, split, images).read_labels()
    if parsed is None:
        candidates = find_files(layout.origin, LABEL_SUFFIXES) if layout.origin.is_dir() else []
        details = (
            f' None are recognized in {format_truncated_list(candidates, 3)}.' if candidates else ''
        )
        raise InputError(
            f'No labels were found in {layout.origin} for the {split} split.{details} Give one '
            "split's directory, a label file of COCO, CVAT, BDD100K or Hugging Face, or a dataset "
            'in the layout of YOLO, Pascal VOC, LabelMe, KITTI or Cityscapes.'
        )
    labels = assemble_labels(parsed, min_score)
    if names := find_merged_splits(
        layout, (file.path for file, _ in labels.images), labels.classes
    ):
        raise InputError(
            f'{layout.origin} mixes directories that are named like splits '
            f'({format_truncated_list(names)}) with other labeled images. Give the path of one '
            'directory, or rename them: `train` and `val` are read as splits.'
        )
    labels.origin, labels.notes = layout.origin / parsed.subset, [*layout.notes, *labels.notes]
    add_skipped(labels.skipped, layout.skipped)
    used_files = [*parsed.files, *(entry.path for entry in parsed.entries)]
    used_files += [Path(name) for names in parsed.skipped.values() for name in names]
    directories = [*layout.directories, *layout.label_directories, *filter(None, [images])]
    if path.is_dir():
        directories.append(path)
    elif layout.listed_images is not None:
        directories = []  # `path` is a list file, so unlisted files are not reported
    layout.split = layout.split or parse_split_name(parsed.subset)[0]
    account_for_files(labels, layout, directories, used_files)
    return labels


def read_unlabeled(path: str | Path, pattern: str | None = None) -> Labels:
    """List the images of a directory or, at a dataset's root, those of its training split.

    Args:
        pattern: a glob pattern that the images' paths must match.
    """
    path = _require_directory(path)
    layout = find_unlabeled_layout(path, 'train')
    if layout.label_file:
        parsed = read_single_file(layout.label_file, None, 'train')
        split_images = sorted({entry.path for entry in parsed.entries})
    else:
        check_no_nested_splits(layout)
        split_images = list_split_images(layout)
    matches = [image for image in split_images if not pattern or image.match(pattern)]
    if not matches:
        expected = f'named like {pattern}' if pattern else 'of its training split'
        raise InputError(f'{path} holds no images {expected}. Check the path.')
    if names := find_merged_splits(layout, matches, classes=()):
        layout.notes.append(
            f'All directories of {layout.origin} are read, including '
            f'{format_truncated_list(names)}. To read one split, give its path.'
        )
    files, unreadable = check_images(matches)
    images = [LabeledImage(file, []) for file in files]
    labels = Labels('images', images, [], notes=layout.notes, origin=layout.origin)
    add_skipped(labels.skipped, {UNREADABLE_REASON: unreadable, **layout.skipped})
    account_for_files(labels, layout, [path], split_images, has_labels=False)
    return labels


def _require_directory(path: str | Path) -> Path:
    directory = require_path(path, 'The image directory').absolute()
    if not directory.is_dir():
        raise InputError(f'{directory} is a file. Give the directory that holds the images.')
    return directory
