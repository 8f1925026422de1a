"""Ignored regions for a detector whose loss would train them as background."""

from collections.abc import Sequence

import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import box_iou

from mmreclip.detection.models.overlap_decay import SAME_OBJECT_IOU


def erase_ignored_regions(
    batch_inputs: Tensor, samples: Sequence[DetDataSample], fill: Tensor
) -> Tensor:
    """Return the (B, 3, H, W) batch with `fill` in each ignored region, outside labeled boxes.

    What remains there really is background, so each sample's `ignored_instances` is emptied. A
    region that duplicates a labeled box is kept: an erased margin would reveal that box.
    """
    if not any(len(sample.ignored_instances) for sample in samples):
        return batch_inputs
    masks = []
    for sample in samples:
        boxes, regions = sample.gt_instances.bboxes, sample.ignored_instances.bboxes
        regions = regions[(box_iou(regions, boxes) < SAME_OBJECT_IOU).all(1)]
        shape = batch_inputs.shape[2:]
        masks.append(_rasterize_boxes(regions, shape) & ~_rasterize_boxes(boxes, shape))
        sample.ignored_instances = InstanceData(bboxes=regions[:0])
    return torch.where(torch.stack(masks)[:, None], fill, batch_inputs)


def _rasterize_boxes(boxes: Tensor, shape: Sequence[int]) -> Tensor:
    """Return the (H, W) mask of the pixels whose centers lie in any of the (N, 4) xyxy boxes."""
    y, x = (torch.arange(side, device=boxes.device) + 0.5 for side in shape)
    rows = (y >= boxes[:, 1, None]) & (y < boxes[:, 3, None])
    columns = (x >= boxes[:, 0, None]) & (x < boxes[:, 2, None])
    return rows.T.float() @ columns.float() > 0
