"""A detector's predictions as files: COCO JSON with scores, and drawn images."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from mmreclip.detection.datasets.formats.coco_writer import write_coco
from mmreclip.detection.datasets.formats.records import Annotation
from mmreclip.utils.drawing import draw_boxes
from mmreclip.utils.drawn_images import plan_drawn_paths, save_drawn_image
from mmreclip.utils.images import ImageFile, read_image
from mmreclip.utils.progress import track_progress


class Detection(NamedTuple):
    box: tuple[float, float, float, float]  # x1, y1, x2, y2 in the upright image's pixels
    label: str
    score: float


def write_detections(
    path: Path,
    files: Sequence[ImageFile],
    predictions: Iterable[Iterable[Detection]],
    classes: Sequence[str],
    content: str = 'predictions',
) -> None:
    """Call `write_coco` with scores. `predictions` has one (lazy) iterable for each of `files`."""
    images = [
        (file, (Annotation(each.label, each.box, score=each.score) for each in detections))
        for file, detections in zip(files, predictions, strict=True)
    ]
    write_coco(path, images, classes, content=content)


def draw_detections(
    image: Image.Image, detections: Sequence[Detection], classes: Sequence[str]
) -> Image.Image:
    """Return a copy of `image` with `detections` drawn on it. `classes` sets the colors."""
    return draw_boxes(
        image,
        (
            (each.box, classes.index(each.label), f'{each.label} {each.score:.2f}')
            for each in detections
        ),
    )


def save_drawn_detections(
    directory: Path,
    files: Sequence[ImageFile],
    predictions: Sequence[Sequence[Detection]],
    classes: Sequence[str],
) -> None:
    """Save each of `files` in `directory`, with its `predictions` drawn on it."""
    paths = plan_drawn_paths(directory, [file.path for file in files], '--show-dir')
    for path, file, detections in zip(
        track_progress(paths, 'Drawing'), files, predictions, strict=True
    ):
        save_drawn_image(draw_detections(read_image(file.path), detections, classes), path)
