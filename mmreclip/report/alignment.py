"""Finding the classes, scores and images on which several runs can be compared."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mmreclip.errors import format_truncated_list
from mmreclip.report.gallery import shorten_name
from mmreclip.report.run import Run
from mmreclip.report.statistics import ScoredPredictions
from mmreclip.utils.class_map import ClassMap
from mmreclip.utils.directories import normalize_name


def align_classes(runs: Sequence[Run]) -> list[str]:
    """Give all runs the union of their classes, by name. Return a warning if they differ."""
    names: dict[str, str] = {}
    for run in runs:
        for name in run.results.classes:
            names.setdefault(normalize_name(name), name)
    class_map = ClassMap(list(names.values()))
    sentences = []
    for run in runs:
        run.use_classes(class_map)
        if missing := list(map(shorten_name, class_map.find_missing_classes(run.results.classes))):
            sentences.append(f'{run.name} lacks {format_truncated_list(missing)}.')
    return [f'The runs have different classes. {" ".join(sentences)}'] if sentences else []


def select_comparable(scored: dict[Run, ScoredPredictions | None]) -> list[Run]:
    """Return the largest group of runs that were scored in the same way on the same data.

    Without its predictions, a run's data is known only by its path and its counts.
    """

    def describe_protocol(run: Run) -> tuple:
        protocol = run.results.protocol
        counts = protocol['evaluation'].get('per_class', {})
        return (
            protocol['rule'],
            protocol['evaluation']['images'],
            _get_class_set(run),
            {normalize_name(name): count for name, count in counts.items()},
        )

    def is_comparable(first: Run, second: Run) -> bool:
        if describe_protocol(first) != describe_protocol(second):
            return False
        if (one := scored[first]) and (other := scored[second]):
            return one.paths == other.paths and _has_same_truth(one, other)
        return len({run.results.protocol['evaluation']['path'] for run in (first, second)}) == 1

    groups: list[list[Run]] = []
    for run in scored:
        matching = (group for group in groups if all(is_comparable(run, each) for each in group))
        if group := next(matching, None):
            group.append(run)
        else:
            groups.append([run])
    return max(groups, key=len, default=[])


def share_validation_images(
    predictions: dict[Run, ScoredPredictions],
) -> dict[Run, ScoredPredictions]:
    """Apply `share_images` to runs with the same classes and the same labels of those images."""

    def is_compatible(first: Run, second: Run, paths: set[str]) -> bool:
        return _get_class_set(first) == _get_class_set(second) and _has_same_truth(
            _select_paths(predictions[first], paths), _select_paths(predictions[second], paths)
        )

    return share_images(predictions, is_compatible)


def share_images(
    predictions: dict[Run, Any],
    is_compatible: Callable[[Run, Run, set[str]], bool] = lambda *_: True,
) -> dict[Run, Any]:
    """Return the predictions of the largest group of runs, on the image files that all have.

    Without two such runs, the result is empty.

    Args:
        predictions: each has `paths` and `select(image_indices)`.
        is_compatible: takes two runs and the paths that they would share.
    """
    path_sets = {run: set(each.paths) for run, each in predictions.items()}
    best_group: list[Run] = []
    best_paths: set[str] = set()
    for first in predictions:
        group, paths = [], path_sets[first]
        for run in predictions:
            overlap = paths & path_sets[run]
            if run is first or (overlap and is_compatible(first, run, overlap)):
                group.append(run)
                paths = overlap
        if len(group) > max(1, len(best_group)):
            best_group, best_paths = group, paths
        if len(group) == len(predictions):
            break
    return {run: _select_paths(predictions[run], best_paths) for run in best_group}


def _get_class_set(run: Run) -> set[str]:
    return set(map(normalize_name, run.results.classes))


def _has_same_truth(first: ScoredPredictions, second: ScoredPredictions) -> bool:
    return all(map(np.array_equal, first.get_truth(), second.get_truth()))


def _select_paths(predictions: Any, paths: set[str]) -> Any:
    """Return the predictions on `paths`, in sorted order."""
    ordered_paths = sorted(paths)
    if predictions.paths == ordered_paths:
        return predictions
    index_by_path = {path: index for index, path in enumerate(predictions.paths)}
    return predictions.select([index_by_path[path] for path in ordered_paths])
