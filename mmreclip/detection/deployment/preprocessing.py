"""A test pipeline, normalization and contrast restoration as ONNX operators.

Sizes are (height, width) tensors that the graph computes from its input. Their arithmetic is in
fp64 and in the order of the Python transforms, so that both round to the same number of pixels.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmdet.datasets.transforms import FixScaleResize, PackDetInputs, Pad, Resize
from mmdet.models.data_preprocessors import DetDataPreprocessor
from torch import Tensor, nn

from mmreclip.detection.datasets.transforms import MAX_ASPECT_RATIO, LoadUprightImage, PadThinImage
from mmreclip.detection.models.base import BaseAdaptedDetector
from mmreclip.detection.models.transformers_detector.preprocessing import TransformersResize
from mmreclip.engine.onnx_graph import OPSET_VERSION
from mmreclip.errors import InputError
from mmreclip.methods import contrast

RESIZE_MODES = {'bilinear': 'linear', 'bicubic': 'cubic'}
RESIZE_TYPES = (Resize, FixScaleResize, TransformersResize)


class NetworkInputs(NamedTuple):
    """What the network's graph receives. Pairs are fp32, in the order x, y."""

    pixels: Tensor  # (1, 3, H, W), normalized and padded
    input_size: Tensor  # (2,): mmdet's `img_shape`, which excludes the padding to a divisor
    original_size: Tensor  # (2,)
    scale_factor: Tensor  # (2,)


