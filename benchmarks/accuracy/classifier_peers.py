"""The default classifier beside published methods on ViT-B/32, with the CPU time of each."""

import random
import time
from pathlib import Path
from typing import Any

from benchmarks.accuracy.classifier_runs import link_images, list_images, run_classifier, score_file
from benchmarks.accuracy.samples import Samples
from benchmarks.tables import format_markdown_table
from mmreclip.utils.files import read_json, write_json

# All of dslr, and small samples of the others: three methods train the image encoder on a CPU.
IMAGE_COUNTS = dict(dslr=498, mnist=320, eurosat=320)
WEIGHT_DECAY = {'optim_wrapper.optimizer.weight_decay': 1e-3}  # as in ReCLIP's supplement
PREDICTIONS, PSEUDO_LABELS = 'evidence/adapted.csv', 'pseudo_labels.csv'
# Each method's recipe and config options, and the file that holds its result.
METHODS: dict[str, tuple[str, dict[str, Any], str]] = {
    'zero_shot': ('zero-shot', {}, 'evidence/zero_shot.csv'),
    'ours': ('robust', {}, PREDICTIONS),
    **{
        name: ('robust', {'dapl.labeller': name, 'model.target_head': False}, PSEUDO_LABELS)
        for name in ('transclip', 'stata')
    },
    'reclip': ('paper', {}, PREDICTIONS),
    'aad': ('paper', {'reclip.loss': 'aad', **WEIGHT_DECAY}, PREDICTIONS),
    'pouf': (
        'paper',
        {'reclip.loss': 'pouf', 'optim_wrapper.optimizer.lr': 1e-2, **WEIGHT_DECAY},
        PREDICTIONS,
    ),
}


def _measure_method(samples: Samples, target: Path, method: str) -> tuple[float, float] | None:
    """Return the accuracy and the CPU seconds. The zero-shot run fills an empty feature cache."""
    recipe, options, file_name = METHODS[method]
    options = {**options, 'feature_cache': str(samples.work_dir / 'classifier/peer_features')}
    start = time.process_time()
    flags = dict(target=target, val=target, recipe=recipe)
    if not (run := run_classifier(samples, f'peers/{method}_{target.name}', options, **flags)):
        return None
    if not (timing := run.with_suffix('.json')).exists():
        write_json(timing, time.process_time() - start)
    return score_file(run / file_name).accuracy, read_json(timing)


def format_table(samples: Samples) -> str:
    """A method's time is that of its own run plus that of the zero-shot run before it."""
    rows: dict[str, list[str]] = {method: [] for method in METHODS}
    for name, image_count in IMAGE_COUNTS.items():
        subset = random.Random(0).sample(list_images(samples, name), image_count)
        target = link_images(samples, f'{name}_{len(subset)}', subset)
        zero_shot = _measure_method(samples, target, 'zero_shot')
        for method, cells in rows.items():
            if zero_shot and (result := _measure_method(samples, target, method)):
                seconds = zero_shot[1] + (result[1] if method != 'zero_shot' else 0)
                cells.append(f'{result[0]:.1f}, {seconds:.0f} s ({seconds / zero_shot[1]:.1f}x)')
            else:
                cells.append('-')
    return format_markdown_table(['Accuracy, CPU time', *IMAGE_COUNTS], rows)
