"""CLIP with DaPL's adapters and domain prompts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from PIL import Image
from torch import Tensor, nn

from mmreclip.classification.models.base import CLIPClassifier, FeatureExtractor
from mmreclip.classification.models.target_head import TargetHead
from mmreclip.engine.distributed import gather_with_gradient
from mmreclip.engine.model import SOURCE, TARGET
from mmreclip.errors import check_keys
from mmreclip.methods.adapters import ResidualLinear, ResidualVector
from mmreclip.methods.contrastive import compute_contrastive_loss
from mmreclip.methods.levels import apply_levels
from mmreclip.methods.mean_teacher import get_trainable_parameters
from mmreclip.ops.precision import disable_autocast
from mmreclip.storage.weights import hash_state_dict
from mmreclip.utils.settings import get_argument_names

PROMPTS = (None, SOURCE, TARGET)  # a batch names each sample's prompt by its index here


@MODELS.register_module()
class AdaptedCLIP(CLIPClassifier):
    """Takes the arguments of `CLIPClassifier`, and these. Untrained, it is zero-shot CLIP.

    Args:
        ptt: train a residual linear layer on the class vectors.
        vfr: train a vector that is added to the image features, or with 'linear' a whole layer.
        domain_prompts: put each domain's word in the templates' `{domain}`.
        source_domain, target_domain: those words.
        trainable: other modules to train, such as `['towers.clip.visual']`, or 'all'.
        target_head: in stage 3 train a `TargetHead`, and keep PTT and VFR as stage 1 left them.
            It needs frozen encoders, so `trainable` disables it.
    """

    def __init__(
        self,
        ptt: bool = True,
        vfr: bool | str = True,
        domain_prompts: bool = True,
        source_domain: str | None = None,
        target_domain: str | None = None,
        trainable: Sequence[str] = (),
        target_head: bool = False,
        **kwargs: Any,
    ) -> None:
        check_keys(
            kwargs, get_argument_names(CLIPClassifier) + get_argument_names(AdaptedCLIP), 'model'
        )
        super().__init__(**kwargs)
        words = (None, source_domain, target_domain) if domain_prompts else (None,) * 3
        self.domain_words = dict(zip(PROMPTS, words, strict=True))
        self.embedding_dim = dim = self.get_embedding_dim()
        self.ptt = ResidualLinear(dim) if ptt else nn.Identity()
        self.vfr = (
            (ResidualLinear if vfr == 'linear' else ResidualVector)(dim) if vfr else nn.Identity()
        )
        self.target_head = self._build_target_head() if target_head and not trainable else None
        adapters = dict(ptt=ptt, vfr=vfr, target_head=self.target_head)
        self.set_trainable([name for name, is_used in adapters.items() if is_used], trainable)
        for parameter in self.towers.get_logit_parameters():
            parameter.requires_grad_(False)
        self.trains_image_encoder = bool(_select_trainable(self.towers.get_image_parameters()))
        self.trains_text_encoder = bool(_select_trainable(self.towers.get_text_parameters()))

    @torch.no_grad()
    def _build_target_head(self) -> TargetHead:
        pixels = self.towers.preprocess(Image.new('RGB', (32, 32)))[None].to(self.towers.device)
        feature_dim = self.towers.encode_with_intermediate(pixels).shape[1]
        return TargetHead(len(self.classes), self.get_embedding_dim(), feature_dim)

    def get_active_head(self) -> TargetHead | None:
        """Return the target head if it has been fitted to a target."""
        return self.target_head if self.target_head and self.target_head.is_active else None

    def get_adapted_tensors(self) -> dict[str, Tensor]:
        buffers = self.target_head.named_buffers('target_head') if self.target_head else ()
        return {**super().get_adapted_tensors(), **dict(buffers)}

    def get_prompt_settings(self) -> dict[str, Any]:
        words = {f'{domain}_domain': self.domain_words[domain] for domain in (SOURCE, TARGET)}
        return {**super().get_prompt_settings(), **words}

    def get_frozen_extractor(self, levels: Tensor | None = None) -> FeatureExtractor:
        """With a target head, the features include the intermediate ones.

        Args:
            levels: for `apply_levels`, before the encoder.
        """
        extractor = super().get_frozen_extractor()
        if self.target_head:
            extractor = extractor._replace(width=None)
        if levels is None or not levels.any():
            return extractor
        key, levels = f'{hash_state_dict(dict(levels=levels))[:12]}-{extractor.key}', levels.clone()
        encode = extractor.encode
        return extractor._replace(encode=lambda x: encode(apply_levels(x, levels)), key=key)

    def get_extractors(self) -> list[FeatureExtractor]:
        if not self.trains_image_encoder:
            return [
                self.get_frozen_extractor(self.target_head.levels if self.target_head else None)
            ]
        key = hash_state_dict(_select_trainable(self.towers.get_image_parameters()))
        return [FeatureExtractor(self.towers.encode_images, key)]

    def encode_inputs(self, inputs: Tensor) -> Tensor:
        """Return (N, d) features for a batch's `inputs`: pixels if the image encoder trains."""
        return self.towers.encode_images(inputs) if self.trains_image_encoder else inputs

    def refine_features(self, features: Tensor) -> Tensor:
        """Apply VFR to the embedding in (N, D) image features, and return (N, d) unit vectors."""
        with disable_autocast(features):
            return F.normalize(self.vfr(features[:, : self.embedding_dim]), dim=1)

    def _encode_classes(self, domain: str | None, labels: Tensor | None = None) -> Tensor:
        """Return a domain's (K, d) class vectors before PTT, at least in the rows `labels`."""
        domain_word = self.domain_words[domain]
        if self.trains_text_encoder:
            return self.compute_class_vectors(self.towers.encode_texts, domain_word, labels=labels)
        return self.get_frozen_vectors(domain_word)

    def _apply_ptt(self, vectors: Tensor) -> Tensor:
        with disable_autocast(vectors):
            return F.normalize(self.ptt(vectors), dim=1)

    def get_class_vectors(self) -> Tensor:
        """Return the (K, d) class vectors that prediction uses."""
        head = self.get_active_head()
        return head.class_vectors if head else self.compute_domain_vectors(self.domain)

    def compute_domain_vectors(self, domain: str | None) -> Tensor:
        """Return the (K, d) class vectors of a domain's prompts, after PTT."""
        return self._apply_ptt(self._encode_classes(domain))

    def build_head(self) -> Callable[..., Tensor]:
        vectors = self.get_class_vectors() * self.towers.get_logit_scale()
        bias = self.towers.get_logit_bias()
        head = self.get_active_head()

        def compute_logits(features: Tensor) -> Tensor:
            logits = self.refine_features(features) @ vectors.T
            return (head(features, logits.detach()) if head else logits) + bias

        return compute_logits

    def build_outlier_scorer(self) -> Callable[..., Tensor] | None:
        return head.outliers if (head := self.get_active_head()) else None

    def loss(  # type: ignore[override]
        self, inputs: Tensor, labels: Tensor, prompts: Tensor, targets: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Return the cross-entropy of an active target head, or else the contrastive loss.

        Args:
            targets: (N, K) probabilities, which the head fits in place of `labels`.
        """
        if not self.target_head:
            return dict(loss=self._compute_contrastive_loss(inputs, labels, prompts))
        if self.target_head.is_active:
            with disable_autocast(inputs):
                logits = self.build_head()(inputs)
                loss = F.cross_entropy(logits, labels if targets is None else targets)
            loss = loss + self.target_head.compute_penalty()
        else:
            loss = self._compute_contrastive_loss(inputs, labels, prompts)
        # Distributed training expects a gradient for the adapters of the other stage too.
        parameters = get_trainable_parameters(self).values()
        return dict(loss=loss + 0 * sum(each.flatten()[0] for each in parameters))

    def _compute_contrastive_loss(self, inputs: Tensor, labels: Tensor, prompts: Tensor) -> Tensor:
        """Return the contrastive loss of Eq. 4 over the batches of all processes.

        Args:
            inputs: (N, d) features, or (N, 3, H, W) pixels if the image encoder trains.
            labels: (N,) class indices.
            prompts: (N,) indices into `PROMPTS`.
        """
        images = self.refine_features(self.encode_inputs(inputs))
        texts = torch.zeros_like(images)
        for prompt_index in prompts.unique().tolist():
            rows = prompts == prompt_index
            texts[rows] = self._encode_classes(PROMPTS[prompt_index], labels[rows])[labels[rows]]
        # Two domains with the same word, or with none, have the same captions.
        words = list(self.domain_words.values())
        has_domain = any('{domain}' in template for template in self.templates)
        word_indices = prompts.new_tensor([words.index(word) * has_domain for word in words])
        columns = (images, self._apply_ptt(texts), labels * len(PROMPTS) + word_indices[prompts])
        images, texts, caption_ids = map(gather_with_gradient, columns)
        with disable_autocast(images):
            scale = self.towers.get_logit_scale()
            return compute_contrastive_loss(images, texts, caption_ids, scale)


def _select_trainable(parameters: Mapping[str, nn.Parameter]) -> dict[str, nn.Parameter]:
    return {name: value for name, value in parameters.items() if value.requires_grad}
