"""The content of the pages' sections, for either task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mmreclip.report import charts
from mmreclip.report.gallery import Gallery
from mmreclip.report.run import Run
from mmreclip.report.thumbnails import ThumbnailLimits


class Table(NamedTuple):
    """Formatted cells. The first `text_column_count` columns are aligned to the left."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    text_column_count: int = 1


class Indicator(NamedTuple):
    """A label-free statistic before and after adaptation."""

    name: str
    before: str
    after: str
    explanation: str


@dataclass
class TargetSection:
    """What a run shows of its unlabeled images. Charts are data URIs."""

    sample_description: str  # which images the indicators are computed on
    indicators: list[Indicator]
    before_and_after: Gallery
    gallery: Gallery
    review: Gallery | None = None
    outliers: Gallery | None = None
    embedding: str | None = None
    score_histogram: str | None = None  # of the pseudo-labels
    mean_scores: dict[str, float] = field(default_factory=dict)  # of each class's pseudo-labels

    def add_pseudo_label_scores(
        self, classes: Sequence[str], labels: np.ndarray, scores: np.ndarray, excluded: np.ndarray
    ) -> None:
        """Summarize the (N,) `labels` and `scores` that were trained on, and the other scores."""
        counts, sums = np.bincount(labels), np.bincount(labels, scores)
        self.mean_scores = {
            classes[label]: sums[label] / counts[label] for label in np.flatnonzero(counts).tolist()
        }
        self.score_histogram = charts.plot_score_histogram(scores, excluded)


@dataclass
class ErrorSection:
    """The final model's errors on the validation data."""

    note: str  # how an error is defined
    counts: Table  # by class
    confusions: Table
    gallery: Gallery
    confusion_matrix: str | None = None  # a data URI
    causes: Table | None = None  # of false alarms
    # The (recall, precision) at which the errors are counted, by class index.
    operating_points: dict[int, tuple[float, float]] = field(default_factory=dict)


class DifferenceSection(NamedTuple):
    """Where several runs differ on the same images."""

    table: Table
    gallery: Gallery


class TaskReport(NamedTuple):
    """The parts of the pages that depend on the task.

    Attributes:
        read_validation: returns a stage's `ScoredPredictions`, or None without them.
        read_target: returns a stage's predictions on the target, or None without them. They have
            `paths`, and `select(image_indices)`.
        compare_validation, compare_target: take runs and their final predictions on equal images.
    """

    model_name: str
    thumbnail_limits: ThumbnailLimits
    curve_note: str
    read_validation: Callable[[Run, str], Any]
    read_target: Callable[[Run, str], Any]
    build_target_section: Callable[[Run], TargetSection | None]
    build_error_section: Callable[[Run, Any], ErrorSection]
    compare_validation: Callable[[Sequence[Run], Sequence[Any]], DifferenceSection]
    compare_target: Callable[[Sequence[Run], Sequence[Any]], DifferenceSection]


def build_indicators(
    explanations: dict[str, str], before: list[str], after: list[str]
) -> list[Indicator]:
    """Pair each indicator in `explanations`, by name, with its two formatted values."""
    return list(map(Indicator, explanations, before, after, explanations.values()))
