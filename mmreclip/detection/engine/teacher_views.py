"""The offline teacher's views of an image: choosing their scales, and fusing their detections."""

import math
from collections.abc import Callable, Sequence
from itertools import islice
from statistics import median
from typing import NamedTuple

import torch
import torch.nn.functional as F
from mmengine.logging import print_log
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import batched_nms, box_area

from mmreclip.detection.engine.score_thresholds import compute_typical_best_score
from mmreclip.detection.models.overlap_decay import SAME_OBJECT_IOU, SMALL_AREA, compute_class_ious

View = tuple[float, bool]  # a factor on the test size, and whether the image is flipped

BASE_VIEW, FLIPPED_VIEW = (1.0, False), (1.0, True)
SMALL_OBJECT_VIEWS = (BASE_VIEW, (1.8, True))
LARGE_OBJECT_VIEWS = ((0.45, False), (0.67, True), BASE_VIEW, (1.4, True))
MAX_VIEWS = 3
MAX_SMALL_SIDE = 56  # of a typical image's smallest confident box, in input pixels
MULTI_SCALE_IOU = 0.5  # boxes from different scales agree less closely than duplicates do
CONFIDENT_RATIO = 0.8  # of an image's typical best score
MIN_AGREEMENT = 0.4


class ViewDetections(NamedTuple):
    """One view's detections on one image."""

    instances: InstanceData  # in the image's own pixels
    area_factor: float  # input pixels per image pixel


def _compute_areas(detections: InstanceData, area_factor: float) -> Tensor:
    """Return the (N,) box areas in a view that multiplies the image's area by `area_factor`."""
    return area_factor * box_area(detections.bboxes).clamp(min=1e-3)


def _compute_weights(detections: InstanceData, area_factor: float) -> Tensor:
    """Return the (N,) weights of a view, which fall with the area of objects that it may miss."""
    return (_compute_areas(detections, area_factor) / SMALL_AREA).clamp(max=1)


def fuse_views(
    views: Sequence[InstanceData], area_factors: Sequence[float] | None = None
) -> InstanceData:
    """Merge the views' boxes of each object: a score-weighted mean box and the mean score.

    A view that missed the object counts as 0, so what only one view saw ranks low.

    Args:
        area_factors: each view's input pixels per image pixel. With them, a view in which the
            object is smaller than `SMALL_AREA` gets that much less weight, since it may not see it.
    """
    iou_threshold = MULTI_SCALE_IOU if area_factors else SAME_OBJECT_IOU
    pooled = InstanceData.cat(list(views))
    seeds = pooled[batched_nms(pooled.bboxes, pooled.scores, pooled.labels, iou_threshold)]
    weights = (
        torch.stack([_compute_weights(seeds, factor) for factor in area_factors])
        if area_factors
        else torch.ones(len(views), len(seeds))
    )
    score_sums, box_sums = torch.zeros_like(seeds.scores), torch.zeros_like(seeds.bboxes)
    for view, weight in (pair for pair in zip(views, weights, strict=True) if len(pair[0])):
        is_match = compute_class_ious(seeds, view) > iou_threshold
        # A box votes only for the best seed that it overlaps, or it would raise duplicates too.
        score, best = (view.scores * (is_match & (is_match.cumsum(0) == 1))).max(1)
        score_sums += weight * score
        box_sums += (weight * score)[:, None] * view.bboxes[best]
    fused = InstanceData(
        bboxes=box_sums / score_sums[:, None],
        scores=score_sums / weights.sum(0),
        labels=seeds.labels,
    )
    return fused[score_sums > 0]  # a box without area matches nothing, not even itself


def choose_views(detect: Callable[[View], list[ViewDetections]]) -> list[View]:
    """Return the smallest views that show the target's objects, and that the model can handle.

    Args:
        detect: returns a view's detections on the same few target images.
    """
    reference = _keep_confident(detect(BASE_VIEW))
    min_areas = [float(_compute_areas(*each).min()) for each in reference if len(each.instances)]
    min_area = median(min_areas) if min_areas else math.inf

    def is_usable(view: View) -> bool:
        if view == BASE_VIEW:
            return True
        if view[0] < 1 and min_area * view[0] ** 2 < SMALL_AREA:
            return False
        try:
            return compute_agreement(reference, detect(view)) >= MIN_AGREEMENT
        except RuntimeError as error:  # too small for the model's kernels, or out of GPU memory
            print_log(f'The teacher skips the scale {view[0]}, which raised {error!r}', 'current')
            return False

    candidates = SMALL_OBJECT_VIEWS if min_area < MAX_SMALL_SIDE**2 else LARGE_OBJECT_VIEWS
    views = list(islice(filter(is_usable, candidates), MAX_VIEWS))
    return views if len(views) > 1 else [BASE_VIEW, FLIPPED_VIEW]


def _keep_confident(images: Sequence[ViewDetections]) -> list[ViewDetections]:
    min_score = CONFIDENT_RATIO * compute_typical_best_score([each.instances for each in images])
    return [
        ViewDetections(instances[instances.scores >= min_score], area_factor)
        for instances, area_factor in images
    ]


def compute_agreement(reference: Sequence[ViewDetections], view: Sequence[ViewDetections]) -> float:
    """Return the scores that `view` gives the boxes of `reference`, as a fraction of their own.

    A model that was trained at one size fails at others. Boxes that are small in `view` count less.
    """
    matched_sum = reference_sum = 1e-6
    for (boxes, _), (instances, area_factor) in zip(reference, view, strict=True):
        weights = _compute_weights(boxes, area_factor)
        scores = instances.scores * (compute_class_ious(boxes, instances) > MULTI_SCALE_IOU)
        matched_sum += float(weights @ F.pad(scores, (0, 1)).amax(1))
        reference_sum += float(weights @ boxes.scores)
    return matched_sum / reference_sum
