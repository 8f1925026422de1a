"""The small GLIP on People-Art, with labels for a few target images."""

import random
from pathlib import Path
from typing import Any

from benchmarks.accuracy.samples import Samples
from benchmarks.accuracy.shifts import get_small_glip_flags
from benchmarks.tables import format_markdown_table
from mmreclip.apis.detector_config import build_detector_config
from mmreclip.apis.selection import select_images
from mmreclip.storage.results import ZERO_SHOT, Results
from mmreclip.utils.files import read_json, write_json

IMAGE_COUNT = 20


def _select_names(run_directory: Path) -> list[str]:
    """Return the file names that `mmreclip select` chooses."""
    path = run_directory.with_name('selected.json')
    if not path.exists():
        select_images(run_directory, IMAGE_COUNT, path)
    return [image['file_name'] for image in read_json(path)['images']]


def _write_true_labels(truth: dict[str, Any], names: list[str], path: Path) -> Path:
    """Write the dataset's own labels of the images `names`, as a labeling tool would export."""
    images = [image for image in truth['images'] if image['file_name'] in names]
    image_ids = {image['id'] for image in images}
    annotations = [each for each in truth['annotations'] if each['image_id'] in image_ids]
    write_json(path, {**truth, 'images': images, 'annotations': annotations})
    return path


def format_table(samples: Samples) -> str:
    data, directory = samples.directory / 'data/people_art', samples.work_dir / 'few_labels'
    truth = read_json(data / 'train_oracle_labels.json')
    request = dict(
        target=data / 'train',
        val=data / 'val',
        classes=['person'],
        size=(384, 384),
        **get_small_glip_flags(samples),
    )

    def run_variant(name: str, **flags: Any) -> Results | None:
        run_name = f'{directory.name}/{name}'
        return samples.run_adaptation(run_name, build_detector_config, {**request, **flags}, {})

    if (unlabeled := run_variant('no_labels')) is None:
        return ''
    stages = {'zero-shot': unlabeled.stages[ZERO_SHOT], 'no labels': unlabeled.stages['adapted']}
    all_names = [image['file_name'] for image in truth['images']]
    for variant, names in dict(
        selected=_select_names(directory / 'no_labels'),
        random=random.Random(0).sample(all_names, IMAGE_COUNT),
    ).items():
        labels = _write_true_labels(truth, names, directory / f'{variant}_labels.json')
        if results := run_variant(variant, target_labels=labels):
            box_count = results.protocol['target_labels']['per_class']['person']
            stages[f'{IMAGE_COUNT} {variant} images, {box_count} boxes'] = results.stages['adapted']
    rows = {
        title: [f'{stage["score"]:.1f}', f'{stage["mAP"]:.1f}'] for title, stage in stages.items()
    }
    return format_markdown_table(['People-Art', 'AP50', 'mAP'], rows)
