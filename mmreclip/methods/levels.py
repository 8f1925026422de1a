"""A contrast stretch per color channel, with one black and one white point for a whole dataset.

It removes a color cast and a uniform haze, and keeps the differences in brightness between images.
Pixels are (N, 3, H, W), in the units of a model's normalized input.
"""

import torch
from torch import Tensor

CLIPPED_FRACTION = 0.01  # of the pixels, at each end
MIN_GAIN, MAX_GAIN = 1.15, 4.0  # below the first, a stretch is not worth a second encoding


def estimate_levels(pixels: Tensor, black: Tensor, white: Tensor) -> Tensor | None:
    """Return the argument of `apply_levels`, or None if `pixels` already span nearly all values.

    Args:
        black, white: (3,) the smallest and largest possible value of each channel.
    """
    values = pixels.transpose(0, 1).flatten(1)
    low, high = values.quantile(values.new_tensor([CLIPPED_FRACTION, 1 - CLIPPED_FRACTION]), dim=1)
    gain = ((white - black) / (high - low)).nan_to_num(1).clamp(max=MAX_GAIN)
    if gain.max() < MIN_GAIN:
        return None
    return torch.stack([gain, (white + black - gain * (high + low)) / 2, black, white])


def apply_levels(pixels: Tensor, levels: Tensor) -> Tensor:
    """`levels` is (4, 3): each channel's gain, offset, minimum and maximum."""
    gain, offset, black, white = levels[..., None, None]
    return (pixels * gain + offset).clamp(black, white)
