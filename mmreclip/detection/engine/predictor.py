"""An adapted detector, ready to call on images."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, zip_longest
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from mmdet.registry import MODELS, TASK_UTILS, TRANSFORMS
from mmengine import ConfigDict
from mmengine.dataset import pseudo_collate
from mmengine.registry import DefaultScope
from PIL import Image

from mmreclip.detection.datasets.pipelines import convert_pipeline
from mmreclip.detection.evaluation.outputs import Detection, draw_detections
from mmreclip.detection.models.base import BaseAdaptedDetector
from mmreclip.engine.predictor import Predictor
from mmreclip.errors import InputError
from mmreclip.storage.stored_types import get_stored_model_class, sanitize_stored_config
from mmreclip.utils.drawing import DEFAULT_DRAWING_THRESHOLD
from mmreclip.utils.images import read_image

# Values of `type` and `*_type` in a detector's config that no registry builds.
LITERAL_TYPES = ('nms', 'soft_nms', 'hbox', 'absolute', 'RoIAlign')
# GLIP replaces these parts with its own, and does not read their `type`.
REPLACED_GLIP_PARTS = ('bbox_head', 'language_model')


@dataclass
class Detections:
    """One image's boxes, best first, in the pixels of the upright image."""

    boxes: np.ndarray  # (N, 4): x1, y1, x2, y2
    scores: np.ndarray  # (N,)
    labels: list[str]
    size: tuple[int, int]  # the image's width and height
    path: Path | None
    thresholds: dict[str, float] = field(repr=False)  # the run's suggestion for each class
    image: Image.Image | None = field(repr=False)  # kept only if there is no file to read again

    def __len__(self) -> int:
        return len(self.labels)

    def rows(self, sure_only: bool = False) -> list[Detection]:
        """Return (box, label, score) rows: all, or those that reach their class's threshold."""
        rows = map(Detection, map(tuple, self.boxes.tolist()), self.labels, self.scores.tolist())
        return [row for row in rows if not sure_only or row.score >= self.thresholds[row.label]]

    def draw(self) -> Image.Image:
        """Return the image with the boxes that reach their class's threshold."""
        image = self.image or read_image(self.path or '')
        return draw_detections(image, self.rows(sure_only=True), list(self.thresholds))


def sanitize_setup(model: dict, pipeline: list[dict]) -> tuple[dict, list[dict]]:
    """Return a stored model's arguments and its pipeline, or refuse a type that is not allowed."""
    arguments = {key: value for key, value in model.items() if key not in ('type', '_scope_')}
    for key in arguments.keys() & REPLACED_GLIP_PARTS:
        arguments[key] = {k: v for k, v in arguments[key].items() if k != 'type'}
    arguments, pipeline = (
        sanitize_stored_config(config, (MODELS, TASK_UTILS, TRANSFORMS), LITERAL_TYPES)
        for config in (arguments, pipeline)
    )
    return arguments, pipeline


def build_stored_detector(
    setup: ConfigDict, weights: str | None
) -> tuple[BaseAdaptedDetector, list[dict]]:
    """Return a checkpoint's model, without its adaptation, and its sanitized test pipeline.

    Args:
        weights: overrides the stored path of the base weights.
    """
    arguments = {**setup.model, 'weights': weights or setup.model.get('weights')}
    model_type = arguments['type']
    if arguments['weights'] == 'random':
        raise InputError('This run has random base weights, which cannot be rebuilt.')
    arguments, pipeline = sanitize_setup(arguments, setup.pipeline)
    with DefaultScope.overwrite_default_scope('mmdet'):
        model_class = get_stored_model_class(model_type, MODELS, BaseAdaptedDetector)
        return model_class(**arguments), pipeline


class Detector(Predictor[Detections]):
    model: BaseAdaptedDetector

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.model.lora.merge_weights()
        self.classes = list(self.model.enable_other_classes())
        suggested = self.setup.get('thresholds') or [DEFAULT_DRAWING_THRESHOLD]
        self.thresholds = dict(zip_longest(self.classes, suggested, fillvalue=median(suggested)))

    def build_model(self, weights: str | None) -> BaseAdaptedDetector:
        model, pipeline = build_stored_detector(self.setup, weights)
        with DefaultScope.overwrite_default_scope('mmdet'):
            self.steps = [TRANSFORMS.build(step) for step in convert_pipeline(pipeline, False)]
        return model

    def predict(
        self, images: Sequence[Image.Image], paths: Sequence[Path | None]
    ) -> list[Detections]:
        items = [dict(image=image) for image in images]
        for step in self.steps:
            items = [step(item) for item in items]
        # Padding changes a detector's output, so only images of one size go through together.
        groups = groupby(items, key=lambda item: item['inputs'].shape)  # type: ignore[attr-defined]
        samples = [
            s for _, group in groups for s in self.model.test_step(pseudo_collate(list(group)))
        ]
        return [
            Detections(
                sample.pred_instances.bboxes.cpu().numpy(),
                sample.pred_instances.scores.cpu().numpy(),
                list(sample.pred_instances.label_names),
                image.size,
                path,
                self.thresholds,
                None if path else image,
            )
            for sample, image, path in zip(samples, images, paths, strict=True)
        ]
