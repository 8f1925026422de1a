"""The default classifier on ViT-B/32, with labels for a few target images."""

import random
from collections import Counter
from pathlib import Path

from benchmarks.accuracy.classifier_runs import (
    get_dataset_directory,
    list_images,
    run_classifier,
    run_default,
    score_target,
)
from benchmarks.accuracy.samples import SEEDS, Samples, format_mean_and_std
from benchmarks.tables import format_markdown_table
from mmreclip.apis.selection import select_images
from mmreclip.utils.csv_files import read_csv, write_csv

DATASETS = ('eurosat', 'mnist')
LABEL_COUNT, CORRECTION_COUNT, SAME_CLASS_COUNT = 50, 20, 12


def _read_selection(run: Path) -> list[Path]:
    path = run.with_name(f'{run.name}_selected.csv')
    if not path.exists():
        select_images(run, LABEL_COUNT, path)
    return [(path.parent / row['image']).resolve() for row in read_csv(path)]


def _sample_errors(run: Path, seed: int) -> list[Path]:
    """Return misclassified images, most of them of one class: the one with the most errors."""
    path = run / 'evidence/adapted.csv'
    rows = [row for row in read_csv(path) if row['label'] != Path(row['image']).parent.name]
    errors = [(path.parent / row['image']).resolve() for row in rows]
    random.Random(seed).shuffle(errors)
    ((directory, _),) = Counter(each.parent for each in errors).most_common(1)
    same_class = [each for each in errors if each.parent == directory][:SAME_CLASS_COUNT]
    others = [each for each in errors if each.parent != directory]
    return same_class + others[: CORRECTION_COUNT - len(same_class)]


def _measure_dataset(samples: Samples, name: str) -> dict[str, list[float]]:
    """Every score leaves out the labeled images, so each variant has its own baseline."""
    directory = get_dataset_directory(samples, name)
    cells: dict[str, list[float]] = {}
    for seed in SEEDS:
        if not (unlabeled := run_default(samples, name, seed)):
            continue
        for variant, paths in dict(
            selected=_read_selection(unlabeled),
            random=random.Random(seed).sample(list_images(samples, name), LABEL_COUNT),
            corrections=_sample_errors(unlabeled, seed),
        ).items():
            run_name = f'labels/{name}_{variant}_{seed}'
            labels = samples.work_dir / f'classifier/{run_name}.csv'
            write_csv(labels, ('image', 'label'), [(str(p), p.parent.name) for p in paths])
            flags = dict(target=directory, val=directory, target_labels=labels, seed=seed)
            if run := run_classifier(samples, run_name, None, **flags):
                for suffix, each in (('without labels', unlabeled), ('with labels', run)):
                    accuracy = score_target(each, excluded=paths).accuracy
                    cells.setdefault(f'{len(paths)} {variant}, {suffix}', []).append(accuracy)
    return cells


def format_table(samples: Samples) -> str:
    columns = [_measure_dataset(samples, name) for name in DATASETS]
    titles = dict.fromkeys(title for column in columns for title in column)
    rows = {t: [format_mean_and_std(column.get(t, [])) for column in columns] for t in titles}
    return format_markdown_table(['Accuracy on the other images', *DATASETS], rows)
