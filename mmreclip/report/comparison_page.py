"""The page that sets several runs side by side."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mmreclip.errors import InputError
from mmreclip.report.alignment import (
    align_classes,
    select_comparable,
    share_images,
    share_validation_images,
)
from mmreclip.report.rendering import TASK_REPORTS, render_page
from mmreclip.report.run import Run
from mmreclip.report.sections import Table
from mmreclip.report.statistics import MAX_CLASS_ROWS, build_curves

MAX_RUNS = 12
MAX_SETTINGS = 60
MAX_SETTING_LENGTH = 300  # characters
FINGERPRINT_KEYS = ('data', 'target_labels')  # of a run's identity; the page names the data instead


def render_comparison(directories: Sequence[Path]) -> str:
    """Return the HTML that compares the finished runs in `directories`."""
    runs = _open_runs(directories)
    task = _get_common_task(runs)
    warnings = align_classes(runs)
    task_report = TASK_REPORTS[task]
    scored = {
        run: task_report.read_validation(run, run.final_stage)
        for run in runs
        if run.final_stage in run.results.stages
    }
    comparable = select_comparable(scored)
    if others := [run for run in scored if run not in comparable]:
        warnings.append(
            f'The scores of {_list_names(others)} cannot be compared with those of '
            f'{_list_names(comparable)}: the validation images, their labels, the classes or the '
            'scoring rule differ. Score the runs on the same data with mmreclip evaluate.'
        )
    curves = validation = target = None
    shared = share_validation_images({run: each for run, each in scored.items() if each})
    # The images that runs share may have no true box.
    if shared and len(next(iter(shared.values())).get_outcomes().true_labels):
        outcomes = {run.name: each.get_outcomes() for run, each in shared.items()}
        curves = build_curves(outcomes, runs[0].classes)
        validation = task_report.compare_validation(list(shared), list(shared.values()))
        warnings += _describe_coverage('validation', scored, shared)
    targets = {run: task_report.read_target(run, run.final_stage) for run in runs}
    if shared := share_images({run: each for run, each in targets.items() if each}):
        target = task_report.compare_target(list(shared), list(shared.values()))
        warnings += _describe_coverage('target', targets, shared)
    else:
        warnings.append('No two runs have saved predictions on the same target image files.')
    return render_page(
        'comparison.html',
        task,
        runs[0].classes,
        [section.gallery for section in (validation, target) if section],
        runs=runs,
        comparable=comparable,
        class_scores={run: _list_class_scores(run) for run in scored},
        max_class_rows=MAX_CLASS_ROWS,
        settings=_compare_settings(runs),
        warnings=warnings,
        curves=curves,
        validation=validation,
        target=target,
    )


def _open_runs(directories: Sequence[Path]) -> list[Run]:
    """Open the runs, and name each by its path below their common parent."""
    if len(directories) > MAX_RUNS:
        raise InputError(f'A page compares at most {MAX_RUNS} runs, not {len(directories)}.')
    paths = [directory.resolve() for directory in directories]
    for index, path in enumerate(paths):
        if path in paths[:index]:
            raise InputError(f'The run {directories[index]} is given twice. Give it once.')
    runs = list(map(Run, directories))
    for run in runs:
        run.peers = runs
    if len({run.name for run in runs}) < len(runs):
        root = os.path.commonpath([path.parent for path in paths])
        for run, path in zip(runs, paths, strict=True):
            run.name = path.relative_to(root).as_posix()
    return runs


def _get_common_task(runs: Sequence[Run]) -> str:
    run_by_task = {}
    for run in runs:
        if run.task is None:
            raise InputError(
                f'{run.work_dir.path} has neither its predictions nor its final checkpoint. Copy '
                'the whole run directory.'
            )
        run_by_task[run.task] = run
    if len(run_by_task) > 1:
        first, second = (
            f'{run.work_dir.path} is a {TASK_REPORTS[task].model_name}'
            for task, run in run_by_task.items()
        )
        raise InputError(f'{first} and {second}. Only runs of one task can be compared.')
    return next(iter(run_by_task))


def _list_class_scores(run: Run) -> dict[int, float | None]:
    """Return the final scores by the page's class index."""
    names, scores = run.results.classes, run.results.stages[run.final_stage]['per_class']
    labels = run.convert_labels(range(len(names))).tolist()
    return {label: scores.get(name) for label, name in reversed([*zip(labels, names, strict=True)])}


def _describe_coverage(
    role: str, predictions: dict[Run, Any], shared: dict[Run, Any]
) -> Iterator[str]:
    """Yield a warning for the runs, and for the images, that `shared` lacks of `predictions`."""
    if others := [run for run in predictions if run not in shared]:
        yield f'The differences on the {role} images leave out {_list_names(others)}.'
    image_count = len(next(iter(shared.values())).paths)
    if any(len(set(predictions[run].paths)) > image_count for run in shared):
        yield (
            f'The runs have different {role} images. Differences are shown on the {image_count} '
            'that they share.'
        )


def _compare_settings(runs: Sequence[Run]) -> Table:
    """Return the settings that differ. They come from checkpoints, since `config.py` is code."""
    runs = [run for run in runs if 'run' in run.checkpoint]
    settings = list(map(_read_settings, runs))
    rows = [
        (key, *(_format_setting(each.get(key)) for each in settings))
        for key in dict.fromkeys(key for each in settings for key in each)
        if len({repr(each.get(key)) for each in settings}) > 1
    ]
    if len(rows) > MAX_SETTINGS:
        rows[MAX_SETTINGS:] = [(f'and {len(rows) - MAX_SETTINGS} more', *[''] * len(runs))]
    return Table(('Setting', *(run.name for run in runs)), rows, text_column_count=len(runs) + 1)


def _read_settings(run: Run) -> dict[str, Any]:
    model = {
        f'model.{key}': value
        for key, value in run.checkpoint['setup']['model'].items()
        if not isinstance(value, dict) and key != 'classes'
    }
    training = {
        key: value for key, value in run.checkpoint['run'].items() if key not in FINGERPRINT_KEYS
    }
    return model | training


def _format_setting(value: object) -> str:
    """Format `value` without the credentials and the query of a URL, since pages get shared."""
    text = '-' if value is None else re.sub(r'(://)(?:[^/@\s]*@)?([^?\s]*)\S*', r'\1\2', str(value))
    return text if len(text) <= MAX_SETTING_LENGTH else text[:MAX_SETTING_LENGTH] + '…'


def _list_names(runs: Sequence[Run]) -> str:
    return ', '.join(run.name for run in runs)
