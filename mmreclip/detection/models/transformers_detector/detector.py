"""An mmdet detector around a transformers model."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.detectors import BaseDetector
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_xyxy_to_cxcywh
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torchvision.ops import box_iou

from mmreclip.detection.models.transformers_detector.families import (
    Prompt,
    QueryOutputs,
    get_family_class,
)
from mmreclip.detection.models.transformers_detector.files import fetch_model_files
from mmreclip.detection.models.transformers_detector.loading import load_model
from mmreclip.detection.models.transformers_detector.preprocessing import (
    build_data_preprocessor,
    load_image_processor,
)
from mmreclip.errors import InputError
from mmreclip.ops.precision import disable_autocast, upcast_to_fp32

MAX_DETECTIONS = 100
IGNORE_IOU = 0.5
# A (cx, cy, w, h) box so far outside the image that the Hungarian matcher selects it last.
UNMATCHABLE_BOX = (-100.0, -100.0, 1.0, 1.0)


@MODELS.register_module()
class TransformersDetector(BaseDetector):
    """DETR, RT-DETR, D-FINE, OWL-ViT or Grounding DINO, with its weights and normalization.

    Args:
        name: a hub id, or a directory that `save_pretrained` wrote.
        revision: the hub's branch, tag or commit hash.

    Attributes:
        class_names: a closed head's names by index, or None if the classes are the phrases in each
            sample's metainfo `text`.
        class_indices: the indices of a closed head that `loss` trains and `predict` reports, or
            None for all. Labels are indices of the whole head in either case.
        resolved_arguments: the arguments that build this model again, with the commit hash.
    """

    supports_ignored_regions = True

    def __init__(self, name: str, revision: str | None = None) -> None:
        files = fetch_model_files(str(name), revision)
        family_class = get_family_class(files.model_type, name)
        processor = load_image_processor(files, family_class)
        model = load_model(files, family_class.model_class_name, name)
        family = family_class(model, files.directory)
        super().__init__(data_preprocessor=build_data_preprocessor(processor, family.size_divisor))
        self.model, self.family, self.score_scale = model, family, family.score_scale
        self.class_names: tuple[str, ...] | None = None
        if not family.has_text:
            self.class_names = tuple(label for _, label in sorted(model.config.id2label.items()))
        self.class_indices: Sequence[int] | None = None
        self.resolved_arguments = dict(
            name=name if files.revision else str(files.directory.resolve()), revision=files.revision
        )
        self.train(False)

    def init_weights(self) -> None:
        """Do nothing: the constructor loads the weights."""

    def train(self, mode: bool = True) -> 'TransformersDetector':
        """Keep the model in eval mode: no dropout and no update of normalization statistics."""
        super().train(False)
        self.training = mode
        return self

    @property
    def adaptable_backbone(self) -> nn.Module:
        """The module that takes low-rank adapters."""
        name = self.family.backbone_name
        return self.model.get_submodule(name) if self.family.adapts_backbone else nn.Identity()

    def get_adapter_sites(self) -> dict[str, list[tuple]]:
        """Return the modules whose outputs take residual adapters.

        Returns:
            `vfr`: (module name, channel count, channel axis) for each level of image features.
            `ptt`: (module name, channel count) for the text features, if the model has any.
        """
        sites = dict(vfr=self.family.list_image_sites(), ptt=self.family.list_text_sites())
        return {
            kind: [(f'model.{name}', *shape) for name, *shape in entries]  # type: ignore[attr-defined]
            for kind, entries in sites.items()
        }

    def extract_feat(self, batch_inputs: Tensor) -> Tensor:
        raise NotImplementedError('A transformers model runs its backbone in its own forward.')

    def _forward(
        self, batch_inputs: Tensor, batch_data_samples: Sequence[DetDataSample] | None = None
    ) -> QueryOutputs:
        samples = batch_data_samples or [DetDataSample()] * len(batch_inputs)
        input_shape = batch_inputs.shape[2:]
        height, width = self._get_padded_shape(batch_inputs)
        batch_inputs = F.pad(batch_inputs, (0, width - input_shape[1], 0, height - input_shape[0]))
        inputs = dict(pixel_values=batch_inputs.contiguous(memory_format=torch.channels_last))
        if self.family.has_pixel_mask:
            inputs['pixel_mask'] = torch.zeros_like(batch_inputs[:, 0], dtype=torch.long)
            for mask, sample in zip(inputs['pixel_mask'], samples, strict=True):
                height, width = sample.get('img_shape', input_shape)
                mask[:height, :width] = 1
        text_inputs = {}
        if self.family.has_text:
            tokens = self.family.tokenize(list(map(_get_prompt, samples)))
            text_inputs = {key: value.to(batch_inputs.device) for key, value in tokens.items()}
        with _restrict_autocast(self.model.get_submodule(self.family.backbone_name), batch_inputs):
            outputs = self.family.run_model(self.model, **inputs, **text_inputs)
        return QueryOutputs(outputs.logits, outputs.pred_boxes, text_inputs)

    def loss(
        self, batch_inputs: Tensor, batch_data_samples: Sequence[DetDataSample]
    ) -> dict[str, Tensor]:
        """Return the set-prediction loss on `gt_instances`, outside `ignored_instances`."""
        outputs = self._forward(batch_inputs, batch_data_samples)
        with disable_autocast(batch_inputs):
            targets, ignored_rows = [], []
            for boxes, sample in zip(outputs.boxes.detach(), batch_data_samples, strict=True):
                scale, instances = self._get_box_scale(batch_inputs, sample), sample.gt_instances
                target_boxes = bbox_xyxy_to_cxcywh(instances.bboxes / scale)
                targets.append(dict(class_labels=instances.labels, boxes=target_boxes))
                ignored_rows.append(_find_ignored(bbox_cxcywh_to_xyxy(boxes) * scale, sample))
            is_ignored = is_masked = torch.stack(ignored_rows)[..., None]
            if self.class_names and self.class_indices is not None:
                is_excluded = is_ignored.new_ones(len(self.class_names))
                is_excluded[list(self.class_indices)] = False
                is_masked = is_ignored | is_excluded
            outputs = outputs._replace(
                logits=self.family.mask_logits(outputs.logits, is_masked),
                boxes=outputs.boxes.where(~is_ignored, outputs.boxes.new_tensor(UNMATCHABLE_BOX)),
            )
            return dict(loss=self.family.compute_loss(self.model, outputs, targets))

    def predict(
        self,
        batch_inputs: Tensor,
        batch_data_samples: Sequence[DetDataSample],
        rescale: bool = True,
    ) -> Sequence[DetDataSample]:
        """Give each sample the `MAX_DETECTIONS` best (query, class) pairs as `pred_instances`."""
        outputs = self._forward(batch_inputs, batch_data_samples)
        with disable_autocast(batch_inputs):
            batch_scores = self.family.compute_scores(outputs)
        rows = zip(batch_scores, outputs.boxes, batch_data_samples, strict=True)
        for scores, boxes, sample in rows:
            class_count = len(self.class_names or _get_prompt(sample))
            labels = torch.tensor(self.class_indices or range(class_count), device=scores.device)
            scores = scores[:, labels].flatten()
            scores, pair_indices = scores.topk(min(MAX_DETECTIONS, len(scores)))
            boxes = bbox_cxcywh_to_xyxy(boxes[pair_indices // len(labels)])
            boxes = boxes * self._get_box_scale(batch_inputs, sample)
            height, width = sample.get('img_shape', batch_inputs.shape[2:])
            if rescale and 'scale_factor' in sample:
                boxes = boxes / boxes.new_tensor(sample.scale_factor).repeat(2)
                height, width = sample.ori_shape
            sample.pred_instances = InstanceData(
                bboxes=boxes.clamp(min=0).minimum(boxes.new_tensor([width, height] * 2)),
                scores=scores,
                labels=labels[pair_indices % len(labels)],
            )
        return batch_data_samples

    def _get_box_scale(self, batch_inputs: Tensor, sample: DetDataSample) -> Tensor:
        """Return the (4,) factors from the model's relative coordinates to input pixels."""
        if self.family.has_pixel_mask:
            height, width = sample.get('img_shape', batch_inputs.shape[2:])
        else:
            height, width = self._get_padded_shape(batch_inputs)
        return torch.tensor([width, height] * 2, device=batch_inputs.device)

    def _get_padded_shape(self, batch_inputs: Tensor) -> tuple[int, int]:
        """Return the model's input (height, width): a thin image is padded to enough positions."""
        height, width = batch_inputs.shape[2:]
        divisor = self.family.size_divisor
        min_side = divisor * math.ceil(self.family.min_pixel_count / max(height, width) / divisor)
        return max(height, min_side), max(width, min_side)


