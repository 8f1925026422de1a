"""Detector runs with injected faults, on small images: what the guard delivers, and why."""

from pathlib import Path
from typing import Any

from benchmarks.accuracy.samples import Samples
from benchmarks.accuracy.shifts import get_small_glip_flags
from benchmarks.tables import format_markdown_table
from mmreclip.apis.detector_config import build_detector_config
from mmreclip.engine.sampler import select_evenly_spaced
from mmreclip.utils.images import find_images

IMAGE_COUNT, SIZE = 40, (256, 256)
# The guard checks the pseudo-labels before training, so those faults need only one step.
ONE_STEP = {'dapl.joint_steps': 1}


def _link_sample(samples: Samples, name: str, image_count: int = IMAGE_COUNT) -> Path:
    paths = find_images(samples.directory / 'data' / name)
    indices = select_evenly_spaced(len(paths), image_count)
    links = {f'{index}{paths[index].suffix}': paths[index] for index in indices}
    return samples.create_links(f'detector_guard/data/{name}_{image_count}', links)


def format_table(samples: Samples) -> str:
    paintings = dict(target=_link_sample(samples, 'people_art/train'), classes=['person'])
    faults: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
        'rate_100_times': ({}, {'optim_wrapper.optimizer.lr': 0.04}),
        'unrelated_images': (dict(target=_link_sample(samples, 'eurosat')), ONE_STEP),
        'absent_class': (dict(classes=['bus']), ONE_STEP),
        'ten_images': (dict(target=_link_sample(samples, 'people_art/train', 10)), ONE_STEP),
    }
    models = dict(glip=get_small_glip_flags(samples), detr=dict(model='facebook/detr-resnet-50'))
    rows = {}
    for model_name, model in models.items():
        for fault, (changes, options) in faults.items():
            name, flags = f'{model_name}_{fault}', {**model, **paintings, **changes, 'size': SIZE}
            run_name = f'detector_guard/{name}'
            if results := samples.run_adaptation(run_name, build_detector_config, flags, options):
                verdict = results.guard['adapted']
                reason = next(iter(verdict['faults']), 'none').split('. ')[0]
                rows[name] = [verdict['delivered'], reason]
    return format_markdown_table(['Fault', 'Delivered', 'Reason'], rows)
