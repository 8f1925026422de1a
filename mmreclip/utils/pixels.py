"""Conversion of decoded images of any mode and bit depth to opaque 8-bit RGB."""

import numpy as np
from PIL import Image

BIT_DEPTHS = (8, 10, 12, 14, 16)  # of sensors whose samples are stored in wider types
MIN_RANGE_FRACTION = 0.25  # content that spans less of its nominal range is stretched
OUTLIER_PERCENT = 0.1  # at each end of the histogram
MIN_BLANK_LEVEL = 224  # an image with no darker sample looks blank on white


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Return a copy of `image` in opaque 8-bit RGB. The EXIF orientation is not applied."""
    if image.mode == 'F' or image.mode.startswith('I'):
        samples = np.asarray(image)
        if (transparent_value := image.info.get('transparency')) is None:
            return convert_array_to_rgb(samples)
        alpha = (samples != transparent_value) * np.uint8(255)
        image = Image.fromarray(np.dstack([scale_to_uint8(samples), alpha]))
    if not image.has_transparency_data:
        return image.convert('RGB')
    return _remove_alpha((image.convert('LA') if image.mode == 'La' else image).convert('RGBA'))


def convert_array_to_rgb(array: np.ndarray) -> Image.Image:
    """Return an opaque 8-bit RGB image.

    Args:
        array: (H, W), or (H, W, C) with the channels L, LA, RGB or RGBA, of any numeric dtype.
            Alpha spans the dtype's range for integers, and 0 to 1 for floats.
    """
    array = np.atleast_3d(array)
    if array.dtype != np.uint8:
        color_count = 3 if array.shape[2] > 2 else 1
        opaque_value = np.iinfo(array.dtype).max if array.dtype.kind in 'iu' else 1
        alpha = np.nan_to_num(array[..., color_count:] / opaque_value).clip(0, 1)
        array = np.dstack(
            [scale_to_uint8(array[..., :color_count]), np.rint(alpha * 255).astype(np.uint8)]
        )
    return convert_to_rgb(Image.fromarray(array[..., 0] if array.shape[2] == 1 else array))


def scale_to_uint8(samples: np.ndarray) -> np.ndarray:
    """Map samples of any numeric dtype monotonically to uint8, with one scale for all channels.

    The nominal range is the smallest that holds the samples: 0 to 1 for floats, or that of one of
    `BIT_DEPTHS`. It is mapped to 0 to 255 if the content spans `MIN_RANGE_FRACTION` of it.
    Otherwise the content's own range is. NaN becomes 0, and infinities saturate.
    """
    finite = samples[np.isfinite(samples)] if samples.dtype.kind == 'f' else samples.ravel()
    minimum, maximum = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    low, high = _get_content_range(finite, minimum, maximum)
    span = high - low
    limit = next((2**bits for bits in BIT_DEPTHS if maximum < 2**bits), None)
    if samples.dtype.kind in 'fb' and maximum <= 1:
        limit = 1
    if limit and minimum >= 0 and (span == 0 or span >= MIN_RANGE_FRACTION * limit):
        # An integer range keeps its 8 high bits. The range 0 to 1 is rounded to the nearest level.
        low, high = (-0.5 / 255, 255.5 / 255) if limit == 1 else (0, limit)
    elif span == 0:
        low, high = minimum - 1, minimum + 1
    else:
        # The margin keeps small objects, which the percentiles exclude, apart from the rest.
        low, high = max(minimum, low - span), min(maximum, high + span)
    levels = samples.astype(np.float64)
    levels.clip(low, high, out=levels)
    levels -= low
    levels *= 256 / (high - low or 1)
    return np.nan_to_num(levels, copy=False).clip(0, 255, out=levels).astype(np.uint8)


def _get_content_range(samples: np.ndarray, minimum: float, maximum: float) -> tuple[float, float]:
    """Return the range of `samples` without outliers, or the full range if that would be empty.

    The two extreme values are excluded however frequent they are, because no-data markers and
    saturated pixels have them.
    """
    inner = samples[(samples > minimum) & (samples < maximum)]
    if inner.size:
        low, high = np.percentile(inner, [OUTLIER_PERCENT, 100 - OUTLIER_PERCENT], method='nearest')
        if low < high:
            return float(low), float(high)
    return minimum, maximum


def _remove_alpha(image: Image.Image) -> Image.Image:
    """Composite an RGBA image on white, or on black if its content is invisible on white."""
    alpha, colors = image.getchannel('A'), image.convert('RGB')
    min_alpha, max_alpha = alpha.getextrema()
    if min_alpha == 255:
        return colors
    if max_alpha == 0 and colors.getcolors(1) is None:
        return colors  # the writer left the alpha channel unset
    on_white = Image.composite(colors, Image.new('RGB', image.size, 'white'), alpha)
    white_samples = np.asarray(on_white)
    if white_samples.min() < MIN_BLANK_LEVEL:
        return on_white
    on_black = Image.composite(colors, Image.new('RGB', image.size, 'black'), alpha)
    return on_black if np.asarray(on_black).max() > 255 - white_samples.min() else on_white
