"""Scoring a stored detector as its run scores the validation data."""

from typing import Any

import torch
from mmengine import ConfigDict
from mmengine.dataset import pseudo_collate
from mmengine.registry import DefaultScope
from torch.utils.data import DataLoader

from mmreclip.detection.datasets.images import LabelledImages
from mmreclip.detection.engine.config import SCOPE
from mmreclip.detection.engine.predictor import build_stored_detector
from mmreclip.detection.evaluation.metric import AP50Metric, DetectionEvaluator
from mmreclip.detection.evaluation.resampling import ResampledAveragePrecision
from mmreclip.detection.models.base import BaseAdaptedDetector
from mmreclip.engine.scorer import Scorer, Scores
from mmreclip.utils.progress import track_progress


class DetectionScorer(Scorer[BaseAdaptedDetector]):
    metric_names, rule = (AP50Metric.name, 'mAP'), DetectionEvaluator.rule

    def build_model(self, setup: ConfigDict, weights: str | None) -> BaseAdaptedDetector:
        model, self.pipeline = build_stored_detector(setup, weights)
        return model

    def read_data(self, arguments: dict[str, Any], labeled_digests: set[str]) -> dict[str, Any]:
        with DefaultScope.overwrite_default_scope(SCOPE):
            self.dataset = LabelledImages(
                **arguments, pipeline=self.pipeline, classes=self.model.classes
            )
        self.dataset.exclude_labeled_images(labeled_digests)
        self.dataset.require_classes(require_all=False)
        return self.dataset.describe()

    @torch.no_grad()
    def compute_scores(self) -> Scores:
        metric = AP50Metric()
        metric.dataset_meta = self.dataset.metainfo
        # One image a batch, since padding changes a detector's output.
        loader = DataLoader(self.dataset, num_workers=self.worker_count, collate_fn=pseudo_collate)
        for batch in track_progress(loader, 'Scoring'):
            metric.process(batch, [sample.to_dict() for sample in self.model.test_step(batch)])
        return Scores(
            metric.compute_metrics(metric.results), ResampledAveragePrecision(metric.results)
        )
