"""Runs with injected faults. Each is scored on all of Office-31's webcam."""

from typing import Any

from benchmarks.accuracy.office31 import run_pair
from benchmarks.accuracy.samples import Samples
from benchmarks.tables import format_markdown_table
from mmreclip.utils.images import find_images


def _list_faults(samples: Samples) -> dict[str, tuple[dict[str, Any], dict[str, Any]]]:
    webcam = samples.directory / 'data/office31/webcam/images'
    two_classes = {name: webcam / name for name in ('bike', 'monitor')}
    ten_images = {f'{n}.jpg': path for n, path in enumerate(find_images(webcam)[::80])}
    return {
        'rate_100_times': ({'optim_wrapper.optimizer.lr': 0.1}, {}),
        'unrelated_images': ({}, dict(target=samples.directory / 'data/bdd/images/val')),
        'two_classes': ({}, dict(target=samples.create_links('two_classes', two_classes))),
        'ten_images': ({}, dict(target=samples.create_links('ten_images', ten_images))),
    }


def format_table(samples: Samples) -> str:
    rows = {}
    for name, (options, changes) in _list_faults(samples).items():
        for source in ('amazon', None):
            pair = source, 'webcam'
            if run := run_pair(samples, f'{name}_{source}', pair, options, **changes):
                last = 'last' if 'last' in run.stages else 'adapted'
                stages = ('source_only' if source else 'zero_shot', last, 'adapted')
                rows[f'{name}, source {source}'] = [
                    *(f'{run.stages[stage]["score"]:.1f}' for stage in stages),
                    run.warnings[-1].split('. ')[0] if run.warnings else 'none',
                ]
    return format_markdown_table(['Accuracy', 'Before', 'Last', 'Delivered', 'Guard warning'], rows)
