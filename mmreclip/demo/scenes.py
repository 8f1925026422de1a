"""Synthetic street scenes, clear or foggy."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from mmreclip.detection.datasets.formats.coco_writer import write_coco
from mmreclip.detection.datasets.formats.records import Box, LabeledImage
from mmreclip.utils.images import ImageFile

CLASSES = ('car', 'person', 'bus')
WIDTH, HEIGHT = 160, 96
HORIZON = 34
# Each class's size at the bottom edge, and its parts as (shape, corners within the box, material).
_SIZES = {'car': (46, 26), 'person': (16, 40), 'bus': (62, 38)}
_WHEELS = [('ellipse', (0.1, 0.68, 0.3, 1), 'tire'), ('ellipse', (0.7, 0.68, 0.9, 1), 'tire')]
_PARTS = {
    'car': [
        ('rectangle', (0.22, 0, 0.75, 0.4), 'body'),
        ('rectangle', (0.3, 0.1, 0.67, 0.35), 'glass'),
        ('rectangle', (0, 0.38, 1, 0.82), 'body'),
        *_WHEELS,
    ],
    'person': [
        ('ellipse', (0.2, 0, 0.8, 0.24), 'skin'),
        ('rectangle', (0, 0.25, 1, 0.6), 'body'),
        *(('rectangle', (x, 0.6, x + 0.3, 1), 'tire') for x in (0.1, 0.6)),
    ],
    'bus': [
        ('rectangle', (0, 0, 1, 0.85), 'body'),
        *(('rectangle', (x, 0.14, x + 0.16, 0.42), 'glass') for x in (0.06, 0.3, 0.54, 0.78)),
        *_WHEELS,
    ],
}


def draw_scene(rng: np.random.Generator, foggy: bool) -> tuple[Image.Image, list[Box]]:
    """Return a `WIDTH` x `HEIGHT` image and its xyxy boxes in pixels."""

    def sample_color(low: int, high: int) -> tuple[int, ...]:
        return tuple(rng.integers(low, high, 3).tolist())

    image = Image.new('RGB', (WIDTH, HEIGHT), (*sample_color(130, 190)[:2], 225))
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, HORIZON, WIDTH, HEIGHT), (int(rng.integers(90, 130)),) * 3)
    for left in rng.integers(-10, WIDTH, 6).tolist():
        draw.rectangle(
            (left, int(rng.integers(0, 24)), left + int(rng.integers(12, 34)), HORIZON),
            sample_color(70, 190),
        )
    for left in range(int(rng.integers(0, 30)), WIDTH, 30):
        draw.line((left, 74, left + 12, 74), (225, 225, 215), 2)

    boxes: list[Box] = []
    for bottom in np.sort(rng.uniform(HORIZON + 10, HEIGHT - 1, 5)).tolist():
        name = str(rng.choice(CLASSES, p=[0.45, 0.35, 0.2]))
        width, height = (
            side * (0.45 + 0.55 * (bottom - HORIZON) / (HEIGHT - HORIZON)) for side in _SIZES[name]
        )
        left, top = rng.uniform(0, WIDTH - width), bottom - height
        if any(left < x2 and x1 < left + width and top < y2 - 4 for _, (x1, _, x2, y2), _ in boxes):
            continue
        colors = dict(
            body=sample_color(20, 250),
            glass=(170, 210, 230),
            tire=(20, 20, 25),
            skin=(225, 175, 135),
        )
        for shape, (x1, y1, x2, y2), material in _PARTS[name]:
            corners = (
                left + x1 * width,
                top + y1 * height,
                left + x2 * width - 1,
                top + y2 * height - 1,
            )
            getattr(draw, shape)(corners, colors[material])
        boxes.append(Box(name, (left, top, left + width, bottom)))

    pixels = np.asarray(image, float)
    if foggy:  # Koschmieder's law, thickening towards the horizon
        distance = np.interp(np.arange(HEIGHT), [HORIZON - 10, HEIGHT], [1.0, 0.45])[:, None, None]
        transmission = np.exp(-rng.uniform(1.0, 2.4) * distance)
        pixels = pixels * transmission + 205 * (1 - transmission)
    pixels = pixels + rng.normal(0, 3, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), boxes


def write_scenes(
    directory: Path, count: int, seed: int, foggy: bool = False, labeled: bool = True
) -> None:
    """Write PNG files and, if `labeled`, their `labels.json`."""
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    images = []
    for index in range(count):
        image, boxes = draw_scene(rng, foggy)
        path = directory / f'{index:04d}.png'
        image.save(path, compress_level=1)
        images.append(LabeledImage(ImageFile(path, WIDTH, HEIGHT), boxes))
    if labeled:
        write_coco(directory / 'labels.json', images, CLASSES)
