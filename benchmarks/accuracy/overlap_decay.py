"""A run's zero-shot predictions, scored again with the decay by overlap."""

from pathlib import Path

import numpy as np
import torch
from mmengine import Config
from mmengine.structures import InstanceData
from torchvision.ops import box_iou

from mmreclip.detection.datasets.pipelines import get_pipeline_size
from mmreclip.detection.evaluation.average_precision import (
    GroundTruth,
    Predictions,
    compute_average_precision,
)
from mmreclip.detection.models.overlap_decay import SMALL_AREA, apply_overlap_decay
from mmreclip.storage.matches import SUFFIX, read_matches
from mmreclip.storage.results import ZERO_SHOT
from mmreclip.storage.run_files import CONFIG, PREDICTIONS

CROWDED_IOU = 0.2  # an image is crowded if two true boxes of one class overlap by more


def _is_crowded(truth: GroundTruth) -> bool:
    boxes, labels = (torch.from_numpy(each[~truth.is_crowd]) for each in truth[:2])
    return bool(((box_iou(boxes, boxes) * (labels[:, None] == labels)).triu(1) > CROWDED_IOU).any())


def score_decay(run: Path, rate: float, crowded_only: bool = False) -> tuple[float, float, int]:
    """Return the AP50 and mAP with the decay at `rate`, and the number of images scored."""
    matches = read_matches(run / PREDICTIONS / f'{ZERO_SHOT}{SUFFIX}')
    cfg = Config.fromfile(run / CONFIG)
    long_side, short_side = get_pipeline_size(cfg.effective_pipelines.test)
    images = []
    for index, size in enumerate(matches.sizes):
        rows = matches.truth.image_indices == index
        truth = GroundTruth(
            matches.truth.corners[rows], matches.truth.labels[rows], matches.is_crowd[rows]
        )
        if crowded_only and not _is_crowded(truth):
            continue
        rows = matches.predictions.image_indices == index
        boxes, labels, scores = (torch.from_numpy(each[rows]) for each in matches.predictions[1:])
        detections = InstanceData(bboxes=boxes, labels=labels.long(), scores=scores)
        scale = min(long_side / size.max(), short_side / size.min())
        detections = apply_overlap_decay(
            detections[scores.argsort(descending=True, stable=True)], rate, SMALL_AREA / scale**2
        ).numpy()
        images.append((truth, Predictions(detections.bboxes, detections.labels, detections.scores)))
    precision = 100 * compute_average_precision(images, len(cfg.model.classes))
    return float(np.nanmean(precision[0])), float(np.nanmean(precision)), len(images)
