"""Drawing labeled boxes on an image."""

import colorsys
from collections.abc import Iterable, Sequence

from PIL import Image, ImageDraw, ImageFont

DEFAULT_DRAWING_THRESHOLD = 0.4  # minimum score, if the run has no suggested threshold
CaptionedBox = tuple[Sequence[float], int | None, str]  # xyxy pixels, class index, caption


def get_class_color(label: int | None) -> tuple[int, ...]:
    """Return the RGB color, from 0 to 255, of the class index `label`. None gives white."""
    if label is None:
        return 255, 255, 255
    hue = (0.33 + 0.618 * label) % 1  # golden-ratio steps separate consecutive indices
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.75, 1))


def draw_boxes(image: Image.Image, boxes: Iterable[CaptionedBox]) -> Image.Image:
    """Return a copy of an RGB image with `boxes` drawn on it, earlier boxes above later ones."""
    image = image.copy()
    draw = ImageDraw.Draw(image)
    line_width = max(1, round(max(image.size) / 500))
    font = ImageFont.load_default(max(10, 6 * line_width))
    for (x1, y1, x2, y2), label, caption in reversed(list(boxes)):
        draw.rectangle((x1, y1, x2, y2), outline=get_class_color(label), width=line_width)
        if caption:
            _, _, width, height = draw.textbbox((0, 0), caption, font)
            top = max(0, y1 - height - 1)
            draw.rectangle((x1, top, x1 + width + 2, top + height), fill=get_class_color(label))
            draw.text((x1 + 1, top), caption, 'black', font)
    return image
