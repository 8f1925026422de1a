"""Giving a source image the colors and the contrast of a target image. No pixel moves."""

from itertools import pairwise

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from mmreclip.detection.datasets.transforms import convert_to_bgr
from mmreclip.utils.images import read_image

DOWNSAMPLING_FACTORS = (2, 8, 32)  # the limits of the frequency bands, in pixels
MIN_GAIN, MAX_GAIN = 0.1, 2.0  # objects stay visible, and noise stays weak
RESTYLE_PROBABILITY = 0.75
EPSILON = 1e-3


@TRANSFORMS.register_module()
class RandomRestyle(BaseTransform):
    """With `RESTYLE_PROBABILITY`, restyle a sample that has a `style_path` like that image."""

    def transform(self, results: dict) -> dict:
        if 'style_path' in results and np.random.rand() < RESTYLE_PROBABILITY:
            reference = convert_to_bgr(read_image(results['style_path']))
            results['img'] = restyle_image(results['img'], reference)
        return results


def restyle_image(image: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return `image` with the statistics of `reference`. Both are (H, W, 3), of any size.

    Each frequency band gets the reference's mean magnitude. The low-pass residual gets its mean
    and deviation in each channel.
    """
    reference = cv2.resize(reference, image.shape[1::-1], interpolation=cv2.INTER_AREA)
    *bands, residual = _split_bands(image)
    *reference_bands, reference_residual = _split_bands(reference)
    mean, deviation = _compute_moments(residual)
    reference_mean, reference_deviation = _compute_moments(reference_residual)
    restyled = (residual - mean) * _compute_gain(deviation, reference_deviation) + reference_mean
    for band, reference_band in zip(bands, reference_bands, strict=True):
        restyled += band * _compute_gain(np.abs(band).mean(), np.abs(reference_band).mean())
    return restyled.round().clip(0, 255).astype(image.dtype)


def _split_bands(image: np.ndarray) -> list[np.ndarray]:
    """Return the frequency bands, finest first, and the low-pass residual. They sum to `image`."""
    height, width = image.shape[:2]
    levels: list[np.ndarray] = [image.astype(np.float32)]
    for factor in DOWNSAMPLING_FACTORS:
        size = max(1, width // factor), max(1, height // factor)
        downsampled = cv2.resize(levels[-1], size, interpolation=cv2.INTER_AREA)
        levels.append(cv2.resize(cv2.GaussianBlur(downsampled, (0, 0), 1), (width, height)))
    return [*(finer - coarser for finer, coarser in pairwise(levels)), levels[-1]]


def _compute_moments(image: np.ndarray) -> np.ndarray:
    """Return the (2, 3) means and deviations of the channels."""
    return np.array(cv2.meanStdDev(image), np.float32)[..., 0]


def _compute_gain(
    magnitude: np.ndarray | float, reference_magnitude: np.ndarray | float
) -> np.ndarray:
    return np.clip(reference_magnitude / (magnitude + EPSILON), MIN_GAIN, MAX_GAIN)
