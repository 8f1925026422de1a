"""Converting an mmdet pipeline for adaptation, and changing its image size."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mmreclip.errors import InputError

META_KEYS = (
    'img_id',
    'img_path',
    'ori_shape',
    'img_shape',
    'scale_factor',
    'flip',
    'flip_direction',
)
# Transforms that move the origin or mirror the image. Predictions are mapped back by scale alone.
ORIGIN_CHANGING = re.compile('Crop|Flip|Affine|Shift|Expand|Mosaic|MixUp|Rotate|Shear|Translate')
MULTI_IMAGE = re.compile('Mosaic|MixUp|CopyPaste')
ANNOTATION_TYPES = ('LoadAnnotations', 'GTBoxSubOne_GLIP')
FLIP_TYPES = ('RandomFlip', 'RandomFlip_GLIP')  # for exclusive and for inclusive corners
TRAINING_SCALES = (0.8, 0.9, 1.0)


def _get_type_name(step: dict) -> str:
    return getattr(step['type'], '__name__', step['type']).rpartition('.')[2]


def _map_steps(steps: Any, convert: Callable[[dict], dict]) -> Any:
    """Apply `convert` to every step, including those inside wrappers such as `RandomChoice`."""
    if not isinstance(steps, dict):
        return [_map_steps(step, convert) for step in steps]
    nested = (
        {'transforms': _map_steps(steps['transforms'], convert)} if 'transforms' in steps else {}
    )
    return convert({**steps, **nested})


def _iterate_steps(steps: Any) -> Iterator[dict]:
    for step in [steps] if isinstance(steps, dict) else steps:
        if isinstance(step, dict):
            yield step
            step = step.get('transforms', ())
        yield from _iterate_steps(step)


def convert_pipeline(
    pipeline: Sequence[dict], training: bool, *meta_keys: str, inclusive_corners: bool = False
) -> list[dict]:
    """Return `pipeline` with this package's image loader and, in training, an annotation loader.

    Args:
        meta_keys: the metainfo to pack in addition to `META_KEYS`.
        inclusive_corners: subtract 1 from x2 and y2 of each box, as GLIP's loss expects.
    """
    type_names = [_get_type_name(step) for step in pipeline]
    if not pipeline or (type_names[0], type_names[-1]) != ('LoadImageFromFile', 'PackDetInputs'):
        raise InputError('A pipeline must start with LoadImageFromFile and end with PackDetInputs.')
    annotation_steps = [dict(type='LoadAnnotations', with_bbox=True)]
    annotation_steps += [dict(type='GTBoxSubOne_GLIP')] * inclusive_corners
    flip_type = FLIP_TYPES[inclusive_corners]
    transforms = _map_steps(
        [step for step in pipeline[1:-1] if _get_type_name(step) not in ANNOTATION_TYPES],
        lambda step: {**step, 'type': flip_type} if _get_type_name(step) in FLIP_TYPES else step,
    )
    return [
        dict(type='LoadUprightImage'),
        *(annotation_steps if training else ()),
        dict(type='PadThinImage'),
        *transforms,
        dict(type='PackDetInputs', meta_keys=(*META_KEYS, *meta_keys)),
    ]


def build_training_pipeline(
    pipeline: Sequence[dict], strong_view: Sequence[dict], inclusive_corners: bool = True
) -> list[dict]:
    """Return the steps that a training sample passes: the weak view, then `strong_view`."""
    *weak_view, pack = convert_pipeline(
        pipeline, True, 'domain', 'weak', inclusive_corners=inclusive_corners
    )
    return [*weak_view, dict(type='KeepWeakView'), *strong_view, pack]


def derive_training_pipeline(test_pipeline: Sequence[dict], any_size: bool = False) -> list[dict]:
    """Return a test pipeline with a random flip and, unless its size is fixed, random scales.

    Args:
        any_size: the model takes inputs of any size, so only the resize step is kept.
    """
    load, *steps, pack = simplify_pipeline(test_pipeline)
    flip = dict(type='RandomFlip', prob=0.5)
    index = next((index for index, step in enumerate(steps) if _get_resize_sizes(step)), None)
    if index is None:
        return [load, flip, *steps, pack]
    resize = steps[index]
    if (any_size or resize.get('keep_ratio')) and 'scale' in resize:
        ((width, height),) = _get_sizes(resize['scale'])
        sides = (width, height) if resize.get('is_max_size') else get_pipeline_size([resize])
        resize = dict(
            {key: value for key, value in resize.items() if key not in ('scale', '_scope_')},
            type='RandomChoiceResize',
            resize_type=resize['type'],
            scales=[tuple(round(side * scale) for side in sides) for scale in TRAINING_SCALES],
        )
    if any_size:
        return [load, resize, flip, pack]
    return [load, *steps[:index], resize, flip, *steps[index + 1 :], pack]


def simplify_pipeline(pipeline: Sequence[dict]) -> list[dict]:
    """Return a config's pipeline without the settings that `convert_pipeline` replaces."""
    steps = [dict(step) for step in pipeline[:-1] if _get_type_name(step) not in ANNOTATION_TYPES]
    return [*steps, dict(type='PackDetInputs')]


