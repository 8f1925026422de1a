"""The part of the exported graph that follows the preprocessing, as far as families share it."""

from typing import Any

import torch
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmreclip.detection.models.base import BaseAdaptedDetector
from mmreclip.detection.models.overlap_decay import apply_overlap_decay

ABSENT_SCORE = -1.0


class ExportedNetwork(nn.Module):
    """Maps the fields of `NetworkInputs` to (N, 4) boxes, (N,) scores and (N,) labels, best first.

    Attributes:
        small_area: the argument of `apply_overlap_decay`, in input pixels.
    """

    small_area: float

    def __init__(self, model: BaseAdaptedDetector) -> None:
        super().__init__()
        self.model = model

    def list_weights(self) -> list[Tensor]:
        """Return the tensors that the file will hold."""
        return list(self.model.parameters())

    def detect_objects(
        self, pixels: Tensor, input_size: Tensor, original_size: Tensor, scale_factor: Tensor
    ) -> InstanceData:
        """Return a fixed number of detections in the original image's pixels, best first.

        Unused rows have `ABSENT_SCORE`, so that no shape depends on the image's content.
        """
        raise NotImplementedError

    def filter_boxes(self, boxes: Tensor, *sizes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the final (N, 4) `boxes` and the (N,) mask of those to report."""
        return boxes, torch.ones_like(boxes[:, 0], dtype=torch.bool)

    def forward(
        self, pixels: Tensor, input_size: Tensor, original_size: Tensor, scale_factor: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        sizes = input_size, original_size, scale_factor
        detections = self.detect_objects(pixels, *sizes)
        if self.model.decay is not None:
            small_area: Any = self.small_area / scale_factor.prod()
            detections = apply_overlap_decay(detections, self.model.decay, small_area)
        boxes, is_reported = self.filter_boxes(detections.bboxes, *sizes)
        rows = (is_reported & (detections.scores >= 0)).nonzero()[:, 0]
        return boxes[rows], detections.scores[rows], detections.labels[rows]
