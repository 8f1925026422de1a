"""DaPL's stage 2 for CLIP (Lai et al., WACV 2024, section 3.4): the teacher's own predictions."""

from dataclasses import replace

from mmengine.registry import TASK_UTILS
from torch import Tensor

from mmreclip.classification.datasets.domain_pair import ClassificationDomainPair
from mmreclip.classification.datasets.soft_labels import build_pseudo_labels
from mmreclip.classification.engine.pseudo_labeler import (
    FeaturePseudoLabeler,
    encode_domain,
    find_inliers,
)
from mmreclip.classification.models.dapl import PROMPTS, AdaptedCLIP
from mmreclip.engine.domain_pair import PseudoLabels
from mmreclip.engine.model import TARGET


@TASK_UTILS.register_module()
class ZeroShotPseudoLabeler(FeaturePseudoLabeler):
    """Labels each image by the teacher's own prediction, as the DaPL paper does.

    The teacher already fits all of these labels, so training on all of them changes almost no
    prediction. By default stage 3 therefore trains on a growing confident fraction of each class.
    """

    selected_fractions = (0.5, 0.6, 0.7, 0.8, 0.9)

    def __init__(self) -> None:
        super().__init__('zero_shot')

    def label_target(self, model: AdaptedCLIP, data: ClassificationDomainPair) -> PseudoLabels:
        features = encode_domain(model, data, TARGET)
        labels = build_pseudo_labels(model.build_head()(features).softmax(1))
        return replace(labels, is_selected=find_inliers(model, data, features).cpu())

    def label_batch(self, model: AdaptedCLIP, batch: dict[str, Tensor]) -> Tensor:
        is_target = batch['prompts'] == PROMPTS.index(TARGET)
        if is_target.any():
            inputs = batch['inputs'][is_target].to(model.towers.device)
            features = model.encode_inputs(inputs)
            batch['labels'][is_target] = model.build_head()(features).argmax(1).cpu()
        return batch['labels'][is_target]

    def explain_empty_result(self) -> str:
        return 'these batches contained no target image. Increase train_dataloader.batch_size.'
