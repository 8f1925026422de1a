"""mmdet's ATSS assigner, GLIP box coder and GIoU loss, without their host synchronizations."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Literal

import torch
from mmdet.models import losses
from mmdet.models.task_modules import AssignResult, ATSSAssigner, DeltaXYWHBBoxCoderForGLIP
from mmdet.models.task_modules.assigners.atss_assigner import bbox_center_distance
from mmengine.structures import InstanceData
from torch import Tensor

from mmreclip.ops.caching import get_constant_tensor

MIN_CENTER_MARGIN = 0.01  # in pixels, from a positive anchor's center to each side of its box


class Assigner(ATSSAssigner):
    """Equals its parent without `alpha` and ignored instances. Masks replace boolean indexing."""

    def assign(
        self, pred_instances: InstanceData, level_sizes: list[int], gt_instances: InstanceData
    ) -> AssignResult:
        anchors, boxes = pred_instances.priors, gt_instances.bboxes
        if not len(boxes):
            match = anchors.new_zeros(len(anchors), dtype=torch.long)
            return AssignResult(0, match, torch.zeros_like(anchors[:, 0]), match - 1)
        levels = bbox_center_distance(boxes, anchors).split(level_sizes)
        candidates = torch.cat(
            [
                level.topk(min(self.topk, len(level)), 0, largest=False).indices + start
                for level, start in zip(levels, accumulate([0, *level_sizes[:-1]]), strict=True)
            ]
        )
        all_ious = self.iou_calculator(anchors, boxes)
        ious = all_ious.gather(0, candidates)
        centers = ((anchors[:, :2] + anchors[:, 2:]) / 2)[candidates]
        margins = torch.minimum(centers - boxes[:, :2], boxes[:, 2:] - centers).amin(2)
        is_positive = (ious >= ious.mean(0) + ious.std(0)) & (margins > MIN_CENTER_MARGIN)
        best = all_ious.fill_(-1).scatter_(0, candidates, ious.masked_fill(~is_positive, -1)).max(1)
        is_background = best.values < 0
        return AssignResult(
            len(boxes),
            (best.indices + 1).masked_fill(is_background, 0),
            best.values,
            gt_instances.labels[best.indices].masked_fill(is_background, -1),
        )


class BoxCoder(DeltaXYWHBBoxCoderForGLIP):
    """Equals its parent without `add_ctr_clamp`. Its constants stay on the device."""

    def decode(
        self,
        anchors: Tensor,
        deltas: Tensor,
        max_shape: Sequence[int] | None = None,
        wh_ratio_clip: float = 16 / 1000,
    ) -> Tensor:
        """Return (N, 4) boxes with inclusive corners, for anchors with exclusive ones."""
        means, stds = get_constant_tensor(
            (tuple(self.means), tuple(self.stds)), deltas.dtype, deltas.device
        )
        shifts, log_ratios = torch.addcmul(means, deltas, stds).chunk(2, 1)
        lower, upper = anchors.chunk(2, 1)
        sizes, limit = upper - lower, abs(math.log(wh_ratio_clip))
        centers = torch.addcmul((lower + upper - 1) / 2, sizes, shifts)
        radii = (sizes * log_ratios.clamp(-limit, limit).exp() - 1) / 2
        boxes = torch.cat([centers - radii, centers + radii], 1)
        if self.clip_border and max_shape is not None:
            boxes[:, 0::2].clamp_(0, max_shape[1] - 1)
            boxes[:, 1::2].clamp_(0, max_shape[0] - 1)
        return boxes


class GIoULoss(losses.GIoULoss):
    """Equals its parent in fp32, which copies `eps` to the device on every call."""

    def forward(
        self, predicted: Tensor, boxes: Tensor, reduction_override: Literal['none']
    ) -> Tensor:
        """Return the (N,) losses of (N, 4) boxes."""
        lower, upper = torch.stack([predicted, boxes]).chunk(2, 2)

        def compute_areas(sides: Tensor) -> Tensor:
            return sides[..., 0] * sides[..., 1]  # the gradient of `prod` synchronizes the host

        overlap = compute_areas((upper.amin(0) - lower.amax(0)).clamp(min=0))
        union = (compute_areas(upper - lower).sum(0) - overlap).clamp(min=self.eps)
        hull = compute_areas((upper.amax(0) - lower.amin(0)).clamp(min=0)).clamp(min=self.eps)
        return self.loss_weight * (1 - overlap / union + (hull - union) / hull)


def remove_synchronizations(assigner: Any, coder: Any, box_loss: Any) -> None:
    """Replace the class of each object in place, if one above equals it."""
    if type(assigner) is ATSSAssigner and assigner.alpha is None:
        assigner.__class__ = Assigner
    if type(coder) is DeltaXYWHBBoxCoderForGLIP and not (coder.add_ctr_clamp or coder.use_box_type):
        coder.__class__ = BoxCoder
    if type(box_loss) is losses.GIoULoss:
        box_loss.__class__ = GIoULoss
