"""Boxes of one class that overlap: duplicates, false positives between objects, or neighbors."""

import torch
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import box_area, box_iou

SAME_OBJECT_IOU = 0.6
SMALL_SIDE = 4  # finest strides, which makes COCO's 32 pixels
SMALL_AREA = 32**2  # in input pixels: COCO's limit for a small object


def compute_class_ious(rows: InstanceData, columns: InstanceData) -> Tensor:
    """Return the IoUs, which are 0 between classes and between two boxes without area."""
    ious = box_iou(rows.bboxes, columns.bboxes).nan_to_num()
    return ious * (rows.labels[:, None] == columns.labels)


def apply_overlap_decay(
    detections: InstanceData, rate: Tensor | float, small_area: Tensor | float
) -> InstanceData:
    """Lower each score by exp(-rate overlap^2). Both the boxes and the result are best first.

    The overlap is the largest with a better box of the class. It is an IoU whose union has
    `small_area` added, because distant objects really do overlap, and their boxes are too coarse
    to distinguish from false positives.
    """
    if not len(detections):
        return detections
    iou, areas = compute_class_ious(detections, detections).triu(1), box_area(detections.bboxes)
    union = (areas[:, None] + areas) / (1 + iou)
    overlap = (iou * union / (union + small_area)).amax(0)
    detections = detections.new()
    detections.scores = detections.scores * torch.exp(-rate * overlap**2)
    return detections[detections.scores.argsort(descending=True, stable=True)]
