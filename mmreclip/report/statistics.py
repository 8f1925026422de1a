"""Precision, recall and confusions, from either task's predictions on labeled images."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mmreclip.report.gallery import shorten_name
from mmreclip.report.sections import Table
from mmreclip.utils.precision_recall import interpolate_precision

MAX_CLASS_ROWS = 1000
MAX_CURVE_CLASSES = 39
MAX_CONFUSIONS = 15
ERROR_KINDS = ('Misses', 'False alarms')
MISS, FALSE_ALARM = range(2)


class Outcomes(NamedTuple):
    """N scored predictions, and the M objects or images that they should find."""

    labels: np.ndarray  # (N,)
    scores: np.ndarray  # (N,)
    is_correct: np.ndarray  # (N,)
    true_labels: np.ndarray  # (M,)


class ScoredPredictions(Protocol):
    """One stage's predictions on the validation images `paths`."""

    paths: list[str]

    def select(self, image_indices: Sequence[int]) -> 'ScoredPredictions': ...

    def get_outcomes(self) -> Outcomes: ...

    def get_truth(self) -> list[np.ndarray]:
        """Return arrays that are equal for two runs exactly if their labels are."""


class CurvePlot(NamedTuple):
    title: str
    label: int | None  # None for the mean over classes
    precisions: np.ndarray  # (models, 101), at recalls from 0 to 1


class Curves(NamedTuple):
    model_names: Sequence[str]
    plots: list[CurvePlot]
    class_count: int  # with true labels; `plots` may have fewer


def compute_class_curves(outcomes: Outcomes) -> dict[int, np.ndarray]:
    """Return the (101,) interpolated precisions of each class that has true labels."""
    order = np.lexsort((-outcomes.scores, outcomes.labels))
    sorted_labels = outcomes.labels[order]
    curves = {}
    for label, true_count in zip(*np.unique(outcomes.true_labels, return_counts=True), strict=True):
        ranked = order[slice(*np.searchsorted(sorted_labels, (label, label + 1)))]
        curves[int(label)] = interpolate_precision(
            outcomes.is_correct[ranked], true_count, outcomes.scores[ranked]
        )
    return curves


def build_curves(outcomes_by_model: dict[str, Outcomes], classes: Sequence[str]) -> Curves:
    """Return the mean curve, then those of the classes on which the last model does worst."""
    curves = list(map(compute_class_curves, outcomes_by_model.values()))
    labels = list(curves[0])
    precisions = np.array([[curve[label] for curve in curves] for label in labels])
    worst_indices = precisions[:, -1].mean(1).argsort(kind='stable')[:MAX_CURVE_CLASSES]
    plots = [
        CurvePlot(shorten_name(classes[labels[index]]), labels[index], precisions[index])
        for index in worst_indices
    ]
    if len(labels) > 1:
        plots.insert(0, CurvePlot('Mean of all classes', None, precisions.mean(0)))
    return Curves(list(outcomes_by_model), plots, len(labels))


class ErrorCounts(NamedTuple):
    """Counts by class, each of shape (K,)."""

    correct: np.ndarray
    misses: np.ndarray
    false_alarms: np.ndarray

    @classmethod
    def from_labels(
        cls, correct: np.ndarray, misses: np.ndarray, false_alarms: np.ndarray, class_count: int
    ) -> 'ErrorCounts':
        """Count three arrays of class indices."""
        return cls(
            *(np.bincount(each, minlength=class_count) for each in (correct, misses, false_alarms))
        )

    def build_table(self, classes: Sequence[str]) -> Table:
        """Return the totals, then the classes in descending order of their errors."""
        counts = np.stack(self, 1)
        order = np.argsort(-(self.misses + self.false_alarms), kind='stable')
        labels = order[counts[order].any(1)][:MAX_CLASS_ROWS]
        rows = [('All classes', counts.sum(0))]
        rows += [(shorten_name(classes[label]), counts[label]) for label in labels]
        return Table(
            ('Class', 'Correct', *ERROR_KINDS, 'Precision', 'Recall'),
            [(name, *self._format_cells(*row.tolist())) for name, row in rows],
        )

    def get_operating_points(self) -> dict[int, tuple[float, float]]:
        """Return the (recall, precision) of each class for which both are defined."""
        return {
            label: (correct / (correct + misses), correct / (correct + false_alarms))
            for label, (correct, misses, false_alarms) in enumerate(np.stack(self, 1).tolist())
            if correct + misses and correct + false_alarms
        }

    @staticmethod
    def _format_cells(correct: int, misses: int, false_alarms: int) -> Iterator[object]:
        yield from (correct, misses, false_alarms)
        for total in (correct + false_alarms, correct + misses):
            yield f'{correct / total:.1%}' if total else '-'


def build_confusion_table(
    true_labels: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> Table:
    """Return the most frequent pairs among the (N,) true and predicted classes of N errors."""
    pairs, counts = np.unique(np.stack([true_labels, labels], 1), axis=0, return_counts=True)
    rows = [
        (*(shorten_name(classes[label]) for label in pairs[index]), int(counts[index]))
        for index in np.argsort(-counts, kind='stable')[:MAX_CONFUSIONS]
    ]
    return Table(('True class', 'Predicted as', 'Count'), rows, text_column_count=2)
