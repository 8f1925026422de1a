"""The set-prediction loss of OWL-ViT, which transformers does not implement."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss
from mmdet.models.losses.iou_loss import giou_loss
from mmdet.models.task_modules import HungarianAssigner
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.structures import InstanceData
from torch import Tensor

FOCAL_ALPHA = 0.3


def compute_focal_set_loss(
    logits: Tensor, boxes: Tensor, targets: Sequence[dict[str, Tensor]]
) -> Tensor:
    """Return the focal, L1 and GIoU losses after Hungarian matching, summed, per target box.

    Args:
        logits: (B, Q, C).
        boxes: (B, Q, 4), as (cx, cy, w, h) from 0 to 1.
        targets: each image's `class_labels` (N,) and `boxes` (N, 4), in the same form.
    """
    assigner = HungarianAssigner(
        [
            dict(type='mmdet.FocalLossCost', alpha=FOCAL_ALPHA),
            dict(type='mmdet.BBoxL1Cost', box_format='xywh'),
            dict(type='mmdet.IoUCost', iou_mode='giou'),
        ]
    )
    one_hot, matched_boxes = torch.zeros_like(logits), []
    for index, target in enumerate(targets):
        labels, target_boxes = target['class_labels'], target['boxes']
        assignment = assigner.assign(
            InstanceData(
                scores=logits[index].detach(), bboxes=bbox_cxcywh_to_xyxy(boxes[index].detach())
            ),
            InstanceData(labels=labels, bboxes=bbox_cxcywh_to_xyxy(target_boxes)),
            dict(img_shape=(1, 1)),
        ).gt_inds
        (query_indices,) = torch.where(assignment > 0)
        target_indices = assignment[query_indices] - 1
        one_hot[index, query_indices, labels[target_indices]] = 1
        matched_boxes.append((boxes[index, query_indices], target_boxes[target_indices]))
    predicted, expected = map(torch.cat, zip(*matched_boxes, strict=True))
    loss = (
        py_sigmoid_focal_loss(logits, one_hot, alpha=FOCAL_ALPHA, reduction='sum')
        + F.l1_loss(predicted, expected, reduction='sum')
        + giou_loss(bbox_cxcywh_to_xyxy(predicted), bbox_cxcywh_to_xyxy(expected), reduction='sum')
    )
    return loss / max(len(expected), 1)
