"""Converting the detection benchmarks' downloads to the COCO files that the configs read."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from mmreclip.detection.datasets.formats import read_labels
from mmreclip.detection.datasets.formats.assembly import UNREADABLE_REASON, assemble_labels
from mmreclip.detection.datasets.formats.cityscapes import read_cityscapes, read_masks
from mmreclip.detection.datasets.formats.coco_writer import write_coco
from mmreclip.detection.datasets.formats.records import Labels
from mmreclip.errors import InputError, format_truncated_list
from mmreclip.utils.files import require_path
from mmreclip.utils.images import find_images

FOG_LEVELS = {'0.02': ('0.02',), 'all': ('0.005', '0.01', '0.02')}
SCENE_COUNTS = {'train': 2975, 'val': 500}
KITTI_IMAGE_COUNT = 7481


def prepare_benchmarks(root: Path, fog: str | None = None) -> Iterator[str]:
    """Write `root/annotations/*.json` for the benchmarks under `root`, and yield a summary of each.

    Args:
        root: holds `cityscapes/{gtFine,leftImg8bit,leftImg8bit_foggy}` and `kitti/training`.
        fog: a key of `FOG_LEVELS`, whose images must exist. By default '0.02', if
            `leftImg8bit_foggy` exists.
    """
    cityscapes, kitti = require_path(root, 'The data root') / 'cityscapes', root / 'kitti'
    if not cityscapes.is_dir() and not kitti.is_dir():
        raise InputError(
            f"{root} has neither a 'cityscapes' nor a 'kitti' directory. Unpack them there."
        )
    foggy = cityscapes / 'leftImg8bit_foggy'
    if fog:
        require_path(foggy, 'The Foggy Cityscapes directory')
    for split, scene_count in SCENE_COUNTS.items() if cityscapes.is_dir() else ():
        masks = read_masks(cityscapes / 'gtFine' / split)
        clear_images = find_images(cityscapes / 'leftImg8bit' / split, '*_leftImg8bit.png')
        labels = assemble_labels(read_cityscapes(clear_images, masks))
        yield _write_labels(root, f'cityscapes_{split}', labels, scene_count)
        if foggy.is_dir():
            levels = FOG_LEVELS[fog or '0.02']
            first, *others = (
                read_cityscapes(find_images(foggy / split, f'*_foggy_beta_{level}.png'), masks)
                for level in levels
            )
            first.entries += [entry for other in others for entry in other.entries]
            first.protocol['fog_level'] = ', '.join(levels)
            labels = assemble_labels(first)
            yield _write_labels(
                root, f'foggy_{fog or "0.02"}_{split}', labels, scene_count * len(levels)
            )
    if kitti.is_dir():
        labels = read_labels(require_path(kitti / 'training', "KITTI's directory"))
        yield _write_labels(root, 'kitti_train', labels, KITTI_IMAGE_COUNT)


def _require_readable(labels: Labels) -> None:
    if unreadable := labels.skipped.get(UNREADABLE_REASON):
        raise InputError(
            f'{len(unreadable)} images are damaged: {format_truncated_list(unreadable)}. '
            'Unpack them again.'
        )


def _write_labels(root: Path, name: str, labels: Labels, expected_count: int) -> str:
    _require_readable(labels)
    path = root / 'annotations' / f'{name}.json'
    write_coco(path, labels.images, labels.classes, protocol=labels.protocol)
    counts = Counter(box.name for image in labels.images for box in image.boxes if not box.crowd)
    class_counts = ', '.join(f'{name} {counts[name]}' for name in labels.classes)
    summary = f'{path}: {len(labels.images)} images; {class_counts}'
    if len(labels.images) != expected_count:
        summary += (
            f'\n  warning: the full set has {expected_count} images, so scores '
            'will not match the paper'
        )
    return summary
