"""The rule for what a stored checkpoint or adapter may build.

mmengine imports and calls any dotted `type`, and some registered classes evaluate or unpickle
their arguments. A stored file is data from anyone, so its types are validated before any build.
"""

from collections.abc import Collection, Sequence
from typing import Any

from mmengine.registry import Registry

from mmreclip.errors import InputError

SCOPES = ('mmdet', 'mmcv', 'mmengine')
# Modules whose registered classes only compute on tensors and arrays.
ALLOWED_MODULES = (
    *(f'mmdet.models.{name}.' for name in ('backbones', 'necks', 'layers', 'losses')),
    *(f'mmdet.models.{name}.' for name in ('detectors', 'dense_heads', 'roi_heads')),
    *(
        f'mmdet.models.task_modules.{name}.'
        for name in ('assigners', 'coders', 'prior_generators', 'samplers')
    ),
    'mmreclip.detection.models.grounding_text_encoder.',
    'mmreclip.detection.models.transformers_detector.',
    *(
        f'mmdet.datasets.transforms.{name}.'
        for name in ('transforms', 'colorspace', 'geometric', 'formatting', 'transformers_glip')
    ),
    'mmdet.models.data_preprocessors.',
    'mmdet.datasets.transforms.loading.LoadAnnotations.',
    'mmdet.datasets.transforms.loading.FilterAnnotations.',
    *(f'mmcv.transforms.{name}.' for name in ('loading', 'processing', 'wrappers', 'formatting')),
    'mmcv.cnn.bricks.',
    'mmcv.ops.',
    'mmengine.model.base_model.data_preprocessor.',
    'mmengine.utils.dl_utils.parrots_wrapper.SyncBatchNorm.',
    'torch.nn.modules.',
)
# Exceptions: their constructors read checkpoints, config files or a hub repository.
REFUSED_MODULES = (
    *(f'mmdet.models.detectors.{name}.' for name in ('d2_wrapper', 'glip', 'kd_one_stage', 'lad')),
    'mmdet.models.dense_heads.atss_vlfusion_head.',
)
# Arguments that make a constructor read a file. A stored model's weights come from `weights`.
LOADING_KEYS = ('init_cfg', 'pretrained', 'architecture')
# Keys of mmdet's heads and necks that end in `_type`, and whose values are never built.
OPTION_KEYS = ('anchor_type', 'attention_type', 'query_scale_type', 'refine_type')
# Model arguments whose keys and values are the user's class names and prompts.
TEXT_ARGUMENTS = ('classes', 'head_classes', 'wording', 'templates')


def sanitize_stored_config(
    config: Any, registries: Sequence[Registry], literals: Collection[str] = ()
) -> Any:
    """Return a stored config without `LOADING_KEYS`, refusing any type that is not allowed.

    A type is allowed if `registries` have it and it is defined in `ALLOWED_MODULES`, or if it
    belongs to a plugin that the caller has imported. Nothing is imported to find out.

    Args:
        config: a model's arguments or a pipeline. Every depth is validated.
        registries: where its types are looked up, with their parents.
        literals: values of `type` or `*_type` that are options and are never built.
    """

    def is_allowed(key: str, value: Any) -> bool:
        if key == 'type' or (key.endswith('_type') and key not in OPTION_KEYS):
            return isinstance(value, str) and (value in literals or _is_allowed(value, registries))
        return value in SCOPES if key == '_scope_' else key != 'custom_imports'

    def sanitize(node: Any, text_keys: Collection[str] = ()) -> Any:
        if isinstance(node, list | tuple):
            return type(node)(map(sanitize, node))
        if not isinstance(node, dict):
            return node
        sanitized = type(node)()
        for key, value in node.items():
            if key in LOADING_KEYS:
                continue
            if value is not None and not is_allowed(str(key), value):
                raise _build_refusal(key, value)
            sanitized[key] = value if key in text_keys else sanitize(value)
        return sanitized

    return sanitize(config, TEXT_ARGUMENTS)


def get_stored_model_class[Model](
    type_name: str, registry: Registry, base: type[Model]
) -> type[Model]:
    """Return the registered subclass of `base` that a stored model's `type` names."""
    for registered_class in _find_classes(type_name, [registry]):
        if isinstance(registered_class, type) and issubclass(registered_class, base):
            return registered_class
    raise _build_refusal('type', type_name)


def _build_refusal(key: str, value: object) -> InputError:
    return InputError(
        f'The stored config has {key}={value!r}, which a stored file may not build. If it is your '
        'own registered class, import its module before mmreclip.load.'
    )


def _is_allowed(type_name: str, registries: Sequence[Registry]) -> bool:
    classes = _find_classes(type_name, registries)
    return bool(classes) and all(map(_is_allowed_class, classes))


def _find_classes(type_name: str, registries: Sequence[Registry]) -> list[type]:
    """Return the classes of this name in `registries` and their parents, without importing it."""
    scope, _, name = str(type_name).rpartition('.')
    classes = []
    for registry in registries:
        while registry is not None:
            registry.import_from_location()
            classes += [registry.module_dict[name]] if name in registry.module_dict else []
            registry = registry.parent
    return classes if scope in ('', *SCOPES) else []


def _is_allowed_class(registered_class: type) -> bool:
    path = f'{registered_class.__module__}.{registered_class.__name__}.'
    is_plugin = not path.startswith(('mm', 'torch.'))
    return is_plugin or (path.startswith(ALLOWED_MODULES) and not path.startswith(REFUSED_MODULES))
