"""Selecting and building the encoder of a classifier's config."""

from collections.abc import Mapping
from typing import Any

from mmengine.registry import MODELS

from mmreclip.classification.models.encoders import open_clip_loading, transformers_loading
from mmreclip.classification.models.encoders.base import ImageTextEncoder
from mmreclip.classification.models.encoders.model_files import (
    SCHEMES,
    TRANSFORMERS_SCHEME,
    has_file,
    remove_scheme,
)
from mmreclip.classification.models.encoders.open_clip_encoder import OpenCLIPEncoder
from mmreclip.classification.models.encoders.transformers_encoder import TransformersEncoder
from mmreclip.engine.config.keys import get_registered_class
from mmreclip.errors import InputError
from mmreclip.ops.matmul import use_fast_matmul
from mmreclip.utils.settings import get_argument_names


def build_encoder(config: Mapping[str, Any] | None = None, **shared: Any) -> ImageTextEncoder:
    """Return a frozen encoder in eval mode.

    Args:
        config: `model.encoder`: a registered `type` and its own arguments.
        shared: `model.name`, `model.weights` and the like. The encoder gets those that are set.
    """
    encoder_class = select_encoder_class(config, shared.get('name'), shared.get('revision'))
    arguments = {key: value for key, value in (config or {}).items() if key != 'type'}
    for key in arguments.keys() & shared.keys():
        raise InputError(f'model.encoder.{key} is not read. Set model.{key} instead.')
    arguments |= {key: value for key, value in shared.items() if value is not None}
    # A subclass may forward keyword arguments to its base classes.
    classes = [each for each in encoder_class.__mro__ if issubclass(each, ImageTextEncoder)]
    accepted = {name for each in classes for name in get_argument_names(each)}
    for key in sorted(arguments.keys() - accepted):
        remedy = f'Set model.{key}=None' if key in shared else f'Remove model.encoder.{key}'
        raise InputError(f'{encoder_class.__name__} has no argument {key!r}. {remedy}.')
    encoder = encoder_class(**arguments).eval().requires_grad_(False)
    use_fast_matmul(encoder)
    return encoder


def select_encoder_class(
    config: Mapping[str, Any] | None, name: str | None, revision: str | None = None
) -> type[ImageTextEncoder]:
    """Return the class of `config['type']` or, without a `config`, the one for the files of `name`.

    A directory or repository that has the files of both libraries is read by open_clip.
    """
    if config:
        type_name = config.get('type') if isinstance(config, Mapping) else None
        encoder_class = get_registered_class(MODELS, type_name, 'mmengine')
        if not (encoder_class and issubclass(encoder_class, ImageTextEncoder)):
            raise InputError(
                'model.encoder must be a dict whose type is a registered subclass of '
                f'ImageTextEncoder, not {config!r}. Import its module with custom_imports.'
            )
        return encoder_class
    if name is None:
        raise InputError('The model has no base model. Set model.name or model.encoder.')
    if str(name).startswith(TRANSFORMERS_SCHEME):
        return TransformersEncoder
    name, _ = open_clip_loading.parse_name(str(name))
    location = remove_scheme(name)
    if not name.startswith(SCHEMES) or has_file(location, open_clip_loading.CONFIG_FILE, revision):
        return OpenCLIPEncoder
    is_transformers = has_file(location, transformers_loading.CONFIG_FILE, revision)
    return TransformersEncoder if is_transformers else OpenCLIPEncoder
