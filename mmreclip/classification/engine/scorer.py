"""Scoring a stored classifier as its run scores the validation data."""

from typing import Any

import torch
from mmengine import ConfigDict

from mmreclip.classification.datasets.feature_cache import FeatureStore, get_default_cache_directory
from mmreclip.classification.datasets.images import ClassifiedImages
from mmreclip.classification.engine.predictor import build_stored_classifier
from mmreclip.classification.evaluation.accuracy import (
    AVERAGE_DESCRIPTIONS,
    ClassificationEvaluator,
)
from mmreclip.classification.models.base import CLIPClassifier
from mmreclip.engine.scorer import Scorer, Scores
from mmreclip.errors import InputError
from mmreclip.utils.class_map import ClassMap


class ClassificationScorer(Scorer[CLIPClassifier]):
    """With a frozen image encoder, each image is encoded once for all calls of `compute_scores`."""

    metric_names, rule = (ClassificationEvaluator.name,), AVERAGE_DESCRIPTIONS['images']

    def build_model(self, setup: ConfigDict, weights: str | None) -> CLIPClassifier:
        return build_stored_classifier(setup, weights)

    def read_data(self, arguments: dict[str, Any], labeled_digests: set[str]) -> dict[str, Any]:
        # The dataset would leave out the images of a label that merges into no class.
        ClassMap(self.model.classes, arguments.get('merge', ()))
        dataset, encoder = ClassifiedImages(**arguments), self.model.towers
        if dataset.label_column and dataset.layout and not dataset.layout.table:
            raise InputError(f'--label-column needs a table, and {dataset.path} has none.')
        store = FeatureStore(
            encoder.preprocess,
            encoder.device,
            get_default_cache_directory(),
            worker_count=self.worker_count,
        )
        self.evaluator = evaluator = ClassificationEvaluator(self.model, store, dataset)
        evaluator.exclude_labeled_images(labeled_digests)
        return evaluator.describe()

    def compute_scores(self) -> Scores:
        metrics, class_map = self.evaluator.evaluate(), ClassMap(self.model.classes)
        labels = torch.tensor(list(map(class_map.get_index, self.evaluator.predicted_names)))
        contributions = (labels == self.evaluator.true_labels).double()[:, None]
        return Scores(metrics, lambda counts: 100 * (counts @ contributions) / len(labels))
