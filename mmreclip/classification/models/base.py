"""The base class of both classification methods: class vectors and MMPretrain's interface."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmengine.structures import BaseDataElement
from PIL import Image
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from mmreclip.classification.models.encoders.base import Tokens
from mmreclip.classification.models.encoders.builder import build_encoder
from mmreclip.classification.models.prompts import format_caption, humanize_class_name
from mmreclip.engine.model import AdaptedModel
from mmreclip.errors import InputError, check_keys
from mmreclip.ops.precision import disable_autocast

MAX_CLASSES = 25_000  # ImageNet-21k fits
CAPTION_BATCH_SIZE = 256

Wording = str | Sequence[str]


class FeatureExtractor(NamedTuple):
    """A function from preprocessed images to features, and its feature cache key.

    Attributes:
        width: the number of leading columns that the model uses. None is all.
    """

    encode: Callable[[Tensor], Tensor]
    key: str
    is_frozen: bool = False
    width: int | None = None

    def extract(self, pixels: Tensor) -> Tensor:
        """Return the features that the model uses, for (N, 3, H, W) preprocessed images."""
        return self.encode(pixels)[:, : self.width]


class CLIPClassifier(AdaptedModel):
    """Scores images against the mean of each class's captions.

    Args:
        classes: the names in label order.
        name: the base model: an open_clip architecture, or a hub id or directory in the format of
            open_clip or transformers. `transformers:NAME` selects that format.
        weights, revision, quick_gelu, preprocess: see `OpenCLIPEncoder` and `TransformersEncoder`.
        encoder: the config of a registered `ImageTextEncoder`, which also receives those of the
            five arguments above that are set. By default the files of `name` select the class.
        wording: a dict or pairs that give a class a phrase, or several synonyms, for its captions.
        templates: captions with `{}` for the class, and `{domain}` for DaPL's domain word.
        data_preprocessor: unused. Images always get the encoder's own preprocessing.

    Attributes:
        towers: the `ImageTextEncoder`. Stored tensor names start with this attribute's name.
    """

    supported_precisions = (*AdaptedModel.supported_precisions, 'int8')

    def __init__(
        self,
        *,
        classes: Sequence[str],
        name: str | None = None,
        weights: str | None = None,
        revision: str | None = None,
        quick_gelu: bool | None = None,
        preprocess: str | Mapping[str, Any] | None = None,
        encoder: Mapping[str, Any] | None = None,
        wording: Mapping[str, Wording] | Sequence[tuple[str, Wording]] = (),
        templates: Sequence[str] = ('a {domain} photo of a {}.',),
        data_preprocessor: dict | None = None,
    ) -> None:
        super().__init__()
        if isinstance(classes, str) or not 2 <= len(classes) <= MAX_CLASSES:
            raise InputError(
                f'A classifier needs a list of 2 to {MAX_CLASSES} classes. Set --classes or '
                'model.classes.'
            )
        self.classes = tuple(map(str, classes))
        self.wording = {k: [v] if isinstance(v, str) else list(v) for k, v in dict(wording).items()}
        check_keys(self.wording, self.classes, 'model.wording')
        self.templates = [templates] if isinstance(templates, str) else list(templates)
        if not self.format_captions(0):
            raise InputError("model.templates is empty. Give one, such as 'a photo of a {}.'.")
        self.towers = build_encoder(
            encoder,
            name=name,
            weights=weights,
            revision=revision,
            quick_gelu=quick_gelu,
            preprocess=preprocess,
        )
        self.base_hash = self.towers.base_hash
        self._tokens: dict[tuple, tuple[Tokens, Tensor]] = {}
        self._frozen_vectors: dict[tuple, Tensor] = {}

    def set_precision(self, precision: str) -> None:
        super().set_precision(precision)
        self.towers.precision = self.precision

    def load_adaptation(self, state: dict[str, Any], origin: object) -> None:
        if self.base_hash != state['base'] and (
            explanation := self.towers.explain_base_hash(state['base'])
        ):
            raise InputError(f'{origin} {explanation}')
        super().load_adaptation(state, origin)

    def get_prompt_settings(self) -> dict[str, Any]:
        return dict(classes=list(self.classes), wording=self.wording, templates=self.templates)

    def format_captions(
        self, label: int, domain_word: str | None = None, templates: Sequence[str] = ()
    ) -> list[str]:
        """Return every template filled with every synonym of class `label`.

        Args:
            templates: to use in place of the model's own.
        """
        names = self.wording.get(self.classes[label]) or [humanize_class_name(self.classes[label])]
        return [
            format_caption(template, name, domain_word)
            for name in names
            for template in templates or self.templates
        ]

    def compute_class_vectors(
        self,
        encode: Callable[[Tokens], Tensor],
        domain_word: str | None = None,
        prefix: str = '',
        labels: Tensor | None = None,
    ) -> Tensor:
        """Return the normalized mean of each class's caption features, (K, d).

        Args:
            encode: maps n tokenized captions to (n, d) unit features.
            domain_word: fills the templates' `{domain}`.
            prefix: is prepended to every caption.
            labels: the class indices to compute, if not all. Other rows are zero.
        """
        tokens, caption_labels = self._tokenize_captions(domain_word, prefix)
        rows = torch.arange(len(caption_labels), device=caption_labels.device)
        if labels is not None:
            rows = rows[torch.isin(caption_labels, labels)]
        batches = [
            {key: value[batch_rows] for key, value in tokens.items()}
            for batch_rows in rows.split(CAPTION_BATCH_SIZE)
        ]
        if len(batches) > 1 and torch.is_grad_enabled():  # keeps one batch's activations at a time
            encode = partial(checkpoint, encode, use_reentrant=False)
        features = torch.cat([encode(batch) for batch in batches])
        sums = features.new_zeros(len(self.classes), features.shape[1])
        return F.normalize(sums.index_add(0, caption_labels[rows], features), dim=1)

    def _tokenize_captions(self, domain_word: str | None, prefix: str) -> tuple[Tokens, Tensor]:
        """Return the tokens and the class indices of all captions. The result is cached."""
        device = self.towers.device
        key = (domain_word, prefix, device)
        if key not in self._tokens:
            pairs = [
                (prefix + caption, label)
                for label in range(len(self.classes))
                for caption in self.format_captions(label, domain_word)
            ]
            captions, labels = zip(*pairs, strict=True)
            with torch.inference_mode(False):
                tokens = {k: v.to(device) for k, v in self.towers.tokenize(captions).items()}
                self._tokens[key] = tokens, torch.tensor(labels, device=device)
        return self._tokens[key]

    def get_frozen_vectors(self, domain_word: str | None = None) -> Tensor:
        """Return the base model's (K, d) class vectors, which are computed once."""
        key = (domain_word, self.towers.device)
        if key not in self._frozen_vectors:
            with (
                torch.inference_mode(False),
                torch.no_grad(),
                disable_autocast(next(self.parameters())),
            ):
                vectors = self.compute_class_vectors(self.towers.encode_texts, domain_word)
            self._frozen_vectors[key] = vectors
        return self._frozen_vectors[key]

    def get_frozen_extractor(self) -> FeatureExtractor:
        """Return the base model's image encoder, whose features are cached on disk.

        The cache also holds the intermediate features, so that one pass serves every recipe.
        """
        key, dim = f'{self.precision}-{self.base_hash}', self.get_embedding_dim()
        return FeatureExtractor(self.towers.encode_with_intermediate, key, True, dim)

    def get_embedding_dim(self) -> int:
        """Return d, the width of the space that images and captions share."""
        return self.get_frozen_vectors().shape[1]

    def get_extractors(self) -> list[FeatureExtractor]:
        """Return one extractor for each argument of the function from `build_head`."""
        raise NotImplementedError

    def build_head(self) -> Callable[..., Tensor]:
        """Return the function from each extractor's (N, d) features to (N, K) logits.

        It holds the current class vectors, so it does not call the text encoder.
        """
        raise NotImplementedError

    def build_outlier_scorer(self) -> Callable[..., Tensor] | None:
        """Return the function from the same features to (N,) outlier scores, if one is fitted."""
        return None

    def loss(self, **batch: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def forward(
        self,
        inputs: Any = None,
        data_samples: Sequence[BaseDataElement] | None = None,
        mode: str = 'tensor',
        **batch: Tensor,
    ) -> Any:
        """Implement MMPretrain's modes: 'tensor' gives (N, K) logits, and 'predict' data samples.

        Args:
            inputs: N images of (3, H, W): preprocessed floats, or uint8 BGR from its pipelines.
            batch: the other arguments of `loss`, for the mode 'loss'.
        """
        if mode == 'loss':
            return self.loss(inputs=inputs, **batch)
        if inputs[0].dtype == torch.uint8:
            images = (
                Image.fromarray(image.flip(0).permute(1, 2, 0).cpu().numpy()) for image in inputs
            )
            inputs = [self.towers.preprocess(image) for image in images]
        pixels = torch.stack(list(inputs)).to(self.towers.device)
        logits = self.build_head()(*(each.extract(pixels) for each in self.get_extractors()))
        if mode == 'tensor':
            return logits
        samples = data_samples or [BaseDataElement() for _ in logits]
        for sample, scores in zip(samples, logits.detach().softmax(1), strict=True):
            sample.pred_score, sample.pred_label = scores, scores.argmax(0, keepdim=True)
        return samples