def _get_prompt(sample: DetDataSample) -> Prompt:
    if not (text := sample.get('text')) or isinstance(text, str):
        raise InputError(f'The metainfo `text` must be a tuple of phrases, not {text!r}.')
    return tuple(text)


def _find_ignored(boxes: Tensor, sample: DetDataSample) -> Tensor:
    """Return which of the (Q, 4) xyxy boxes overlap an ignored region and no labeled box."""
    regions = sample.get('ignored_instances', {}).get('bboxes', boxes[:0])
    is_labeled = (box_iou(boxes, sample.gt_instances.bboxes) >= IGNORE_IOU).any(1)
    return (box_iou(boxes, regions) >= IGNORE_IOU).any(1) & ~is_labeled


@contextmanager
def _restrict_autocast(backbone: nn.Module, like: Tensor) -> Iterator[None]:
    """Apply the caller's autocast to `backbone` only: bf16 rounds a box by up to 0.2% of a side."""
    device_type = like.device.type
    if not torch.is_autocast_enabled(device_type):
        yield
        return

    def leave_backbone(module: nn.Module, inputs: Any, outputs: Any) -> Any:
        torch.set_autocast_enabled(device_type, False)
        return tree_map_only(
            Tensor, lambda x: upcast_to_fp32(x) if x.is_floating_point() else x, outputs
        )

    with (
        disable_autocast(like),
        backbone.register_forward_pre_hook(
            lambda *_: torch.set_autocast_enabled(device_type, True)
        ),
        backbone.register_forward_hook(leave_backbone),
    ):
        yield
