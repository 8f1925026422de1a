"""The guard's check that a detector has found anything on the target."""

import torch

from mmreclip.detection.datasets.domain_pair import DetectionDomainPair
from mmreclip.detection.models.base import BaseAdaptedDetector
from mmreclip.engine.guard import MIN_LABELS
from mmreclip.engine.model import TARGET
from mmreclip.engine.pseudo_labeling import StageCheck

MIN_IMAGE_FRACTION = 0.1  # with a box that reaches `WEAK_SCORE`
WEAK_SCORE, STRONG_SCORE = 0.25, 0.5


class ConfidenceCheck(StageCheck[BaseAdaptedDetector, DetectionDomainPair]):
    """Fails if the pseudo-labels are noise, which an estimated threshold selects all the same.

    A target whose objects are rare passes with `MIN_LABELS` boxes that reach `STRONG_SCORE`.
    """

    def find_failure(self, model: BaseAdaptedDetector, data: DetectionDomainPair) -> str | None:
        labels = data.pseudo_labels
        assert labels is not None
        weak_score, strong_score = WEAK_SCORE * model.score_scale, STRONG_SCORE * model.score_scale
        image_count = len(torch.unique(labels.image_indices[labels.scores >= weak_score]))
        if (
            data.pinned
            or image_count >= MIN_IMAGE_FRACTION * data.sizes[TARGET]
            or (labels.scores >= strong_score).sum() >= MIN_LABELS
        ):
            return None
        return (
            f'only {image_count} of the {data.sizes[TARGET]} target images have a box with a score '
            f'of at least {weak_score:.2g}. Check that they show these classes.'
        )
