"""The default classifier on ViT-B/32: accuracy, unseen images, calibration and outliers."""

import json
import random
import subprocess
import sys
from itertools import permutations
from pathlib import Path
from statistics import fmean

import torch

from benchmarks.accuracy.classifier_runs import (
    DATASETS,
    OFFICE_DOMAINS,
    get_dataset_directory,
    get_image_key,
    link_images,
    list_images,
    run_classifier,
    run_default,
    score_file,
    score_target,
)
from benchmarks.accuracy.samples import SEEDS, Samples, format_mean_and_std
from benchmarks.tables import format_markdown_table
from mmreclip.utils.csv_files import read_csv
from mmreclip.utils.images import find_images

UNRELATED_FRACTION = 0.15  # of the mixed target
UNRELATED_DIRECTORIES = ('bdd/images', 'people_art')

Cells = dict[str, list[float]]  # each row's value for each seed


def _measure_defaults(samples: Samples, name: str) -> Cells:
    runs = [run for seed in SEEDS if (run := run_default(samples, name, seed))]
    initial = [score_target(run, 'zero_shot') for run in runs[:1]]
    adapted = [score_target(run) for run in runs]
    return {
        'Zero-shot': [each.accuracy for each in initial],
        'Ours': [each.accuracy for each in adapted],
        'Calibration error, zero-shot': [each.calibration_error for each in initial],
        'Calibration error, ours': [each.calibration_error for each in adapted],
    }


def _measure_halves(samples: Samples, name: str) -> Cells:
    """Each class is split evenly, at random."""
    paths = list_images(samples, name)
    paths = sorted(random.Random(0).sample(paths, len(paths)), key=lambda path: path.parent)
    seen, unseen = (link_images(samples, f'{name}_half{i}', paths[i::2]) for i in range(2))
    run = run_classifier(samples, f'half/{name}', target=seen, val=unseen)
    return {
        'Adapted on half, that half': [score_target(run).accuracy] if run else [],
        'The other half': [score_file(run / 'predictions/adapted.csv').accuracy] if run else [],
    }


def _measure_outliers(samples: Samples, name: str) -> Cells:
    paths = list_images(samples, name)
    pool = [
        p for each in UNRELATED_DIRECTORIES for p in find_images(samples.directory / 'data' / each)
    ]
    count = round(len(paths) * UNRELATED_FRACTION / (1 - UNRELATED_FRACTION))
    shuffled = random.Random(0).sample(pool, len(pool))[:count]
    links = {f'{index}{path.suffix}': path for index, path in enumerate(shuffled)}
    directory = samples.create_links('classifier/data/unrelated', links)
    unrelated = [directory / link for link in links]
    target = link_images(samples, f'{name}_mixed', paths + unrelated)
    val = get_dataset_directory(samples, name)
    run = run_classifier(samples, f'mixed/{name}', target=target, val=val)
    return {
        'With 15% unrelated images': [score_target(run, excluded=unrelated).accuracy]
        if run
        else [],
        'AUROC of outlier_score, %': [_compute_auroc(run, unrelated)] if run else [],
    }


def _compute_auroc(run: Path, unrelated: list[Path]) -> float:
    rows, keys = read_csv(run / 'evidence/adapted.csv'), set(map(get_image_key, unrelated))
    scores = torch.tensor([float(row['outlier_score']) for row in rows])
    is_unrelated = torch.tensor([get_image_key(row['image']) in keys for row in rows])
    return 50 * float((scores[is_unrelated, None] - scores[~is_unrelated]).sign().mean() + 1)


def _format_source_table(samples: Samples) -> str:
    pairs, rows = list(permutations(OFFICE_DOMAINS, 2)), {}
    for stage, title in dict(zero_shot='Zero-shot', source_only='Stage 1', adapted='Ours').items():
        scores = []
        for seed in SEEDS:
            runs = [_run_pair(samples, *pair, seed) for pair in pairs]
            row = [score_file(run / f'predictions/{stage}.csv').accuracy for run in runs if run]
            scores += [[*row, fmean(row)]] if all(runs) else []
        if scores:
            rows[title] = [format_mean_and_std(list(cell)) for cell in zip(*scores, strict=True)]
    columns = ['>'.join(name[0].upper() for name in pair) for pair in pairs]
    return format_markdown_table(['With source labels', *columns, 'Mean'], rows)


def _run_pair(samples: Samples, source: str, target: str, seed: int) -> Path | None:
    source_directory, directory = (get_dataset_directory(samples, n) for n in (source, target))
    flags = dict(source=source_directory, target=directory, val=directory, seed=seed)
    return run_classifier(samples, f'robust/{source}_{target}_{seed}', None, **flags)


def _format_small_target_table(samples: Samples) -> str:
    files = sorted(samples.directory.glob('data/clip_features/*.npz'))
    tool, rows = samples.directory / 'tools/score_small_targets.py', {}
    for method in ('stata', 'robust'):
        report = json.loads(
            subprocess.check_output([sys.executable, tool, '--method', method, *files])
        )
        rows[method] = [f'{each["gain"]}, {each["harmed_percent"]}%' for each in report.values()]
    return format_markdown_table(
        ['Mean gain, draws harmed', *(f'{n} images' for n in report)], rows
    )


def format_table(samples: Samples) -> str:
    columns = {
        name: _measure_defaults(samples, name)
        | _measure_halves(samples, name)
        | _measure_outliers(samples, name)
        for name in DATASETS
    }
    rows = {}
    for title in columns[DATASETS[0]]:
        office = zip(*(columns[name][title] for name in OFFICE_DOMAINS), strict=False)
        cells = [*(columns[name][title] for name in DATASETS), [fmean(each) for each in office]]
        rows[title] = list(map(format_mean_and_std, cells))
    table = format_markdown_table(['From class names alone', *DATASETS, 'Office-31'], rows)
    return '\n'.join([table, _format_source_table(samples), _format_small_target_table(samples)])
