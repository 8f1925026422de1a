"""GLIP's head: from the fusion module's outputs to losses and to boxes.

Inside the head boxes have inclusive corners, as `GTBoxSubOne_GLIP` leaves them.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from mmcv.ops import batched_nms
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures import DetDataSample
from mmdet.utils import reduce_mean
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmreclip.detection.models.glip.small_objects import (
    MIN_SIDE,
    compute_anchor_weights,
    expand_small_boxes,
)
from mmreclip.detection.models.glip.targets import remove_synchronizations
from mmreclip.detection.models.glip.text_encoder import TextFeatures
from mmreclip.detection.models.glip.vl_fusion_module import HeadOutputs, VLFusionModule
from mmreclip.detection.models.overlap_decay import SMALL_SIDE, apply_overlap_decay
from mmreclip.errors import InputError, check_choice, check_keys
from mmreclip.ops.caching import cache_constants, get_constant_tensor

# mmdet's pretrain configs name no losses, and would get softmax and smooth L1.
FOCAL = dict(type='mmdet.FocalLoss', use_sigmoid=True, gamma=2.0, alpha=0.25)
GIOU = dict(type='mmdet.GIoULoss', loss_weight=2.0)
CENTERNESS = dict(type='mmdet.CrossEntropyLoss', use_sigmoid=True)
ASSIGNER = dict(
    type='mmdet.ATSSAssigner', topk=9, iou_calculator=dict(type='mmdet.BboxOverlaps2D_GLIP')
)
TEST_CFG = dict(
    nms_pre=1000,
    min_bbox_size=0,
    score_thr=0.05,
    nms=dict(type='nms', iou_threshold=0.6),
    max_per_img=100,
)


@cache_constants
def _build_anchors(generator: Any, shapes: tuple[torch.Size, ...], device: torch.device) -> Tensor:
    """Return the (N, 4) anchors of all levels, with exclusive corners."""
    return torch.cat(generator.grid_priors(shapes, device=device))


def _shift_far_corners(boxes: Tensor, pixels: int) -> Tensor:
    """Add `pixels` to x2 and y2 of (N, 4) boxes: 1 makes inclusive corners exclusive."""
    return torch.cat([boxes[:, :2], boxes[:, 2:] + pixels], 1)


def normalize_losses(sums: Tensor) -> dict[str, Tensor]:
    """Return GLIP's losses from a batch's `sum_losses`, with normalizers over all processes."""
    class_loss, box_loss, centerness_loss = sums[:3]
    count, box_weight = reduce_mean(sums[3:].detach()).clamp(min=1)
    return dict(
        loss_cls=class_loss / count,
        loss_bbox=box_loss / box_weight,
        loss_centerness=centerness_loss / count,
    )


class GroundingHead(nn.Module):
    """Takes the arguments of mmdet's `ATSSVLFusionHead`, and BERT's config as `bert`."""

    def __init__(
        self,
        bert: Any,
        in_channels: int,
        anchor_generator: dict,
        bbox_coder: dict,
        train_cfg: dict | None = None,
        test_cfg: dict | None = None,
        feat_channels: int = 256,
        num_dyhead_blocks: int = 6,
        early_fuse: bool = False,
        use_checkpoint: bool = False,
        loss_cls: dict = FOCAL,
        loss_bbox: dict = GIOU,
        loss_centerness: dict = CENTERNESS,
        num_classes: int | None = None,  # the prompt decides
        lang_model_name: str | None = None,  # `language_model.name` decides
    ) -> None:
        super().__init__()
        train_cfg, test_cfg = train_cfg or {}, test_cfg or {}
        check_keys(
            train_cfg, ['assigner', 'allowed_border', 'pos_weight', 'debug'], 'model.train_cfg'
        )
        check_keys(test_cfg, TEST_CFG, 'model.test_cfg')
        self.test_cfg = {**TEST_CFG, **test_cfg}
        check_choice(
            self.test_cfg['nms'].get('type', 'nms'), ('nms', 'soft_nms'), 'model.test_cfg.nms.type'
        )  # mmcv evaluates it
        self.assigner = TASK_UTILS.build({**ASSIGNER, **train_cfg.get('assigner', {})})
        self.anchors = TASK_UTILS.build(anchor_generator)
        self.coder = TASK_UTILS.build(bbox_coder)
        if in_channels != feat_channels or set(self.anchors.num_base_priors) != {1}:
            raise InputError(
                "GLIP's head needs in_channels == feat_channels and one anchor a pixel."
            )
        self.loss_cls, self.loss_bbox, self.loss_centerness = (
            MODELS.build(loss) for loss in (loss_cls, loss_bbox, loss_centerness)
        )
        remove_synchronizations(self.assigner, self.coder, self.loss_bbox)
        self.head = VLFusionModule(
            in_channels,
            self.anchors.num_levels,
            bert,
            num_dyhead_blocks,
            early_fuse,
            use_checkpoint,
        )

    def forward(self, pyramid: list[Tensor], text: TextFeatures) -> HeadOutputs:
        return self.head(pyramid, text.features, text.attention_mask)

    def sum_losses(
        self,
        outputs: HeadOutputs,
        text: TextFeatures,
        samples: Sequence[DetDataSample],
        favour_small: bool = False,
    ) -> Tensor:
        """Return the (5,) sums over these images that `normalize_losses` takes."""
        anchors = _build_anchors(self.anchors, tuple(outputs.shapes), outputs.logits.device)
        inclusive = _shift_far_corners(anchors, -1)
        centers = (inclusive[:, :2] + inclusive[:, 2:]) / 2
        sizes = [shape.numel() for shape in outputs.shapes]
        min_side = MIN_SIDE * min(self.anchors.strides[0]) if favour_small else 0
        per_image = [
            self._assign_targets(inclusive, centers, sizes, sample, class_tokens, min_side)
            for sample, class_tokens in zip(samples, text.class_tokens, strict=True)
        ]
        match, ignored, tokens, boxes = (torch.stack(t) for t in zip(*per_image, strict=True))
        positive = match > 0
        anchor_weights = compute_anchor_weights(match) if favour_small else positive.float()
        weights = (
            torch.where(positive, anchor_weights, ~ignored)[..., None] * text.loss_mask[:, None]
        )

        # Selecting the positives would synchronize the host. Every other anchor gets the weight 0,
        # and itself as its target, which keeps its terms finite.
        boxes = torch.where(positive[..., None], boxes, inclusive)
        expanded = expand_small_boxes(boxes, min_side)
        to_sides = torch.stack([centers - expanded[..., :2], expanded[..., 2:] - centers])
        ratios = to_sides.amin(0) / to_sides.amax(0)
        centerness = (ratios[..., 0] * ratios[..., 1]).sqrt().flatten()
        box_weights = centerness * anchor_weights.flatten()
        predicted = self.coder.decode(anchors.repeat(len(boxes), 1), outputs.deltas.flatten(0, 1))
        box_losses = self.loss_bbox(predicted, boxes.flatten(0, 1), reduction_override='none')
        class_loss = self.loss_cls(
            outputs.logits.flatten(), tokens.flatten(), weights.flatten(), avg_factor=1
        )
        centerness_loss = self.loss_centerness(
            outputs.centerness.flatten(), centerness, positive.flatten(), avg_factor=1
        )
        count, box_loss = positive.sum(1).clamp(min=1).sum(), (box_losses * box_weights).sum()
        return torch.stack([class_loss, box_loss, centerness_loss, count, box_weights.sum()])

    def _assign_targets(
        self,
        anchors: Tensor,
        centers: Tensor,
        sizes: list[int],
        sample: DetDataSample,
        class_tokens: Tensor,
        min_side: float,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return each anchor's 1-based instance index, ignore flag, token targets and box."""
        instances = sample.gt_instances
        expanded = InstanceData(
            bboxes=expand_small_boxes(instances.bboxes, min_side), labels=instances.labels
        )
        match = self.assigner.assign(InstanceData(priors=anchors), sizes, expanded).gt_inds
        # Match 0 is the background.
        tokens = nn.functional.pad(class_tokens[instances.labels], (0, 0, 1, 0))[match]
        boxes = nn.functional.pad(instances.bboxes, (0, 0, 1, 0))[match]
        regions = getattr(sample.get('ignored_instances'), 'bboxes', anchors[:0])[:, None]
        inside = (centers >= regions[..., :2]) & (centers <= regions[..., 2:])
        return match, inside.all(2).any(0), tokens, boxes

    @torch.no_grad()
    def predict(
        self,
        outputs: HeadOutputs,
        text: TextFeatures,
        samples: Sequence[DetDataSample],
        rescale: bool,
        decay: Tensor | None = None,
    ) -> list[InstanceData]:
        """Return each image's boxes, with ordinary exclusive corners, best first."""
        anchors = _build_anchors(self.anchors, tuple(outputs.shapes), outputs.logits.device)
        sizes = [shape.numel() for shape in outputs.shapes]
        predictions = []
        for index, (sample, tokens) in enumerate(zip(samples, text.class_tokens, strict=True)):
            scores = outputs.logits[index].sigmoid() @ (tokens / tokens.sum(1, keepdim=True)).T
            class_scores, rows, labels = self._select_candidates(scores, sizes)
            scores = (class_scores * outputs.centerness[index, rows].sigmoid()).sqrt()
            boxes = self.coder.decode(anchors[rows], outputs.deltas[index, rows], sample.img_shape)
            small_area = (SMALL_SIDE * min(self.anchors.strides[0])) ** 2
            if rescale:
                boxes = boxes / get_constant_tensor(
                    tuple(sample.scale_factor) * 2, boxes.dtype, boxes.device
                )
                small_area /= math.prod(sample.scale_factor)
            is_valid = (boxes[:, 2:] - boxes[:, :2] > self.test_cfg['min_bbox_size']).all(1)
            (valid,) = (is_valid & (class_scores > self.test_cfg['score_thr'])).nonzero().T
            detections = self._apply_nms(boxes[valid], scores[valid], labels[valid])
            predictions.append(
                detections if decay is None else apply_overlap_decay(detections, decay, small_area)
            )
        return predictions

    def _select_candidates(self, scores: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the score, anchor index and label of each level's `nms_pre` best (N, K) scores."""
        class_count, limit = scores.shape[1], self.test_cfg['nms_pre']  # -1 is no limit
        top_scores, indices, start = [], [], 0
        for level in scores.flatten().split([size * class_count for size in sizes]):
            top = level.topk(limit if 0 <= limit < len(level) else len(level))
            top_scores.append(top.values)
            indices.append(top.indices + start)
            start += len(level)
        flat_indices = torch.cat(indices)
        return torch.cat(top_scores), flat_indices // class_count, flat_indices % class_count

    def _apply_nms(self, boxes: Tensor, scores: Tensor, labels: Tensor) -> InstanceData:
        """Return the `max_per_img` best detections, with exclusive corners."""
        if len(boxes):
            detections, kept = batched_nms(boxes, scores, labels, self.test_cfg['nms'])
            detections, kept = (x[: self.test_cfg['max_per_img']] for x in (detections, kept))
            boxes, scores, labels = detections[:, :4], detections[:, 4].contiguous(), labels[kept]
        return InstanceData(bboxes=_shift_far_corners(boxes, 1), scores=scores, labels=labels)