class Preprocessing(nn.Module):
    """Maps a (height, width, 3) uint8 RGB image to `NetworkInputs`.

    Only the traced graph has correct values. A direct call gives zeros of the correct shape.

    Attributes:
        size_divisor: both sides of `pixels` are multiples of it.
        has_fixed_size: whether the shape of `pixels` is the same for every image.

    Raises:
        InputError: one of the transforms in `steps` has no ONNX equivalent.
    """

    def __init__(self, model: BaseAdaptedDetector, steps: Sequence[Any]) -> None:
        super().__init__()
        self.resize, self.pad = _select_steps(steps)
        self.preprocessor = model.data_preprocessor
        if type(self.preprocessor) is not DetDataPreprocessor:
            raise InputError(f'ONNX export does not support {type(self.preprocessor).__name__}.')
        self.size_divisor = self.preprocessor.pad_size_divisor
        self.has_fixed_size = not self.resize.keep_ratio or bool(self.pad and self.pad.size)
        self.contrast_gain = 1.0 if model.contrast_gain is None else float(model.contrast_gain)
        self.standardize, self.unstandardize = model.standardize_image, model.unstandardize_image

    def forward(self, image: Tensor) -> NetworkInputs:
        original_size = torch.tensor(image.shape[:2])
        source_size = original_size.maximum(original_size.max() // MAX_ASPECT_RATIO)
        pixels = _pad(image.permute(2, 0, 1), original_size, source_size, 0)
        resized_size = input_size = compute_resized_size(self.resize, source_size)
        pixels = self._resize(pixels, source_size, resized_size)
        if self.pad:
            input_size = self._compute_padded_size(resized_size)
            pixels = _pad(pixels, resized_size, input_size, self.pad.pad_val.get('img', 0))
        # The pipeline's images are BGR, and the preprocessor may convert them to RGB.
        if not self.preprocessor._channel_conversion:
            pixels = pixels.flip(0)
        if self.preprocessor._enable_normalize:
            pixels = (pixels - self.preprocessor.mean) / self.preprocessor.std
        if self.contrast_gain > 1:
            pixels = self.unstandardize(
                contrast.restore_contrast(
                    self.standardize(pixels), self.contrast_gain, average_cells
                )
            )
        padded_size = _round_up(input_size, self.size_divisor)
        pixels = _pad(pixels, input_size, padded_size, self.preprocessor.pad_value)
        sizes = input_size, original_size, resized_size.double() / source_size
        return NetworkInputs(pixels[None], *(size.float().flip(0) for size in sizes))

    def _compute_padded_size(self, size: Tensor) -> Tensor:
        if self.pad.size:
            return size.maximum(torch.tensor(self.pad.size[::-1]))
        size = size.max().expand(2) if self.pad.pad_to_square else size
        return _round_up(size, self.pad.size_divisor or 1)

    def _resize(self, pixels: Tensor, size: Tensor, new_size: Tensor) -> Tensor:
        """Resize (3, H, W) uint8 `pixels` as the step's library does, and return them in fp32."""
        attributes: dict[str, Any] = dict(mode=RESIZE_MODES[self.resize.interpolation])
        sizes = [new_size]
        if isinstance(self.resize, TransformersResize) or self.resize.backend == 'pillow':
            attributes.update(antialias=1, exclude_outside=1, cubic_coeff_a=-0.5)
            sizes.insert(0, torch.stack([size[0], new_size[1]]))  # the horizontal pass is rounded
        elif self.resize.interpolation == 'bilinear':
            return resize_like_opencv(pixels, size, new_size).float()
        for each in sizes:
            arguments = [pixels[None].float(), None, None, torch.cat([torch.tensor([1, 3]), each])]
            pixels = _apply_operator('Resize', arguments, attributes, (1, 3), each)[0]
            pixels = (pixels + 0.5).floor().clamp(0, 255)
        return pixels


def compute_resized_size(step: Any, size: Tensor) -> Tensor:
    """Return the size to which `step`, one of `RESIZE_TYPES`, resizes an image of `size`."""
    size = size.double()
    scale = torch.tensor(step.scale[::-1], dtype=torch.float64)
    if not step.keep_ratio:
        return scale.long()
    if not isinstance(step, TransformersResize):
        factor = (scale.max() / size.max()).minimum(scale.min() / size.min())
        return (size * factor + (0 if type(step) is FixScaleResize else 0.5)).long()
    if step.is_max_size:
        return (size * (scale / size).min()).long().clamp(min=1)
    is_limited = size.max() / size.min() * scale.min() > scale.max()
    short_side = torch.where(is_limited, scale.max() * size.min() / size.max(), scale.min())
    sides = torch.stack([short_side.round(), short_side * size.max() / size.min()])
    sides = torch.where(size[0] <= size[1], sides, sides.flip(0))
    return torch.where(size.min() == short_side.round(), size, sides).long().clamp(min=1)


def resize_like_opencv(pixels: Tensor, size: Tensor, new_size: Tensor) -> Tensor:
    """Equal `cv2.INTER_LINEAR` on (3, H, W) uint8 `pixels`, with its fixed-point rounding.

    ONNX's `Resize` differs by one level in some pixels, which contrast restoration amplifies.
    """
    steps = 1 / (new_size.double() / size)
    lengths = _read_sides(new_size)

    def compute_terms(values: Tensor, axis: int, shift: int) -> list[Tensor]:
        """Return both neighbors along `axis` of (3, H, W) `values`, times 11-bit weights."""
        positions = ((torch.arange(lengths[axis]).double() + 0.5) * steps[axis] - 0.5).float()
        lower = positions.floor()
        upper_weights = positions - lower
        return [
            values.index_select(axis + 1, indices.long().clamp(min=0).minimum(size[axis] - 1)).int()
            * (weights * 2**11).round().int().view(-1, *[1] * (1 - axis))
            // 2**shift
            for indices, weights in [(lower, 1 - upper_weights), (lower + 1, upper_weights)]
        ]

    left, right = compute_terms(pixels, 1, 0)
    top, bottom = compute_terms((left + right) // 2**4, 0, 16)
    return (top + bottom + 2) // 2**2


def average_cells(image: Tensor) -> Tensor:
    """Equal `contrast.average_cells`, with matrices in place of adaptive pooling."""
    size = torch.tensor(image.shape[1:]).double()
    cell_size = size.new_tensor(contrast.RELATIVE_SIGMA) * size.max() / 2
    counts = (size / cell_size).round().minimum(size).long().clamp(min=1)

    def build_matrix(length: int, count: int) -> Tensor:
        starts = torch.arange(count)[:, None] * length - torch.arange(length) * count
        is_inside = ((starts < count) & (starts > -length)).float()
        return is_inside / is_inside.sum(1, keepdim=True)

    rows, columns = map(build_matrix, image.shape[1:], _read_sides(counts))
    return (rows @ image @ columns.T)[None]


def _select_steps(steps: Sequence[Any]) -> tuple[Any, Any]:
    """Return the pipeline's resize step, and its `Pad` step or None."""
    fixed_types = (LoadUprightImage, PadThinImage, PackDetInputs)
    steps = [step for step in steps if type(step) not in fixed_types]
    resize, pad, *others = *steps, None, None
    if (
        type(resize) not in RESIZE_TYPES
        or (pad and type(pad) is not Pad)
        or any(others)
        or not resize.scale
        or resize.interpolation not in RESIZE_MODES
        or (pad and pad.padding_mode != 'constant')
    ):
        raise InputError(
            'ONNX export needs a test pipeline of one bilinear or bicubic resize to a scale, and '
            f'at most one constant Pad. This run has {steps}.'
        )
    return resize, pad


def _round_up(size: Tensor, divisor: int) -> Tensor:
    return (size + divisor - 1) // divisor * divisor


def _pad(pixels: Tensor, size: Tensor, new_size: Tensor, value: float | Sequence[float]) -> Tensor:
    """Pad (3, H, W) `pixels` at the bottom and right. `value` is a scalar or a BGR color."""
    if isinstance(value, Sequence):
        color = pixels.new_tensor(value[::-1])[:, None, None]
        return _pad(pixels - color, size, new_size, 0) + color
    amounts = torch.cat([size.new_zeros(4), new_size - size])
    return _apply_operator('Pad', [pixels, amounts, pixels.new_tensor(value)], {}, (3,), new_size)


def _apply_operator(
    name: str, inputs: list[Any], attributes: dict, leading_shape: tuple[int, ...], size: Tensor
) -> Tensor:
    """Add the ONNX operator `name`, whose output has the shape (*leading_shape, *size)."""
    return torch.onnx.ops.symbolic(
        name,
        inputs,
        attributes,
        dtype=inputs[0].dtype,
        shape=(*leading_shape, *_read_sides(size)),
        version=OPSET_VERSION,
    )


def _read_sides(size: Tensor) -> list[int]:
    """Return the values of `size`, which are symbolic during tracing and known to be positive."""
    sides = size.tolist()
    for side in sides:
        torch._check(side >= 1)
    return sides
