"""Prediction with an adapted classifier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from mmengine import ConfigDict
from mmengine.registry import MODELS
from PIL import Image
from torch import Tensor

from mmreclip.classification.evaluation.outputs import draw_label
from mmreclip.classification.models.base import CLIPClassifier, FeatureExtractor
from mmreclip.classification.models.encoders.base import ImageTextEncoder
from mmreclip.classification.models.encoders.open_clip_encoder import OpenCLIPEncoder
from mmreclip.engine.predictor import Predictor
from mmreclip.storage.stored_types import get_stored_model_class, sanitize_stored_config
from mmreclip.utils.images import read_image


@dataclass
class ClassificationResult:
    """One image's most likely class."""

    label: str
    score: float
    probabilities: np.ndarray = field(repr=False)  # in the order of the predictor's `classes`
    path: Path | None
    image: Image.Image | None = field(repr=False)  # kept only if there is no file to read again
    outlier_score: float | None = None  # above 0.5 if it seems to belong to no class

    def draw(self) -> Image.Image:
        """Return the image with its label on it."""
        image = self.image or read_image(self.path or '')
        return draw_label(image, int(self.probabilities.argmax()), self.label, self.score)


def build_stored_classifier(setup: ConfigDict, weights: str | None) -> CLIPClassifier:
    """Build the model of a checkpoint's `setup`, without its adaptation."""
    stored = dict(setup.model)
    stored.pop('data_preprocessor', None)  # it is never built
    model_class = get_stored_model_class(stored.pop('type'), MODELS, CLIPClassifier)
    # Runs that store no encoder used open_clip.
    stored['encoder'] = dict(stored.get('encoder') or dict(type=OpenCLIPEncoder.__name__))
    encoder_type = stored['encoder'].pop('type', None)
    encoder_class = get_stored_model_class(encoder_type, MODELS, ImageTextEncoder)  # type: ignore[type-abstract]
    arguments = sanitize_stored_config(stored, [MODELS])
    arguments['encoder']['type'] = encoder_class
    return model_class(**encoder_class.resolve_stored_arguments(arguments, weights))


class Classifier(Predictor[ClassificationResult]):
    """A stored run's classifier, which `mmreclip.load` returns."""

    model: CLIPClassifier
    batch_size = 32

    def build_model(self, weights: str | None) -> CLIPClassifier:
        return build_stored_classifier(self.setup, weights)

    @cached_property
    def _functions(self) -> tuple[list[FeatureExtractor], Callable[..., Tensor], Callable | None]:
        model = self.model
        with torch.no_grad():
            return model.get_extractors(), model.build_head(), model.build_outlier_scorer()

    def compute_outputs(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return (N, K) logits and (N,) outlier scores for (N, 3, H, W) preprocessed images.

        The scores are None unless the run fitted a target head. Class vectors are cached.
        """
        extractors, head, outlier_scorer = self._functions
        features = [extractor.extract(pixels) for extractor in extractors]
        return head(*features), outlier_scorer(*features) if outlier_scorer else None

    def predict(
        self, images: Sequence[Image.Image], paths: Sequence[Path | None]
    ) -> list[ClassificationResult]:
        pixels = torch.stack([self.model.towers.preprocess(image) for image in images])
        logits, outlier_scores = self.compute_outputs(pixels.to(self.model.towers.device))
        rows = logits.softmax(1).cpu().numpy()
        scores = [None] * len(rows) if outlier_scores is None else outlier_scores.tolist()
        return [
            ClassificationResult(
                label=self.classes[row.argmax()],
                score=float(row.max()),
                probabilities=row,
                path=path,
                image=None if path else image,
                outlier_score=outlier_score,
            )
            for row, image, path, outlier_score in zip(rows, images, paths, scores, strict=True)
        ]
