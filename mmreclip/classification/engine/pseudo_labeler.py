"""Labeling the target from image and text features, and checking the result."""

from dataclasses import replace
from typing import Any

import torch
from mmengine.registry import TASK_UTILS
from torch import Tensor

from mmreclip.classification.datasets.domain_pair import ClassificationDomainPair
from mmreclip.classification.datasets.soft_labels import build_pseudo_labels
from mmreclip.classification.evaluation.accuracy import predict_top_classes
from mmreclip.classification.models.dapl import AdaptedCLIP
from mmreclip.engine.domain_pair import PseudoLabels
from mmreclip.engine.model import SOURCE, TARGET
from mmreclip.engine.pseudo_labeling import PseudoLabeler, StageCheck
from mmreclip.errors import check_choice
from mmreclip.methods.pseudo_labeling.api import METHODS, pseudo_label
from mmreclip.storage.run_files import OUTLIER_THRESHOLD

# Accurate pseudo-labels differ from about half of a weak model's predictions.
MIN_AGREEMENT, MIN_COVERAGE = 0.2, 0.25


def build_pseudo_labeler(config: str | dict, key: str, **options: Any) -> PseudoLabeler:
    """Build the value of the config's `key`: a method's name, or a dict with a `type`."""
    if isinstance(config, dict):
        return TASK_UTILS.build({'type': FeaturePseudoLabeler.__name__, **config})
    check_choice(config, list(METHODS), key)
    if config == 'zero_shot':
        return TASK_UTILS.build(dict(type='ZeroShotPseudoLabeler'))
    return FeaturePseudoLabeler(config, **options)


@TASK_UTILS.register_module()
class FeaturePseudoLabeler(PseudoLabeler[AdaptedCLIP, ClassificationDomainPair]):
    """Labels the whole target at once. Override `compute_probabilities` for another method.

    Args:
        method: a method of `mmreclip.pseudo_label`.
        options: that method's other arguments.
    """

    def __init__(self, method: str = 'robust', **options: Any) -> None:
        check_choice(method, list(METHODS), "The pseudo-labeler's method")
        self.method, self.options = method, options
        self._target_options: dict[str, Any] = {}

    def compute_probabilities(
        self, images: Tensor, texts: Tensor, source: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        """Return the (N, K) class probabilities of the target images.

        Args:
            images: (N, d) unit image features.
            texts: (K, d) unit class vectors.
            source: the source's (M, d) unit features and (M,) labels, if there is a source.
        """
        options = self.options
        if self.method == 'robust':
            options = {'known': source, **self._target_options, **options}
        return pseudo_label(images, texts, self.method, **options)

    def label_target(self, model: AdaptedCLIP, data: ClassificationDomainPair) -> PseudoLabels:
        source, domain = None, model.domain
        if SOURCE in data.sizes:
            source = model.refine_features(encode_domain(model, data, SOURCE)), data.source_labels
        elif self.method == 'robust':
            model.domain = TARGET  # nothing has been trained for the domain-agnostic prompts
        texts, model.domain = model.get_class_vectors(), domain
        features = encode_domain(model, data, TARGET)
        images, is_inlier = model.refine_features(features), find_inliers(model, data, features)
        self._target_options = _build_target_options(model, data, features, is_inlier)
        probabilities = (model.towers.get_logit_scale() * images @ texts.T).softmax(1)
        probabilities[is_inlier] = self.compute_probabilities(images[is_inlier], texts, source)
        return replace(build_pseudo_labels(probabilities), is_selected=is_inlier.cpu())


def _build_target_options(
    model: AdaptedCLIP, data: ClassificationDomainPair, features: Tensor, is_inlier: Tensor
) -> dict[str, Any]:
    """Return the robust method's arguments for the inliers among (N, D) `features`."""
    options: dict[str, Any] = dict(logit_scale=float(model.towers.get_logit_scale()))
    if features.shape[1] > model.embedding_dim:
        options['intermediate'] = features[is_inlier, model.embedding_dim :]
    if data.pinned:
        inlier_indices = is_inlier.cumsum(0).cpu() - 1
        options['pinned'] = inlier_indices[data.pinned.image_indices], data.pinned.rows.labels
    return options


def find_inliers(model: AdaptedCLIP, data: ClassificationDomainPair, features: Tensor) -> Tensor:
    """Return (N,) False for each target image that seems to belong to no class and has no label."""
    is_inlier = torch.ones_like(features[:, 0], dtype=torch.bool)
    if model.target_head:
        is_inlier = model.target_head.outliers(features) <= OUTLIER_THRESHOLD
    if data.pinned:
        is_inlier[data.pinned.image_indices] = True
    return is_inlier


def encode_domain(model: AdaptedCLIP, data: ClassificationDomainPair, domain: str) -> Tensor:
    """Return the (N, D) features of a domain's images, before VFR."""
    (extractor,) = model.get_extractors()
    if domain == SOURCE and model.target_head:
        extractor = model.get_frozen_extractor()  # without the target's levels
    features = data.feature_store.get_features(data.image_sources[domain], extractor)
    return features.to(model.towers.device)


class AgreementCheck(StageCheck[AdaptedCLIP, ClassificationDomainPair]):
    """Fails if the pseudo-labels rarely equal the teacher's own predictions."""

    def find_failure(self, model: AdaptedCLIP, data: ClassificationDomainPair) -> str | None:
        assert data.pseudo_labels is not None
        if model.get_active_head():  # its captions are those that gave the pseudo-labels
            images = model.refine_features(encode_domain(model, data, TARGET))
            predictions = (images @ model.compute_domain_vectors(None).T).argmax(1).cpu()
        else:
            target = data.image_sources[TARGET]
            _, predictions = predict_top_classes(model, data.feature_store, target)
        agreement = float((data.pseudo_labels.labels == predictions).float().mean())
        if agreement >= max(MIN_AGREEMENT, 1 / len(model.classes)):
            return None
        return (
            f"the pseudo-labels agree with only {agreement:.0%} of the model's own predictions. "
            "Check the class names and the target domain's word."
        )


class CoverageCheck(StageCheck[AdaptedCLIP, ClassificationDomainPair]):
    """Fails if the pseudo-labels cover less than `MIN_COVERAGE` of the classes."""

    def find_failure(self, model: AdaptedCLIP, data: ClassificationDomainPair) -> str | None:
        assert data.pseudo_labels is not None
        class_count = len(model.classes)
        counts = data.pseudo_labels.count_selected(class_count)
        covered_count = int((counts >= max(2, 0.1 * int(counts.sum()) / class_count)).sum())
        if covered_count >= MIN_COVERAGE * class_count:
            return None
        return (
            f'the pseudo-labels cover only {covered_count} of the {class_count} classes, so '
            'training would suppress the others. Check that the target images are of these '
            'classes, and name only the classes that occur.'
        )
