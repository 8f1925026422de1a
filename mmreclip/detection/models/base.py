"""What every detector that the detection runner adapts has in common."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from mmdet.models.detectors import BaseDetector
from mmdet.structures import DetDataSample
from torch import Tensor, nn

from mmreclip.detection.models.glip.prompts import SEPARATOR, Phrase, build_phrases
from mmreclip.engine.model import SOURCE, TARGET, AdaptedModel
from mmreclip.errors import InputError, check_keys, check_number
from mmreclip.methods import contrast
from mmreclip.methods.low_rank import LowRankAdapters, list_adaptable_layers
from mmreclip.ops.precision import disable_autocast

MAX_RANK = 256

Wording = str | dict[str, str]  # the words, or their 'prefix', 'name' and 'suffix'
Wordings = Mapping[str, Wording] | Sequence[tuple[str, Wording]]


class AdaptationOptions(NamedTuple):
    """The constructor arguments that all adapted detectors share.

    Attributes:
        classes: the names in label order. A sample's own `text` takes precedence. The default
            for a closed head is all of its classes.
        wording: the detector's own words for a class, as a dict or pairs. A value may also be an
            entry of mmdet's `caption_prompt`.
        ptt: train a residual linear layer on the text features, if there are any.
        vfr: train one on each level of image features (VFR+).
        backbone_rank: the rank of residuals that train inside the image backbone. 0 is none.
        domain_prompts: prefix each domain's prompt with `template`, if the detector reads text.
        source_domain, target_domain: the domains' words. Without one the prompt has no prefix.
        template: the prefix, with `{}` for the domain's word.
        restore_contrast: let stage 2 enable contrast restoration for a low-contrast target.
        overlap_decay: once training begins, lower the scores of boxes that overlap better ones.
        trainable: the names of submodules that train with the adapters, or 'all'.
    """

    classes: Sequence[str] = ()
    wording: Wordings = ()
    ptt: bool = True
    vfr: bool = True
    backbone_rank: int = 0
    domain_prompts: bool = True
    source_domain: str | None = None
    target_domain: str | None = None
    template: str = 'a {} photo of '
    restore_contrast: bool = False
    overlap_decay: bool = False
    trainable: Sequence[str] = ()


class BaseAdaptedDetector(AdaptedModel, BaseDetector):
    """An mmdet detector with frozen base weights and trainable adapters.

    `predict` gives each sample `pred_instances` with `bboxes`, `scores`, `labels` and
    `label_names`. `loss` reads `gt_instances`, `ignored_instances` and the metainfo `domain`.

    Attributes:
        upstream_arguments: the architecture's config, which a checkpoint stores.
        has_inclusive_corners: whether `loss` takes boxes whose x2 and y2 are 1 less than in xyxy.
        score_scale: the size of a confident score, relative to that of most detectors.
        contrast_gain: a scalar buffer for contrast restoration, or None if that is disabled.
        decay: a scalar buffer with the rate of overlap decay, or None if that is disabled.
        score_thresholds: a (K,) buffer with each class's lowest confident score, or None if the
            model's score scale is known.
    """

    upstream_arguments: dict[str, Any]
    has_inclusive_corners = False
    score_scale = 1.0
    contrast_gain: Tensor | None
    decay: Tensor | None
    score_thresholds: Tensor | None

    def set_prompts(self, options: AdaptationOptions) -> None:
        """Store the options that determine the prompts."""
        self.classes, self.wording = tuple(options.classes), dict(options.wording)
        check_keys(self.wording, self.classes or self.wording, 'model.wording')
        self.template = options.template
        words = {SOURCE: options.source_domain, TARGET: options.target_domain}
        self.domain_words = words if options.domain_prompts else dict.fromkeys(words)

    def attach_backbone_adapters(self, options: AdaptationOptions, backbone: nn.Module) -> None:
        """Add `self.lora`. Call it once the base weights are loaded and hashed."""
        rank = options.backbone_rank
        check_number(rank, 'model.backbone_rank', 0, MAX_RANK, is_integer=True)
        self.lora = LowRankAdapters(list_adaptable_layers(backbone) if rank else [], rank)

    def register_calibration(
        self, options: AdaptationOptions, score_thresholds: Tensor | None = None
    ) -> None:
        """Register the buffers that a checkpoint stores with the adapters."""
        self.register_buffer('contrast_gain', torch.ones(()) if options.restore_contrast else None)
        self.register_buffer('decay', torch.zeros(()) if options.overlap_decay else None)
        self.register_buffer('score_thresholds', score_thresholds)
        self._contrast_state: tuple[object, bool] = None, False

    def enable_postprocessing(self) -> None:
        if self.decay is not None:
            self.decay.fill_(1)

    def check_loss(self) -> None:
        """Refuse a model that cannot be trained from boxes alone."""

    def enable_other_classes(self) -> tuple[str, ...]:
        """Make `predict` report every class of a closed head, and return the names by label."""
        return self.classes

    def get_prompt_settings(self) -> dict[str, Any]:
        return dict(
            classes=list(self.classes),
            wording=self.wording,
            template=self.template,
            source_domain=self.domain_words[SOURCE],
            target_domain=self.domain_words[TARGET],
        )

    def get_domain_prefix(self, domain: str | None) -> str:
        """Return the text that precedes the prompt of `domain`. It is empty for None."""
        word = self.domain_words[domain] if domain else None
        return self.template.replace('{}', word) if word else ''

    def build_phrases(
        self, classes: Sequence[str], domain: str | None, caption_prompt: dict | None = None
    ) -> tuple[Phrase, ...]:
        """Return the prompt of `domain`, or the domain-agnostic prompt for None."""
        wording = {
            name: {'name': words} if isinstance(words, str) else words
            for name, words in self.wording.items()
        }
        prefix = self.get_domain_prefix(domain)
        return build_phrases(classes, prefix, {**wording, **(caption_prompt or {})})

    def get_class_names(self, sample: DetDataSample) -> Sequence[str]:
        """Return the names in the sample's own `text`, or else `classes`."""
        text = sample.get('text') or self.classes
        if isinstance(text, str):
            text = [name for name in text.strip(SEPARATOR).split(SEPARATOR) if name]
        if not text:
            raise InputError(
                'No class names: model.classes is empty and the data sample has no text field.'
            )
        return text

    def standardize_image(self, image: Tensor) -> Tensor:
        """Convert a preprocessed (3, H, W) image to the units of `methods.contrast`."""
        return image

    def unstandardize_image(self, image: Tensor) -> Tensor:
        """Invert `standardize_image`."""
        return image

    def restore_contrast(self, batch_inputs: Tensor, samples: Sequence[DetDataSample]) -> Tensor:
        """Apply `contrast_gain` to a preprocessed (B, 3, H, W) batch, except to its padding."""
        if (gain := self.contrast_gain) is None or not self._exceeds_one(gain):
            return batch_inputs
        restored = batch_inputs.clone()
        with disable_autocast(restored):
            for image, sample in zip(restored, samples, strict=True):
                height, width = sample.get('img_shape', image.shape[1:])
                content = self.standardize_image(image[:, :height, :width])
                content = contrast.restore_contrast(content, gain)
                image[:, :height, :width] = self.unstandardize_image(content)
        return restored

    def _exceeds_one(self, gain: Tensor) -> bool:
        """Read `gain` only after it has changed, since a read synchronizes the GPU."""
        if self._contrast_state[0] != (key := (gain.data_ptr(), gain._version)):
            self._contrast_state = key, bool(gain > 1)
        return self._contrast_state[1]
