"""A transformers image processor, as an mmdet pipeline and data preprocessor."""

from typing import Any

import numpy as np
import torch
import transformers
from mmdet.datasets.transforms import Resize
from mmdet.models.data_preprocessors import DetDataPreprocessor
from mmdet.registry import TRANSFORMS
from PIL import Image
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import resize
from transformers.image_transforms import get_size_with_aspect_ratio
from transformers.image_utils import get_image_size_for_max_height_width

from mmreclip.detection.models.transformers_detector.families import Family, get_family_class
from mmreclip.detection.models.transformers_detector.files import ModelFiles, fetch_model_files
from mmreclip.errors import InputError


@TRANSFORMS.register_module()
class TransformersResize(Resize):
    """mmdet's `Resize`, with the output size and the pixels of a transformers image processor.

    Args:
        is_max_size: with `keep_ratio`, `scale` is the maximum (width, height). By default it is
            the maximum (long side, short side).
    """

    def __init__(self, is_max_size: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.is_max_size = is_max_size

    def _resize_img(self, results: dict) -> None:
        input_shape, scale = results['img'].shape[:2], results['scale']
        if not self.keep_ratio:
            shape = scale[::-1]
        elif self.is_max_size:
            shape = get_image_size_for_max_height_width(input_shape, *scale[::-1])
        else:
            shape = get_size_with_aspect_ratio(input_shape, min(scale), max(scale))
        height, width = (max(1, side) for side in shape)
        image = torch.from_numpy(np.ascontiguousarray(results['img'])).permute(2, 0, 1)
        image = resize(image, [height, width], InterpolationMode(self.interpolation))
        results.update(
            img=image.permute(1, 2, 0).contiguous().numpy(),
            img_shape=(height, width),
            scale_factor=(width / input_shape[1], height / input_shape[0]),
            keep_ratio=self.keep_ratio,
        )


def load_image_processor(files: ModelFiles, family: type[Family]) -> Any:
    processor_class = getattr(transformers, family.processor_class_name)
    try:
        return processor_class.from_pretrained(files.directory, local_files_only=True)
    except OSError as error:
        raise InputError(
            f'{files.directory} has no readable preprocessor_config.json. Save the image processor '
            'there with save_pretrained.'
        ) from error


def build_data_preprocessor(processor: Any, size_divisor: int) -> DetDataPreprocessor:
    """Return the normalization of `processor`, for BGR images with values from 0 to 255."""
    factor = processor.rescale_factor if processor.do_rescale else 1
    statistics = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    mean, std = ((np.broadcast_to(values, 3) / factor).tolist() for values in statistics)
    return DetDataPreprocessor(mean=mean, std=std, bgr_to_rgb=True, pad_size_divisor=size_divisor)


def build_test_pipeline(
    name: str, size: tuple[int, int] | None = None, revision: str | None = None
) -> list[dict]:
    """Return the mmdet test pipeline that reproduces the image processor of model `name`.

    Args:
        name: a hub id or a directory.
        size: replaces the processor's size. It is (width, height) in pixels, or the limits of the
            long and short sides if the processor has `shortest_edge` and `longest_edge`.
        revision: the hub revision.
    """
    files = fetch_model_files(name, revision)
    family = get_family_class(files.model_type, name)
    processor = load_image_processor(files, family)
    limits = processor.size
    if limits.shortest_edge and limits.longest_edge:
        options = dict(scale=(limits.longest_edge, limits.shortest_edge), keep_ratio=True)
    elif limits.max_width and limits.max_height:
        options = dict(
            scale=(limits.max_width, limits.max_height), keep_ratio=True, is_max_size=True
        )
    elif limits.width and limits.height:
        options = dict(scale=(limits.width, limits.height), keep_ratio=False)
    else:
        raise InputError(f'The image processor of {name} has the unsupported size {dict(limits)}.')
    if processor.do_center_crop:
        raise InputError(f'The image processor of {name} sets do_center_crop, which drops objects.')
    if size:
        options['scale'] = tuple(size)
    interpolation = Image.Resampling(processor.resample).name.lower()
    steps = [dict(type=TransformersResize.__name__, interpolation=interpolation, **options)]
    # A model with a pixel mask does not attend to padding.
    if processor.do_pad and (pad_size := processor.pad_size) and not family.has_pixel_mask:
        steps.append(dict(type='Pad', size=tuple(size or (pad_size.width, pad_size.height))))
    return [dict(type='LoadImageFromFile'), *steps, dict(type='PackDetInputs')]
