"""The base class of both tasks' predictors: model loading, input conversion and batching."""

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine import ConfigDict
from PIL import Image

from mmreclip.engine.model import AdaptedModel
from mmreclip.errors import InputError, check_number
from mmreclip.storage.run_checkpoint import Checkpoint
from mmreclip.utils.decoding import convert_to_upright_rgb
from mmreclip.utils.device import get_device
from mmreclip.utils.images import find_images, prefetch_images, read_image
from mmreclip.utils.pixels import convert_array_to_rgb
from mmreclip.utils.video import Frame, is_video, read_frames


class Prediction[Result](NamedTuple):
    """A result with the image file, or the video file and frame, that it belongs to."""

    result: Result
    path: Path
    frame: Frame | None


class OutputOptions(NamedTuple):
    """What a task's `write_predictions` needs besides the predictions."""

    format: str
    classes: Sequence[str]
    sources: Sequence[Path]  # all image and video files
    score_threshold: float | None


class Predictor[Result]:
    """A path, PIL image or RGB array gives one result; a directory, video or list, a list."""

    model: AdaptedModel
    batch_size = 1

    def __init__(
        self, checkpoint: Checkpoint, weights: str | None = None, device: str | None = None
    ) -> None:
        self.setup = ConfigDict(copy.deepcopy(checkpoint.state['setup']))
        model = self.build_model(weights)
        model.load_adaptation(checkpoint.state['model'], checkpoint.path)
        self.model = model.to(get_device(device)).eval()
        self.model.set_precision(self.setup.get('precision', 'auto'))
        self.classes: list[str] = list(model.classes)

    def build_model(self, weights: str | None) -> AdaptedModel:
        """Build the model of `self.setup`. `weights` overrides the stored base weights path."""
        raise NotImplementedError

    def predict(self, images: Sequence[Image.Image], paths: Sequence[Path | None]) -> list[Result]:
        """Return one result per RGB image. `paths` has None for images that are not files."""
        raise NotImplementedError

    def __call__(self, images: Any, batch_size: int | None = None) -> Any:
        results = self.each(images, batch_size)
        return next(results) if _is_single_image(images) else list(results)

    def each(
        self,
        images: Any,
        batch_size: int | None = None,
        on_error: Callable[[InputError], object] | None = None,
    ) -> Iterator[Result]:
        """Yield one result per image, holding only a batch of images and the next few files.

        Args:
            images: a directory, a video file, one image, or an iterable of images.
            on_error: receives the error of each file in a directory or a list of paths that cannot
                be decoded, which is then skipped. By default the error is raised.
        """
        batch_size = self.batch_size if batch_size is None else batch_size
        check_number(batch_size, 'The batch size', 1, is_integer=True)
        if _is_single_image(images):
            images = [images]
        elif (path := _get_path(images)) and is_video(path):
            images = (frame.image for frame in read_frames(path))
        elif path:
            images = find_images(path)
        pending: Iterator[tuple[Image.Image, Path | None]]
        if isinstance(images, list | tuple) and all(map(_get_path, images)):
            pending = _read_files([Path(image).expanduser() for image in images], on_error)
        else:
            pending = (
                (_convert_to_image(_get_path(item) or item), _get_path(item)) for item in images
            )
        while batch := list(islice(pending, batch_size)):
            with torch.no_grad():
                results = self.predict(*zip(*batch, strict=True))
            yield from results


def _get_path(item: Any) -> Path | None:
    return Path(item).expanduser() if isinstance(item, str | Path) else None


def _is_single_image(images: Any) -> bool:
    if path := _get_path(images):
        return not path.is_dir() and not is_video(path)
    return isinstance(images, Image.Image) or (isinstance(images, np.ndarray) and images.ndim < 4)


def _read_files(
    paths: list[Path], on_error: Callable[[InputError], object] | None
) -> Iterator[tuple[Image.Image, Path]]:
    index = 0
    while index < len(paths):
        try:
            for image in prefetch_images(paths[index:]):
                yield image, paths[index]
                index += 1
        except InputError as error:
            if on_error is None:
                raise
            on_error(error)
            index += 1


def _convert_to_image(item: Any) -> Image.Image:
    """Return an RGB image from a path, a PIL image, or an (H, W[, C]) uint8 or uint16 array."""
    if isinstance(item, str | Path):
        return read_image(item)
    if isinstance(item, np.ndarray):
        if item.ndim == 3 and item.shape[2] == 1:
            item = item[..., 0]
        has_valid_shape = item.ndim == 2 or (item.ndim == 3 and item.shape[2] in (3, 4))
        if not has_valid_shape or not item.size or item.dtype not in (np.uint8, np.uint16):
            raise InputError(
                f'An image array is height x width x RGB in uint8 or uint16, not {item.shape} in '
                f'{item.dtype}. Convert it first.'
            )
        return convert_array_to_rgb(item)
    if not isinstance(item, Image.Image):
        raise InputError(f'Give a path, a PIL image or a NumPy array, not a {type(item).__name__}.')
    return convert_to_upright_rgb(item)
