"""GLIP's network with constant text features, and its post-processing."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.backbones import ResNet, SwinTransformer
from mmdet.models.necks import FPN, FPN_DropBlock
from mmdet.models.task_modules import AnchorGenerator
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import deform_conv2d, nms

from mmreclip.detection.deployment.network import ABSENT_SCORE, ExportedNetwork
from mmreclip.detection.models.glip.detector import AdaptedGLIP
from mmreclip.detection.models.glip.dyhead import BRANCHES, DyHeadBlock
from mmreclip.detection.models.glip.targets import BoxCoder
from mmreclip.detection.models.glip.vl_fusion_module import HeadOutputs
from mmreclip.detection.models.overlap_decay import SMALL_SIDE
from mmreclip.errors import InputError
from mmreclip.ops.deform_conv import TAPS

SUPPORTED_PARTS = (SwinTransformer, ResNet, FPN, FPN_DropBlock, AnchorGenerator, BoxCoder)
SWIN_STRIDE = 32  # at other sizes its patch merging pads in a Python branch


class ExportedDyHeadBlock(DyHeadBlock):
    """Equals its parent on one image, with one ONNX `DeformConv` for each branch of each level."""

    def forward(self, pyramid: list[Tensor]) -> list[Tensor]:
        mixed = [self._mix_level(pyramid, level) for level in range(len(pyramid))]
        return self.relu(mixed, torch.stack([level.mean((2, 3)) for level in mixed]))

    def _mix_level(self, pyramid: list[Tensor], level: int) -> Tensor:
        offset, mask = self.offset(pyramid[level]).split([2 * TAPS, TAPS], 1)
        mask, terms = mask.sigmoid(), []
        branches: list[Any] = list(self.dyconvs)
        for (level_step, stride), branch in zip(BRANCHES, branches, strict=True):
            if not 0 <= level + level_step < len(pyramid):
                continue
            source, is_coarser = pyramid[level + level_step], level_step > 0
            sampling = [_reinterpret(x, source) if is_coarser else x for x in (offset, mask)]
            weight, bias = branch.conv.weight, branch.conv.bias
            term = deform_conv2d(source, sampling[0], weight, bias, stride, 1, mask=sampling[1])
            term = branch.bn(term)
            if is_coarser:
                term = F.interpolate(term, offset.shape[2:], mode='bilinear', align_corners=True)
            terms.append(term * F.hardsigmoid(self.attnconv(term.mean((2, 3), keepdim=True))))
        return sum(terms[1:], terms[0]) / len(terms)


def _reinterpret(values: Tensor, like: Tensor) -> Tensor:
    """Read the start of the (1, C, H, W) buffer `values` at the smaller map size of `like`."""
    shape = (*values.shape[:2], *like.shape[2:])
    return values.flatten().index_select(0, torch.arange(math.prod(shape))).view(shape)


def _check_parts(model: AdaptedGLIP) -> None:
    """Refuse a part whose graph is not known to hold for every image size."""
    head = model.bbox_head
    for part in (model.backbone, model.neck, head.anchors, head.coder):
        if type(part) not in SUPPORTED_PARTS:
            raise InputError(f'ONNX export does not support GLIP with {type(part).__name__}.')
    if type(model.backbone) is SwinTransformer and (
        model.data_preprocessor.pad_size_divisor % SWIN_STRIDE
    ):
        raise InputError(
            f'ONNX export of Swin needs a multiple of {SWIN_STRIDE} as '
            'model.data_preprocessor.pad_size_divisor.'
        )
    options = {'type': 'nms', **head.test_cfg['nms']}
    if options['type'] != 'nms' or options.keys() != {'type', 'iou_threshold'}:
        raise InputError(
            'ONNX export supports plain NMS with an iou_threshold only, and this run has '
            f'model.test_cfg.nms={head.test_cfg["nms"]}.'
        )


class ExportedGLIP(ExportedNetwork):
    """Changes the class of the DyHead blocks of `model` in place."""

    model: AdaptedGLIP

    def __init__(self, model: AdaptedGLIP) -> None:
        super().__init__(model)
        _check_parts(model)
        self.test_cfg = model.bbox_head.test_cfg
        with torch.no_grad():
            self.text = model.encode_text([DetDataSample()])
        self.small_area = (SMALL_SIDE * min(model.bbox_head.anchors.strides[0])) ** 2
        for module in model.modules():
            if type(module) is DyHeadBlock:
                module.__class__ = ExportedDyHeadBlock

    def list_weights(self) -> list[Tensor]:
        parameters = self.model.named_parameters()
        return [value for name, value in parameters if not name.startswith('language_model.')]

    def detect_objects(
        self, pixels: Tensor, input_size: Tensor, original_size: Tensor, scale_factor: Tensor
    ) -> InstanceData:
        head = self.model.bbox_head
        outputs = head(self.model.extract_feat(pixels), self.text)
        class_scores, rows, labels = self._select_candidates(outputs)
        scores = (class_scores * outputs.centerness[0, rows].sigmoid()).sqrt()
        anchors = torch.cat(head.anchors.grid_priors(outputs.shapes, device='cpu'))
        boxes = head.coder.decode(anchors[rows], outputs.deltas[0, rows])
        if head.coder.clip_border:
            boxes = boxes.clamp(min=0).minimum(input_size.repeat(2) - 1)
        boxes = boxes / scale_factor.repeat(2)
        is_valid = (boxes[:, 2:] - boxes[:, :2] > self.test_cfg['min_bbox_size']).all(1)
        is_valid = is_valid & (class_scores > self.test_cfg['score_thr'])
        return self._apply_nms(boxes, scores.where(is_valid, ABSENT_SCORE), labels)

    def filter_boxes(self, boxes: Tensor, *sizes: Tensor) -> tuple[Tensor, Tensor]:
        """Equal `clip_to_image`."""
        input_size, original_size, scale_factor = sizes
        is_padded = (input_size != (original_size * scale_factor).round()).any()
        boxes = torch.where(is_padded, boxes.minimum(original_size.repeat(2)), boxes)
        return boxes, (boxes[:, 2:] > boxes[:, :2]).all(1)

    def _select_candidates(self, outputs: HeadOutputs) -> tuple[Tensor, Tensor, Tensor]:
        """Return the score, anchor index and label of each level's `nms_pre` best scores."""
        (tokens,) = self.text.class_tokens
        scores = outputs.logits[0].sigmoid() @ (tokens / tokens.sum(1, keepdim=True)).T
        class_count, limit = len(tokens), self.test_cfg['nms_pre']
        scores, indices, start = scores.flatten(), [], 0
        for shape in outputs.shapes:
            level_indices = torch.arange(math.prod(shape) * class_count) + start
            count = level_indices.shape[0]
            top = scores[level_indices].topk(torch.sym_min(count, limit) if limit >= 0 else count)
            indices.append(top.indices + start)
            start = start + count
        flat_indices = torch.cat(indices)
        return scores[flat_indices], flat_indices // class_count, flat_indices % class_count

    def _apply_nms(self, boxes: Tensor, scores: Tensor, labels: Tensor) -> InstanceData:
        """Return `max_per_img` rows with exclusive corners. Absent boxes rank last."""
        count = self.test_cfg['max_per_img']
        shifted = boxes + (labels * (boxes.max() + 1))[:, None]  # separates the classes
        kept = nms(shifted, scores, self.test_cfg['nms']['iou_threshold'])
        kept = torch.cat([kept, kept.new_full((count,), -1)])[torch.arange(count)]
        return InstanceData(
            bboxes=boxes[kept] + boxes.new_tensor([0, 0, 1, 1]),
            scores=scores[kept].where(kept >= 0, ABSENT_SCORE),
            labels=labels[kept],
        )
