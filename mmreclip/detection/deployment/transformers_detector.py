"""A transformers detector with its adapters and class map."""

import math

import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmreclip.detection.deployment.network import ExportedNetwork
from mmreclip.detection.models.overlap_decay import SMALL_AREA
from mmreclip.detection.models.transformers_detector.text_cache import CachedTextEncoder
from mmreclip.detection.models.wrapper import DomainAdaptiveDetector


class _ConstantOutput(nn.Module):
    def __init__(self, output: object) -> None:
        super().__init__()
        self.output = output

    def forward(self, *args: object, **kwargs: object) -> object:
        return self.output


class ExportedTransformersDetector(ExportedNetwork):
    """Replaces the text encoder of `model`, if it has one, with its output for the prompt."""

    model: DomainAdaptiveDetector
    small_area = SMALL_AREA

    def __init__(self, model: DomainAdaptiveDetector) -> None:
        super().__init__(model)
        # With these, `predict` clips to no size: a symbolic one would become a constant.
        self.metainfo: dict = dict(scale_factor=(1.0, 1.0), ori_shape=(math.inf, math.inf))
        if model.head is None:
            phrases = model.build_phrases(model.classes, None)
            self.metainfo |= model.backend.build_prompt(
                phrases, model.get_domain_prefix(model.domain)
            )
            tokens = model.detector.family.tokenize([self.metainfo['text']])
            for name, module in list(model.named_modules()):
                if isinstance(module, CachedTextEncoder):
                    with torch.no_grad():
                        model.set_submodule(name, _ConstantOutput(module(**tokens)))

    def detect_objects(
        self, pixels: Tensor, input_size: Tensor, original_size: Tensor, scale_factor: Tensor
    ) -> InstanceData:
        samples = [DetDataSample(metainfo=self.metainfo)]
        detections = self.model.detector.predict(pixels, samples)[0].pred_instances
        boxes = detections.bboxes / scale_factor.repeat(2)
        detections.bboxes = boxes.minimum(original_size.repeat(2))
        if self.model.head:
            detections.labels = self.model.head.convert_to_labels(detections.labels)
        return detections
