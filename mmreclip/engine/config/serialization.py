"""A resolved config as plain data: for checkpoints, and as a Python file."""

import os
import pprint
from typing import Any

from mmengine import Config

from mmreclip.engine.config.keys import flatten_settings
from mmreclip.utils.files import resolve_local_path

# Model arguments that change the cost or the location of files, and never the result.
NEUTRAL_MODEL_KEYS = ('use_checkpoint', 'with_cp', 'name', 'lang_model_name', 'pad_to_max')


def get_training_settings(cfg: Config) -> dict[str, Any]:
    """Return the settings that determine the trained weights, other than which files are read."""
    source = (cfg.get('train_dataloader') or {}).get('dataset') or {}
    sections = {name: cfg.get(name) or {} for name in ('dapl', 'reclip')}
    sections['optim_wrapper.optimizer'] = cfg.optim_wrapper.optimizer
    sections['model'] = {k: v for k, v in cfg.model.items() if isinstance(v, bool | int | float)}
    settings = {
        f'{name}.{key}': value for name, part in sections.items() for key, value in part.items()
    }
    for key in ('reclip.target', 'reclip.target_labels', 'dapl.target_labels'):
        settings.pop(key, None)
    target = settings.pop('dapl.target', None) or {}
    nested = {
        'model': {key: value for key, value in cfg.model.items() if isinstance(value, dict)},
        'optim_wrapper': {
            key: cfg.optim_wrapper.get(key) for key in ('clip_grad', 'paramwise_cfg')
        },
    }
    nested['model'].pop('wording', None)  # checked with the prompts
    settings |= {
        key: value
        for key, value in flatten_settings(nested).items()
        if value != {} and key.rpartition('.')[2] not in NEUTRAL_MODEL_KEYS
    }
    settings['param_scheduler'] = cfg.get('param_scheduler')
    settings['auto_scale_lr'] = (
        cfg.auto_scale_lr if (cfg.get('auto_scale_lr') or {}).get('enable') else None
    )
    if 'pipeline' in (source or target):  # a detector's teacher sees the target through this one
        settings['test_pipeline'] = cfg.test_dataloader.dataset.pipeline
    return convert_to_builtin(
        {**settings, 'pipeline': source.get('pipeline') or target.get('pipeline')}
    )


def convert_to_builtin(value: Any) -> Any:
    """Return a config's value in built-in types, with paths as text."""
    if isinstance(value, dict):
        return {key: convert_to_builtin(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(convert_to_builtin, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def resolve_model_paths(model: dict[str, Any]) -> dict[str, Any]:
    """Return a model's arguments with the local files as absolute paths."""
    resolved = {}
    for key, value in convert_to_builtin(model).items():
        if key in ('language_model', 'detector'):
            value = resolve_model_paths(value)
        elif key in ('name', 'weights', 'architecture') and isinstance(value, str):
            value = resolve_local_path(value)
        resolved[key] = value
    return resolved


def format_config(settings: dict[str, Any]) -> str:
    """Return the source of a config file. Unlike mmengine's writer, it escapes every string."""
    lines = (
        f'{key} = {pprint.pformat(value, width=100, sort_dicts=False, compact=True)}\n'
        for key, value in convert_to_builtin(settings).items()
    )
    return ''.join(lines).replace('{{', r'{\x7b')  # mmengine expands {{...}} even inside strings
