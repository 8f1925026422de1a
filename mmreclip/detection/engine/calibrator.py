"""Calibrating a detector's contrast restoration and BatchNorm statistics on the target."""

from collections.abc import Sequence

import torch
from mmengine.dataset import pseudo_collate
from mmengine.dist import broadcast
from torch import Tensor

from mmreclip.detection.datasets.domain_pair import DetectionDomainPair
from mmreclip.detection.engine.score_thresholds import estimate_thresholds
from mmreclip.detection.models.base import BaseAdaptedDetector
from mmreclip.detection.models.wrapper import DomainAdaptiveDetector
from mmreclip.engine.model import TARGET
from mmreclip.engine.pseudo_labeling import TargetCalibrator
from mmreclip.engine.run_log import RunLog
from mmreclip.engine.sampler import select_evenly_spaced
from mmreclip.methods.contrast import estimate_gain

NUM_SAMPLE_IMAGES = 24
MIN_GAIN = 1.5  # below this the target is as clear as most photographs
NORM_FRACTIONS = (0.25, 0.5, 1.0)  # of the way from the stored statistics to the target's
MIN_COUNT_RATIO = 1.1  # by which each fraction must multiply the count of confident boxes


class ContrastCalibrator(TargetCalibrator[BaseAdaptedDetector, DetectionDomainPair]):
    """Sets the model's `contrast_gain`. See `choose_gain` for `score_threshold`."""

    def __init__(self, score_threshold: float | None) -> None:
        self.score_threshold = score_threshold

    def calibrate(
        self, model: BaseAdaptedDetector, data: DetectionDomainPair, run_log: RunLog
    ) -> None:
        views = _load_sample_views(data)
        gain = run_log.results.protocol['contrast_gain'] = choose_gain(
            model, views, self.score_threshold
        )
        if gain > 1:
            run_log.add_note(
                'The target images have low contrast, so contrast restoration is on, with a gain '
                f'of {gain}. The adapted model also applies it when it predicts.'
            )


def choose_gain(
    model: BaseAdaptedDetector, views: Sequence[dict], score_threshold: float | None
) -> float:
    """Set and return `model.contrast_gain`, given target images after the test pipeline.

    The images' statistics propose a gain. It is kept only if more boxes then reach
    `score_threshold`, since drawings and night scenes have low contrast without being hazy.
    A `score_threshold` of None is estimated from the scores without restoration.
    """
    assert model.contrast_gain is not None
    gain_buffer = model.contrast_gain

    def preprocess_view(view: dict) -> Tensor:
        sample = view['data_samples']
        factors = sample.get('scale_factor', (1, 1))[::-1]
        # A pipeline's fixed padding is part of `img_shape`, and has no contrast.
        height, width = (
            min(side, round(original * factor))
            for side, original, factor in zip(
                sample.img_shape, sample.ori_shape, factors, strict=True
            )
        )
        image = model.data_preprocessor(pseudo_collate([view]))['inputs'][0, :, :height, :width]
        return model.standardize_image(image)

    gain = round(estimate_gain([preprocess_view(view) for view in views]), 1)
    is_helpful = gain >= MIN_GAIN
    if is_helpful:
        gain_buffer.fill_(1)
        original_count, score_threshold = count_confident_boxes(model, views, score_threshold)
        gain_buffer.fill_(gain)
        is_helpful = count_confident_boxes(model, views, score_threshold)[0] > original_count
    broadcast(gain_buffer.fill_(gain if is_helpful else 1.0))
    return round(float(gain_buffer), 1)


def count_confident_boxes(
    model: BaseAdaptedDetector, views: Sequence[dict], score_threshold: float | None
) -> tuple[int, float]:
    """Return how many boxes reach `score_threshold`, and that threshold. None estimates one."""
    detections = [model.test_step(pseudo_collate([view]))[0].pred_instances for view in views]
    if score_threshold is None:
        defaults = torch.zeros(len(model.classes))
        score_threshold = float(estimate_thresholds(detections, defaults).mean())
    return sum(int((each.scores >= score_threshold).sum()) for each in detections), score_threshold


class NormCalibrator(TargetCalibrator[DomainAdaptiveDetector, DetectionDomainPair]):
    """Moves the backbone's BatchNorm statistics towards the target's, while that adds boxes.

    Args:
        score_threshold: the lowest score of a box that counts. None estimates one.
    """

    def __init__(self, score_threshold: float | None) -> None:
        self.score_threshold = score_threshold

    def calibrate(
        self, model: DomainAdaptiveDetector, data: DetectionDomainPair, run_log: RunLog
    ) -> None:
        norms, views = model.target_norms, _load_sample_views(data)
        assert norms is not None
        norms.reset_affine()
        best_count, threshold = count_confident_boxes(model, views, self.score_threshold)
        best_fraction, best_affine = 0.0, norms.affine.clone()
        for fraction in NORM_FRACTIONS:
            with norms.estimate_affine(fraction):
                for view in views:
                    batch = model.data_preprocessor(pseudo_collate([view]))
                    model.extract_feat(
                        model.restore_contrast(batch['inputs'], batch['data_samples'])
                    )
            count, _ = count_confident_boxes(model, views, threshold)
            if count <= MIN_COUNT_RATIO * best_count:
                break
            best_count, best_fraction, best_affine = count, fraction, norms.affine.clone()
        broadcast(norms.affine.copy_(best_affine))
        run_log.results.protocol['norm_fraction'] = best_fraction
        if best_fraction:
            run_log.add_note(
                f"The backbone's BatchNorm statistics move {best_fraction:.0%} of the way to the "
                "target's, which gives more confident boxes. The adapted model keeps them."
            )


def _load_sample_views(data: DetectionDomainPair) -> list[dict]:
    indices = select_evenly_spaced(data.sizes[TARGET], NUM_SAMPLE_IMAGES)
    return [data.load_test_view(index) for index in indices]
