"""Reading a classifier's CSV files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from mmreclip.report.gallery import Tag, shorten_name
from mmreclip.report.run import Run
from mmreclip.report.statistics import Outcomes
from mmreclip.storage.run_files import PREDICTIONS, PSEUDO_LABELS, TARGET_PREDICTIONS
from mmreclip.utils.class_map import ClassMap
from mmreclip.utils.csv_files import read_csv

CLASS_COLUMNS = ('label', 'truth')
NUMBER_COLUMNS = ('score', 'x', 'y', 'taught', 'outlier_score')


@dataclass
class ClassPredictions:
    """One row for each image. `columns` has the file's (N,) columns, with classes as indices."""

    paths: list[str]
    columns: dict[str, np.ndarray]
    classes: Sequence[str]

    @property
    def labels(self) -> np.ndarray:
        return self.columns['label']

    @property
    def scores(self) -> np.ndarray:
        return self.columns['score']

    def select(self, image_indices: Sequence[int]) -> 'ClassPredictions':
        indices = list(image_indices)
        columns = {name: column[indices] for name, column in self.columns.items()}
        return ClassPredictions([self.paths[index] for index in indices], columns, self.classes)

    def get_outcomes(self) -> Outcomes:
        true_labels = self.columns['truth']
        return Outcomes(self.labels, self.scores, self.labels == true_labels, true_labels)

    def get_truth(self) -> list[np.ndarray]:
        return [self.columns['truth']]

    def get_tag(self, index: int, kind: int = 0) -> Tag:
        return Tag(int(self.labels[index]), float(self.scores[index]), kind)

    def format_prediction(self, index: int) -> str:
        return f'{shorten_name(self.classes[self.labels[index]])} {self.scores[index]:.2f}'

    def format_truth(self, index: int) -> str:
        return f'true: {shorten_name(self.classes[self.columns["truth"][index]])}'


def read_validation(run: Run, stage: str) -> ClassPredictions | None:
    """Return a stage's validation predictions in the order of their paths."""
    predictions = run.read_file(f'{PREDICTIONS}/{stage}.csv', partial(_read_predictions, run))
    if predictions is None:
        return None
    paths = predictions.paths
    return predictions.select(sorted(range(len(paths)), key=paths.__getitem__))


def read_target(run: Run, stage: str) -> ClassPredictions | None:
    return run.read_file(f'{TARGET_PREDICTIONS}/{stage}.csv', partial(_read_predictions, run))


def read_pseudo_labels(run: Run) -> ClassPredictions | None:
    return run.read_file(f'{PSEUDO_LABELS}.csv', partial(_read_predictions, run))


def _read_predictions(run: Run, path: Path) -> ClassPredictions:
    rows = read_csv(path)
    get_label = cache(ClassMap(run.results.classes).get_index)
    columns = {}
    for name in rows[0]:
        if name in CLASS_COLUMNS:
            columns[name] = run.convert_labels(np.array([get_label(row[name]) for row in rows]))
        elif name in NUMBER_COLUMNS:
            columns[name] = np.array([float(row[name]) for row in rows])
    paths = run.locate_images(path, [row['image'] for row in rows])
    return ClassPredictions(paths, columns, run.classes)