def find_multi_image_step(pipeline: Sequence[dict]) -> str | None:
    """Return the type of the first step that combines several images, if there is one."""
    return next(filter(MULTI_IMAGE.search, map(_get_type_name, _iterate_steps(pipeline))), None)


def is_padded_to_multiple(pipeline: Sequence[dict], divisor: int) -> bool:
    """Return whether a `Pad` step has a fixed size whose sides are multiples of `divisor`."""
    sizes = [step.get('size') for step in _iterate_steps(pipeline) if _get_type_name(step) == 'Pad']
    return any(size and not any(side % divisor for side in size) for size in sizes)


def build_evaluation_pipeline(pipeline: Sequence[dict]) -> list[dict]:
    """Return a test pipeline whose samples carry their labels, in the original image's pixels."""
    *steps, pack = convert_pipeline(pipeline, False, 'instances')
    return [*steps, dict(type='LoadAnnotations', with_bbox=True), pack]


def check_test_pipeline(pipeline: Sequence[dict]) -> None:
    """Refuse a step after which predicted boxes could not be mapped back to the image."""
    for step in _iterate_steps(pipeline):
        if ORIGIN_CHANGING.search(name := _get_type_name(step)):
            raise InputError(
                f'The test pipeline has {name}, so its boxes would not be in the coordinates of '
                'the image. Use resizing and padding only.'
            )


def _get_sizes(value: Any) -> list[tuple[int, int]]:
    """Return a `scale` or `scales` argument as pairs. An integer stands for a square."""
    if isinstance(value, int | float):
        return [(int(value), int(value))]
    if isinstance(value[0], Sequence):
        return [size for each in value for size in _get_sizes(each)]
    return [tuple(value)]


def _get_resize_sizes(step: dict) -> list[tuple[int, int]]:
    if 'Resize' not in _get_type_name(step):
        return []
    if 'width' in step:
        return [(step['width'], step['height'])]
    scales = step.get('scales') or [step.get('scale')]
    return [size for scale in scales if scale for size in _get_sizes(scale)]


def get_pipeline_size(pipeline: Sequence[dict]) -> tuple[int, int]:
    """Return the largest (long side, short side) that `pipeline` resizes to, in pixels."""
    sizes = [size for step in _iterate_steps(pipeline) for size in _get_resize_sizes(step)]
    if not sizes:
        raise InputError('To set image_size, each pipeline needs a resize step with a scale.')
    return max((max(size), min(size)) for size in sizes)


def scale_pipeline(pipeline: Sequence[dict], long_factor: float, short_factor: float) -> list[dict]:
    """Multiply the long and short sides of every resize, absolute crop and fixed padding."""

    def scale_size(size: Any, keep_order: bool) -> Any:
        if isinstance(size, Sequence) and isinstance(size[0], Sequence):
            return [scale_size(each, keep_order) for each in size]
        ((width, height),) = _get_sizes(size)
        sides = round(max(width, height) * long_factor), round(min(width, height) * short_factor)
        return sides[::-1] if keep_order and height > width else sides

    def scale_step(step: dict) -> dict:
        name, changes = _get_type_name(step), {}
        if name == 'ResizeShortestEdge' or (_get_resize_sizes(step) and 'max_size' in step):
            raise InputError(f'The size of {name} cannot be scaled. Use Resize or FixScaleResize.')
        if 'Resize' in name:
            keep_order = not step.get('keep_ratio', False)
            if step.get('scale'):
                changes['scale'] = scale_size(step['scale'], keep_order)
            elif step.get('scales'):
                changes['scales'] = [scale_size(each, keep_order) for each in step['scales']]
            elif 'width' in step:
                size = scale_size((step['width'], step['height']), True)
                changes['width'], changes['height'] = size
            elif isinstance(step.get('scale_factor'), int | float):
                changes['scale_factor'] = step['scale_factor'] * long_factor
        elif name == 'Pad' and step.get('size'):
            changes['size'] = scale_size(step['size'], True)
        elif name == 'RandomCrop' and step.get('crop_type', 'absolute').startswith('absolute'):
            changes['crop_size'] = scale_size(step['crop_size'], True)
        return {**step, **changes}

    return _map_steps(pipeline, scale_step)


def derive_test_pipeline(pipeline: Sequence[dict]) -> list[dict]:
    """Return a test pipeline for a training pipeline: its largest size, and nothing random."""
    resize = dict(
        type='FixScaleResize', scale=get_pipeline_size(pipeline), keep_ratio=True, backend='pillow'
    )
    return [dict(type='LoadImageFromFile'), resize, dict(type='PackDetInputs')]
