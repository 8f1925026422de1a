"""Cityscapes and Foggy Cityscapes: boxes around the instances in `gtFine_instanceIds.png`."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import find_objects

from mmreclip.detection.datasets.formats.records import Annotation, Entry, ParsedLabels
from mmreclip.errors import InputError, format_truncated_list
from mmreclip.utils.directories import find_files
from mmreclip.utils.files import require_path
from mmreclip.utils.progress import track_progress

CLASSES = {  # by label id: those with instances that the benchmark evaluates
    24: 'person',
    25: 'rider',
    26: 'car',
    27: 'truck',
    28: 'bus',
    31: 'train',
    32: 'motorcycle',
    33: 'bicycle',
}
MASK_SUFFIX = '_gtFine_instanceIds.png'
MIN_INSTANCE_ID = 1000  # lower ids are regions, which for these classes means crowds


def read_masks(directory: Path) -> dict[str, tuple[Path, list[Annotation], tuple[int, int]]]:
    """Return the mask, boxes and size of each scene in a split's directory under `gtFine`."""
    require_path(directory, 'The Cityscapes label directory')
    masks = [path for path in find_files(directory, ['.png']) if path.name.endswith(MASK_SUFFIX)]
    if not masks:
        raise InputError(
            f'{directory} holds no *{MASK_SUFFIX}. Unpack gtFine_trainvaltest.zip there.'
        )
    with ThreadPoolExecutor() as pool:
        results = track_progress(
            pool.map(_read_mask, masks), f'Reading {directory.name} masks', len(masks)
        )
        return {entry[0].name.removesuffix(MASK_SUFFIX): entry for entry in results}


def read_cityscapes(images: Sequence[Path], masks: dict) -> ParsedLabels:
    """Label clear or foggy images with the boxes of their scenes, from `read_masks`."""
    scenes = [re.sub(r'_leftImg8bit.*', '', image.stem) for image in images]
    if unlabeled := [
        image for image, scene in zip(images, scenes, strict=True) if scene not in masks
    ]:
        raise InputError(
            f'{len(unlabeled)} images have no mask in gtFine: {format_truncated_list(unlabeled)}.'
        )
    if missing_scenes := sorted(masks.keys() - set(scenes)):
        raise InputError(
            f'{len(missing_scenes)} scenes in gtFine have no image like {images[0]}: '
            f'{format_truncated_list(missing_scenes)}. The download may be incomplete: unpack it '
            'again.'
        )
    entries = [
        Entry(image, masks[scene][1], str(masks[scene][0]), masks[scene][2])
        for image, scene in zip(images, scenes, strict=True)
    ]
    return ParsedLabels(
        'Cityscapes',
        entries,
        list(CLASSES.values()),
        protocol={'box_source': f'instances in *{MASK_SUFFIX}, crowds ignored'},
        files=[path for path, _, _ in masks.values()],
    )


def _read_mask(path: Path) -> tuple[Path, list[Annotation], tuple[int, int]]:
    try:
        with Image.open(path) as image:
            ids, size = np.asarray(image), image.size
    except (OSError, SyntaxError) as error:
        raise InputError(f'Cannot read {path}: {error}. Unpack it again.') from error
    boxes = []
    for instance_id, extent in enumerate(find_objects(ids), 1):
        is_crowd = instance_id < MIN_INSTANCE_ID
        if extent and (
            name := CLASSES.get(instance_id if is_crowd else instance_id // MIN_INSTANCE_ID)
        ):
            rows, columns = extent[:2]
            boxes.append(
                Annotation(name, (columns.start, rows.start, columns.stop, rows.stop), is_crowd)
            )
    return path, boxes, size
