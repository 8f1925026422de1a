"""Classification's training data: cached features, or pixels where the image encoder trains."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmreclip.classification.datasets.feature_cache import FeatureStore
from mmreclip.classification.datasets.image_source import ImageSource
from mmreclip.classification.datasets.images import BaseClassificationDataset
from mmreclip.classification.datasets.soft_labels import expand_probabilities
from mmreclip.classification.models.base import CLIPClassifier
from mmreclip.classification.models.dapl import PROMPTS, AdaptedCLIP
from mmreclip.engine.domain_pair import AutoSchedule, DomainPairDataset, SampleSpec
from mmreclip.engine.model import SOURCE, TARGET, AdaptedModel
from mmreclip.engine.target_labels import TARGET_LABELS
from mmreclip.errors import InputError
from mmreclip.utils.splits import ImageSet


class ClassificationDomainPair(DomainPairDataset):
    """The images of each domain, and the source's labels.

    Args:
        loads_images: whether a batch holds pixels, because the image encoder trains.

    Attributes:
        source_labels: (N,) the class index of each source image.
        frozen_features: each domain's (N, d) features from the base model, after `prepare`.
    """

    def __init__(
        self,
        datasets: Mapping[str, BaseClassificationDataset],
        classes: Sequence[str],
        feature_store: FeatureStore,
        loads_images: bool,
    ) -> None:
        self.feature_store, self.preprocess = feature_store, feature_store.preprocess
        self.loads_images, self.class_count = loads_images, len(classes)
        self.image_sources: dict[str, ImageSource] = {}
        self.source_labels = torch.zeros(0, dtype=torch.long)
        self.frozen_features: dict[str, Tensor] = {}
        self._summaries = {}
        for domain, dataset in datasets.items():
            if domain == SOURCE:
                images, self.source_labels = dataset.select_labeled_images(classes)
                self._summaries[domain] = dataset.build_summary(images, classes, self.source_labels)
            else:
                images, _ = dataset.load_image_source()
                self._summaries[domain] = dataset.build_summary(images)
            self.image_sources[domain] = images
        self.image_sets = {
            domain: ImageSet(datasets[domain].path, images.names)
            for domain, images in self.image_sources.items()
            if images.are_files
        }
        self.sizes = {domain: len(images) for domain, images in self.image_sources.items()}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), 'feature_store': None}  # loader workers do not use it

    def describe(self) -> dict[str, dict[str, Any]]:
        return self._summaries | ({TARGET_LABELS: self.pinned.summary} if self.pinned else {})

    def compute_fingerprint(self) -> str:
        digests = [b''.join(images.digests) for images in self.image_sources.values()]
        content = b'|'.join([*digests, self.source_labels.numpy().tobytes()])
        return hashlib.sha256(content).hexdigest()[:16]

    def prepare(self, model: AdaptedModel) -> None:
        assert isinstance(model, CLIPClassifier)
        self.frozen_features = {
            domain: self.feature_store.get_features(images, model.get_frozen_extractor())
            for domain, images in self.image_sources.items()
        }

    def load_pixels(self, specs: Sequence[SampleSpec]) -> Tensor:
        """Return the preprocessed images, (N, 3, H, W)."""
        images = (self.image_sources[spec.domain].load_image(spec.image_index) for spec in specs)
        return torch.stack([self.preprocess(image) for image in images])


class DaPLDomainPair(ClassificationDomainPair):
    """Batches of `inputs`, `labels` and `prompts`, which are indices into `PROMPTS`."""

    auto_schedule = AutoSchedule({SOURCE: 5, TARGET: 3}, min_steps=300, max_steps=5000)

    has_soft_labels = False  # whether batches also have `targets`, (N, K) probabilities

    def prepare(self, model: AdaptedModel) -> None:
        assert isinstance(model, AdaptedCLIP)
        if not self.loads_images:
            super().prepare(model)
        if model.target_head and TARGET in self.sizes:  # its extractor may stretch the pixels
            self.frozen_features[TARGET] = self.feature_store.get_features(
                self.image_sources[TARGET], *model.get_extractors()
            )
        self.has_soft_labels = model.target_head is not None

    def get_pinned_fraction(self) -> float:
        """Pinned images are drawn a little more often: the pseudo-labels already reflect them."""
        return (
            min(0.5, 2 * len(self.pinned.image_indices) / self.sizes[TARGET]) if self.pinned else 0
        )

    def build_batch(self, specs: Sequence[SampleSpec]) -> dict[str, Tensor]:
        labels = {SOURCE: self.source_labels}
        if self.pseudo_labels:
            labels[TARGET] = self.pseudo_labels.labels
            is_selected = self.pseudo_labels.is_selected
            # A batch keeps its size, which the loss over all processes requires.
            specs = [
                spec._replace(image_index=_select_substitute(is_selected, spec))
                if spec.domain == TARGET and not is_selected[spec.image_index]
                else spec
                for spec in specs
            ]
        specs = sorted(specs, key=lambda spec: spec.domain)
        inputs, targets = [], []
        for domain in dict.fromkeys(spec.domain for spec in specs):
            domain_specs = [spec for spec in specs if spec.domain == domain]
            indices = torch.tensor([spec.image_index for spec in domain_specs])
            inputs.append(
                self.load_pixels(domain_specs)
                if self.loads_images
                else self.frozen_features[domain][indices]
            )
            targets.append(labels[domain][indices])
        # Until the target has been labeled, the source gets the domain-agnostic prompt.
        prompts = [PROMPTS.index(spec.domain if self.pseudo_labels else None) for spec in specs]
        batch = dict(
            inputs=torch.cat(inputs), labels=torch.cat(targets), prompts=torch.tensor(prompts)
        )
        return batch | self._build_targets(specs, batch['labels'])

    def _build_targets(self, specs: Sequence[SampleSpec], labels: Tensor) -> dict[str, Tensor]:
        rows = self.pseudo_labels
        if not self.has_soft_labels or self.is_online or not rows or rows.top_labels is None:
            return {}
        assert rows.top_scores is not None
        indices = [spec.image_index for spec in specs if spec.domain == TARGET]
        targets = F.one_hot(labels, self.class_count).float()
        targets[len(specs) - len(indices) :] = expand_probabilities(  # the source's rows are first
            rows.top_labels[indices], rows.top_scores[indices], self.class_count
        )
        return dict(targets=targets)


def _select_substitute(is_selected: Tensor, spec: SampleSpec) -> int:
    """Return the index of a selected target image, chosen by the sample's seed."""
    indices = is_selected.nonzero()[:, 0]
    if not len(indices):
        raise InputError('The pseudo-labeler selected no target image. Check dapl.labeller.')
    return int(indices[spec.seed % len(indices)])


class ReCLIPDomainPair(ClassificationDomainPair):
    """Omits the samples on which the branches disagree from each batch, without decoding them."""

    def build_batch(self, specs: Sequence[SampleSpec]) -> dict[str, Tensor | None]:
        assert self.pseudo_labels is not None
        specs = [spec for spec in specs if self.pseudo_labels.is_selected[spec.image_index]]
        indices = torch.tensor([spec.image_index for spec in specs], dtype=torch.long)
        return dict(
            inputs=self.load_pixels(specs) if specs and self.loads_images else None,
            frozen=self.frozen_features[TARGET][indices],
            labels=self.pseudo_labels.labels[indices],
            indices=indices,
        )
