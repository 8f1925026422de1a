"""Loading images, and the transforms from the teacher's weak view to the student's strong one."""

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.datasets.transforms import Resize
from mmdet.registry import TRANSFORMS
from PIL import Image

from mmreclip.utils.images import read_image

MAX_ASPECT_RATIO = 32
SHRINK_FACTORS = (0.4, 0.55, 0.75, 1.0)
MIN_SHRUNK_SIDE = 64  # in pixels


def convert_to_bgr(image: Image.Image) -> np.ndarray:
    return cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR)


@TRANSFORMS.register_module()
class LoadUprightImage(BaseTransform):
    """`LoadImageFromFile` for users' files: 8-bit BGR from any mode, or an error with the name."""

    def transform(self, results: dict) -> dict:
        image = results.pop('image', None) or read_image(results['img_path'])
        results['img'] = convert_to_bgr(image)
        results['img_shape'] = results['ori_shape'] = results['img'].shape[:2]
        return results


@TRANSFORMS.register_module()
class PadThinImage(BaseTransform):
    """Pad at the bottom or right to `MAX_ASPECT_RATIO`, so that no side is resized to 0 pixels."""

    def transform(self, results: dict) -> dict:
        height, width = results['img'].shape[:2]
        min_side = max(height, width) // MAX_ASPECT_RATIO
        if min(height, width) < min_side:
            padding = [(0, max(0, min_side - side)) for side in (height, width)]
            results['img'] = np.pad(results['img'], [*padding, (0, 0)])
            results['img_shape'] = results['img'].shape[:2]
        return results


@TRANSFORMS.register_module()
class KeepWeakView(BaseTransform):
    """Copy the image into the key 'weak', if the sample has that key, for the online teacher."""

    def transform(self, results: dict) -> dict:
        if 'weak' in results:
            results['weak'] = np.array(results['img'], order='C')
        return results


@TRANSFORMS.register_module()
class RandomShrink(BaseTransform):
    """Scale the image and its boxes by one of `SHRINK_FACTORS`, to at least `MIN_SHRUNK_SIDE`.

    A teacher misses small objects, which the student then learns as background. In a shrunk image
    the objects of that size are ones that the teacher found. A sample with `keep_size` is skipped.
    """

    def transform(self, results: dict) -> dict:
        if results.get('keep_size'):
            return results
        min_factor = MIN_SHRUNK_SIDE / min(results['img'].shape[:2])
        factor = max(float(np.random.choice(SHRINK_FACTORS)), min_factor)
        return Resize(scale_factor=factor, interpolation='area')(results) if factor < 1 else results


@TRANSFORMS.register_module()
class StrongColour(BaseTransform):
    """Random brightness, contrast, saturation and tint, then random grayscale and blur.

    Args:
        strength: brightness, contrast and saturation are scaled by up to this much either way.
        prob, grey_prob, blur_prob: the probabilities of the jitter, the grayscale and the blur.
        blur: the largest sigma, in pixels.
    """

    def __init__(
        self,
        strength: float = 0.4,
        prob: float = 0.8,
        grey_prob: float = 0.2,
        blur_prob: float = 0.5,
        blur: float = 2.0,
    ) -> None:
        self.strength, self.prob, self.grey_prob = strength, prob, grey_prob
        self.blur_prob, self.blur = blur_prob, blur

    def transform(self, results: dict) -> dict:
        image = results['img']
        luma = np.tile([0.114, 0.587, 0.299], (3, 1))
        # All the color changes are affine, so they are applied as one matrix.
        matrix, shift = np.eye(3), np.zeros(3)
        if np.random.rand() < self.prob:
            brightness, contrast, saturation = 1 + self.strength * np.random.uniform(-1, 1, 3)
            tint = 1 + self.strength / 4 * np.random.uniform(-1, 1, 3)
            mean = luma @ np.array(cv2.mean(image))[:3]
            matrix = (brightness * contrast * tint)[:, None] * (
                saturation * matrix + (1 - saturation) * luma
            )
            shift = brightness * (1 - contrast) * mean
        if np.random.rand() < self.grey_prob:
            matrix, shift = luma @ matrix, luma @ shift
        image = cv2.transform(image, np.column_stack([matrix, shift]))
        if np.random.rand() < self.blur_prob:
            image = cv2.GaussianBlur(image, (0, 0), np.random.uniform(0.1, self.blur))
        results['img'] = image
        return results
