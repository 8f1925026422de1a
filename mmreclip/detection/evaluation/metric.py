"""COCO's AP50 for each class, from the ground truth in the data samples."""

from collections.abc import Iterator, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric
from mmengine.runner import BaseLoop

from mmreclip.detection.datasets.images import BaseDetectionDataset
from mmreclip.detection.evaluation.average_precision import (
    GroundTruth,
    Predictions,
    compute_average_precision,
)
from mmreclip.detection.evaluation.matches import save_matches
from mmreclip.detection.evaluation.outputs import Detection, save_drawn_detections, write_detections
from mmreclip.detection.models.base import BaseAdaptedDetector
from mmreclip.storage.matches import SUFFIX as MATCHES_SUFFIX
from mmreclip.utils.drawing import DEFAULT_DRAWING_THRESHOLD
from mmreclip.utils.images import ImageFile


@METRICS.register_module()
class AP50Metric(BaseMetric):
    """Computes `AP50`, `AP50/<class>` and COCO's `mAP` in percent, over the classes with boxes."""

    name = 'AP50'
    default_prefix = ''
    # Of the last evaluation, in the main process.
    truths: list[GroundTruth]
    predictions: list[Predictions]

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            instances, detections = sample['instances'], sample['pred_instances']
            truth = GroundTruth(
                np.array([box['bbox'] for box in instances], np.float64).reshape(-1, 4),
                np.array([box['bbox_label'] for box in instances], np.int32),
                np.array([box['ignore_flag'] for box in instances], bool),
            )
            # Copies, since a view would keep the model's larger output tensor alive.
            predictions = Predictions(
                detections['bboxes'].float().numpy(force=True).reshape(-1, 4).copy(),
                detections['labels'].numpy(force=True).astype(np.int32),
                detections['scores'].float().numpy(force=True).copy(),
            )
            self.results.append((truth, predictions))

    def compute_metrics(self, results: list) -> dict[str, float]:
        classes = self.dataset_meta['classes']
        # `BaseMetric.evaluate` has converted the named tuples to plain ones.
        images = [(GroundTruth(*truth), Predictions(*columns)) for truth, columns in results]
        self.truths = [truth for truth, _ in images]
        self.predictions = [predictions for _, predictions in images]
        precision = 100 * compute_average_precision(images, len(classes))
        labels = np.flatnonzero(~np.isnan(precision[0]))
        return {
            self.name: float(precision[0, labels].mean()),
            **{f'{self.name}/{classes[label]}': float(precision[0, label]) for label in labels},
            'mAP': float(precision[:, labels].mean()),
        }


class DetectionEvaluator:
    """Evaluates with one of mmengine's validation or test loops."""

    name, suffix = AP50Metric.name, '.json'
    rule = 'COCO AP at IoU 0.5: 101 recall points, 100 boxes an image, crowds ignored'

    def __init__(self, loop: BaseLoop, model: BaseAdaptedDetector) -> None:
        self.loop, self.model = loop, model
        self.dataset: BaseDetectionDataset = loop.dataloader.dataset
        self.metric: AP50Metric = loop.evaluator.metrics[0]

    def describe(self) -> dict[str, Any]:
        return self.dataset.describe()

    def evaluate(self) -> dict[str, float]:
        # `LoggerHook` adds its timings to the same dict.
        return {
            key: float(value)
            for key, value in self.loop.run().items()
            if key not in ('time', 'data_time') and isinstance(value, Real)
        }

    def write_predictions(self, path: Path) -> None:
        """Write the last evaluation's predictions as COCO JSON."""
        predictions = map(self._iterate_detections, self.metric.predictions)
        write_detections(path, self._list_files(), predictions, self.dataset.metainfo['classes'])

    def write_stage_files(self, path: Path) -> None:
        """Write the predictions, and beside them their matches to the ground truth."""
        self.write_predictions(path)
        save_matches(
            path.with_suffix(MATCHES_SUFFIX),
            self._list_files(),
            self.metric.truths,
            self.metric.predictions,
        )

    def draw_predictions(self, output_directory: Path) -> None:
        """Save each image with the last evaluation's confident boxes."""
        thresholds = dict.fromkeys(self.model.classes, DEFAULT_DRAWING_THRESHOLD)
        if self.model.score_thresholds is not None:
            thresholds = dict(zip(thresholds, self.model.score_thresholds.tolist(), strict=True))
        confident = [
            [each for each in image if each.score >= thresholds[each.label]]
            for image in map(self._iterate_detections, self.metric.predictions)
        ]
        save_drawn_detections(
            output_directory, self._list_files(), confident, self.dataset.metainfo['classes']
        )

    def _list_files(self) -> list[ImageFile]:
        return [image.file for image in self.dataset.labels.images]

    def _iterate_detections(self, predictions: Predictions) -> Iterator[Detection]:
        classes = self.dataset.metainfo['classes']
        for box, label, score in zip(*(column.tolist() for column in predictions), strict=True):
            yield Detection(tuple(box), classes[label], score)
