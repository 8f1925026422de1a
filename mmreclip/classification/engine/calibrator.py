"""Fitting a target head's pixel levels, outlier detector and captions, without labels."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from mmreclip.classification.datasets.domain_pair import ClassificationDomainPair
from mmreclip.classification.engine.pseudo_labeler import encode_domain, find_inliers
from mmreclip.classification.models.base import CAPTION_BATCH_SIZE
from mmreclip.classification.models.dapl import AdaptedCLIP
from mmreclip.classification.models.prompt_bank import GENERIC_SUBJECTS, TEMPLATES
from mmreclip.engine.model import SOURCE, TARGET
from mmreclip.engine.pseudo_labeling import TargetCalibrator
from mmreclip.engine.run_log import RunLog
from mmreclip.engine.sampler import select_evenly_spaced
from mmreclip.methods.levels import estimate_levels
from mmreclip.methods.prompt_selection import compute_logit_correlation, compute_mutual_information
from mmreclip.storage.run_files import OUTLIER_THRESHOLD

LEVELS_SAMPLE_SIZE, LEVELS_PIXEL_STRIDE = 128, 8
MIN_T_STATISTIC = 3.0  # of the gain in similarity to the best class, for the stretch to be used
RANKING_CLASS_COUNT, RANKING_IMAGE_COUNT = 16, 2048  # templates are ranked on these
SELECTED_TEMPLATE_COUNT = 8
MIN_CORRELATION = 0.5  # of a template's logits with those of the model's own prompts
OWN_PROMPT_WEIGHT, TRAINED_PROMPT_WEIGHT = (
    0.5,
    1.0,
)  # relative to the mean of the selected templates
# Other templates are used if the target is large, or if they are clearly more informative.
MIN_IMAGES_PER_CLASS, MIN_INFORMATION_RATIO = 10, 1.2


class TargetHeadCalibrator(TargetCalibrator[AdaptedCLIP, ClassificationDomainPair]):
    """Activates `model.target_head`."""

    @torch.no_grad()
    def calibrate(
        self, model: AdaptedCLIP, data: ClassificationDomainPair, run_log: RunLog
    ) -> None:
        head, has_source = model.target_head, SOURCE in data.sizes
        assert head is not None
        head.reset()
        vectors = model.compute_domain_vectors(TARGET)
        if has_source:  # stage 1 trained the domain-agnostic prompts
            vectors = F.normalize(vectors + model.compute_domain_vectors(None), dim=1)
        generic_captions = [[f'a photo of a {subject}.'] for subject in GENERIC_SUBJECTS]
        scale = model.towers.get_logit_scale()
        generic_vectors = scale * _encode_captions(model, generic_captions)
        frozen_vectors = scale * model.get_frozen_vectors(model.domain_words[TARGET])
        features = encode_domain(model, data, TARGET)
        head.outliers.fit(features, frozen_vectors, generic_vectors)
        if (levels := _choose_levels(model, data, features, vectors)) is not None:
            head.levels.copy_(levels)
            gains = ', '.join(f'{gain:.2f}' for gain in levels[0].tolist())
            run_log.add_note(f'The contrast of red, green and blue is stretched by {gains}.')
            features = encode_domain(model, data, TARGET)
            head.outliers.fit(features, frozen_vectors, generic_vectors)
        data.prepare(model)
        features = features[find_inliers(model, data, features)]
        if outlier_count := data.sizes[TARGET] - len(features):
            run_log.add_note(
                f'{outlier_count} of the {data.sizes[TARGET]} target images seem to belong to no '
                'class, and are not trained on. The report shows them.'
            )
        images = model.refine_features(features)
        if templates := _choose_templates(model, images, vectors):
            captions = [model.format_captions(k, templates=templates) for k in range(len(vectors))]
            weight = TRAINED_PROMPT_WEIGHT if has_source else OWN_PROMPT_WEIGHT
            vectors = F.normalize(_encode_captions(model, captions) + weight * vectors, dim=1)
            run_log.results.protocol['templates'] = templates
        head.activate(features, vectors)


def _choose_levels(
    model: AdaptedCLIP, data: ClassificationDomainPair, features: Tensor, vectors: Tensor
) -> Tensor | None:
    """Return the inliers' levels, if they bring a sample's (N, D) `features` nearer to a class."""
    assert model.target_head is not None
    inliers = (model.target_head.outliers(features) <= OUTLIER_THRESHOLD).nonzero()[:, 0]
    indices = inliers[select_evenly_spaced(len(inliers), LEVELS_SAMPLE_SIZE)].tolist()
    images, preprocess = data.image_sources[TARGET], model.towers.preprocess
    pixels = torch.stack([preprocess(images.load_image(index)) for index in indices])
    black, white = (
        preprocess(Image.new('RGB', (32, 32), color)).flatten(1).median(1).values
        for color in ('black', 'white')
    )
    stride = LEVELS_PIXEL_STRIDE
    levels = estimate_levels(pixels[..., ::stride, ::stride], black, white)
    if levels is None:
        return None
    levels = levels.to(vectors.device)
    extractor = model.get_frozen_extractor(levels)
    stretched = torch.cat([extractor.extract(each.to(vectors.device)) for each in pixels.split(32)])
    before, after = (
        (model.refine_features(each) @ vectors.T).amax(1) for each in (features[indices], stretched)
    )
    gains = after - before
    is_better = gains.mean() * len(gains) ** 0.5 > MIN_T_STATISTIC * gains.std(correction=0)
    return levels if is_better and len(gains) >= MIN_IMAGES_PER_CLASS else None


def _choose_templates(model: AdaptedCLIP, images: Tensor, vectors: Tensor) -> list[str]:
    """Return the best of `TEMPLATES` for (N, d) `images`, or none if (K, d) `vectors` should stay.

    They are ranked on the most frequent classes, so the cost does not grow with K.
    """
    is_large = len(images) >= MIN_IMAGES_PER_CLASS * len(vectors)
    images = images[select_evenly_spaced(len(images), RANKING_IMAGE_COUNT)]
    predictions = (images @ vectors.T).argmax(1)
    counts = predictions.bincount(minlength=len(vectors))
    labels = counts.argsort(descending=True, stable=True)[:RANKING_CLASS_COUNT]
    images = images[torch.isin(predictions, labels)]
    captions = [
        model.format_captions(label, templates=[template])
        for template in TEMPLATES
        for label in labels.tolist()
    ]
    candidates = _encode_captions(model, captions).unflatten(0, (len(TEMPLATES), len(labels)))
    images = model.towers.get_logit_scale() * images
    logits, own_logits = images @ candidates.mT, images @ vectors[labels].T
    # A template that the text encoder misreads can give confident predictions too.
    indices = (compute_logit_correlation(logits, own_logits) > MIN_CORRELATION).nonzero()[:, 0]
    if len(indices) < SELECTED_TEMPLATE_COUNT:
        return []
    best = compute_mutual_information(logits[indices]).topk(SELECTED_TEMPLATE_COUNT)
    min_information = MIN_INFORMATION_RATIO * compute_mutual_information(own_logits)
    if is_large or best.values.mean() > min_information:
        return [TEMPLATES[index] for index in indices[best.indices].tolist()]
    return []


def _encode_captions(model: AdaptedCLIP, groups: Sequence[Sequence[str]]) -> Tensor:
    """Return the (len(groups), d) normalized mean of each group of captions."""
    captions, encoder = [caption for group in groups for caption in group], model.towers
    features = torch.cat(
        [
            encoder.encode_texts(encoder.tokenize(captions[start : start + CAPTION_BATCH_SIZE]))
            for start in range(0, len(captions), CAPTION_BATCH_SIZE)
        ]
    )
    means = [each.mean(0) for each in features.split([len(group) for group in groups])]
    return F.normalize(torch.stack(means), dim=1)
