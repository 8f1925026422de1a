"""A detector's validation boxes, as correct ones, misses and false alarms."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from mmreclip.report.detection.predictions import ImageBoxes, get_thresholds
from mmreclip.report.gallery import Overlay
from mmreclip.report.run import Run
from mmreclip.report.statistics import Outcomes
from mmreclip.storage.matches import SUFFIX, UNMATCHED, read_matches
from mmreclip.storage.run_files import PREDICTIONS

NO_MATCH_SCORE = -1
LEGEND = (
    ('missed', 'miss'),
    ('false-alarm', 'false alarm'),
    ('correct', 'correct box'),
    ('truth', 'its true box'),
    ('ignored', 'ignored region'),
)


class MatchedBoxes:
    """One evaluation's boxes, split at the (K,) score `thresholds`.

    Boxes were matched in descending order of score, so a threshold changes no match above it.

    Args:
        matched, unmatched: the predictions at any score.
        objects: the true boxes, each with the score of its match or `NO_MATCH_SCORE`.
        crowds: the ignored regions.

    Attributes:
        is_found: for each of `objects`, whether its match reaches the threshold.
    """

    def __init__(
        self,
        thresholds: np.ndarray,
        matched: ImageBoxes,
        unmatched: ImageBoxes,
        objects: ImageBoxes,
        crowds: ImageBoxes,
    ) -> None:
        self._thresholds, self._matched, self._unmatched = thresholds, matched, unmatched
        self.paths, self.objects, self._crowds = objects.paths, objects, crowds
        self.is_found = objects.boxes.scores >= thresholds[objects.boxes.labels]
        self._found = objects.filter_boxes(self.is_found)
        self.misses = objects.filter_boxes(~self.is_found)
        self.correct = matched.filter_scores(thresholds)
        self.false_alarms = unmatched.filter_scores(thresholds)

    def select(self, image_indices: Sequence[int]) -> 'MatchedBoxes':
        parts = self._matched, self._unmatched, self.objects, self._crowds
        return MatchedBoxes(self._thresholds, *(part.select(image_indices) for part in parts))

    def get_outcomes(self) -> Outcomes:
        matched, unmatched = self._matched.boxes, self._unmatched.boxes
        labels = np.concatenate([matched.labels, unmatched.labels])
        return Outcomes(
            labels,
            np.concatenate([matched.scores, unmatched.scores]),
            np.arange(len(labels)) < len(matched.labels),
            self.objects.boxes.labels,
        )

    def get_truth(self) -> list[np.ndarray]:
        return [
            column
            for boxes in (self.objects.boxes, self._crowds.boxes)
            for column in (boxes.image_indices, boxes.corners, boxes.labels)
        ]

    def create_overlays(self, image_index: int) -> list[Overlay]:
        """Return the boxes of `LEGEND`, with the errors on top."""
        return [
            *self._crowds.create_overlays(image_index, 'ignored', ''),
            *self._found.create_overlays(image_index, 'truth', ''),
            *self.correct.create_overlays(image_index, 'correct', ''),
            *self.false_alarms.create_overlays(image_index, 'false-alarm'),
            *self.misses.create_overlays(image_index, 'missed', '{name}'),
        ]

    def format_counts(self, image_index: int) -> str:
        correct, misses, false_alarms = (
            len(each.get_indices(image_index))
            for each in (self.correct, self.misses, self.false_alarms)
        )
        return f'misses {misses}, false alarms {false_alarms}, correct {correct}'


def read_validation(run: Run, stage: str) -> MatchedBoxes | None:
    """Return a stage's matches, or None for a run from a release that saved none."""
    return run.read_file(f'{PREDICTIONS}/{stage}{SUFFIX}', partial(_read_matched_boxes, run))


def _read_matched_boxes(run: Run, path: Path) -> MatchedBoxes:
    matches = read_matches(path)
    paths, is_matched = run.locate_images(path, matches.images.tolist()), matches.true_indices >= 0
    true_scores = np.full(len(matches.is_crowd), NO_MATCH_SCORE, float)
    true_scores[matches.true_indices[is_matched]] = matches.predictions.scores[is_matched]
    truth, predictions = (
        ImageBoxes(
            paths,
            matches.sizes,
            boxes._replace(labels=run.convert_labels(boxes.labels)),
            run.classes,
        )
        for boxes in (matches.truth._replace(scores=true_scores), matches.predictions)
    )
    return MatchedBoxes(
        get_thresholds(run),
        predictions.filter_boxes(is_matched),
        predictions.filter_boxes(matches.true_indices == UNMATCHED),
        truth.filter_boxes(~matches.is_crowd),
        truth.filter_boxes(matches.is_crowd),
    )
