"""Which config keys exist, and the rule for a key that the runner does not honor.

Such a key is refused by name if the user wrote it. If it is only inherited from a base or a
fine-tuning config, it is dropped and reported in one log line.
"""

import ast
import difflib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.registry import HOOKS, Registry

from mmreclip.errors import InputError

OVERRIDDEN_KEYS = 'overridden_keys'  # the dotted keys that --cfg-options gave
IGNORED_KEYS = 'ignored_keys'  # the inherited keys that were dropped
# What mmengine, mmdet's tools or we read at the top level.
KNOWN_KEYS = (
    *('model', 'model_wrapper_cfg', 'find_unused_parameters', 'optim_wrapper', 'param_scheduler'),
    *(f'{part}_{kind}' for part in ('train', 'val', 'test') for kind in ('cfg', 'dataloader')),
    *('val_evaluator', 'test_evaluator', 'auto_scale_lr', 'default_hooks', 'custom_hooks'),
    *('env_cfg', 'log_processor', 'log_level', 'visualizer', 'default_scope', 'randomness'),
    *('work_dir', 'load_from', 'resume', 'launcher', 'experiment_name', 'runner_type'),
    *('custom_imports', 'dapl', 'data_root', 'image_size', 'save_interval', 'overwrite', 'paper'),
    *('quiet', 'test_only', 'reclip', 'benchmark', 'feature_cache', 'precision', 'recipe'),
    *('compile', 'device'),
)
_AVERAGING = 'the weights that are scored and saved are already an average; see dapl.average_over'
_FIXED_PIPELINE = 'the pipeline is the same in every step'
UNSUPPORTED_HOOKS = {
    'EMAHook': _AVERAGING,
    'MeanTeacherHook': _AVERAGING,
    'CheckpointHook': 'the runner writes its own checkpoints; see save_interval',
    'EarlyStoppingHook': 'it would choose a checkpoint by target labels',
    'NumClassCheckHook': 'the number of classes follows from model.classes',
    'PipelineSwitchHook': _FIXED_PIPELINE,
    'YOLOXModeSwitchHook': _FIXED_PIPELINE,
    'SyncNormHook': 'normalization statistics are frozen',
    'SetEpochInfoHook': 'the model does not depend on the epoch',
    'ParamSchedulerHook': 'StageSchedulerHook applies param_scheduler',
    'DistSamplerSeedHook': 'samples are a function of randomness.seed and the step',
}


@contextmanager
def translate_config_errors() -> Iterator[None]:
    """Turn a constructor's error about an unknown key or type into an InputError."""
    try:
        yield
    except TypeError as error:
        if not (
            match := re.search(r"(\w+)\S* got an unexpected keyword argument '(.+?)'", str(error))
        ):
            raise
        raise InputError(
            f'Unknown key {match[2]!r} in the config of {match[1]}. Check its spelling.'
        ) from error
    except KeyError as error:
        if not (match := re.search(r'(\w+) is not in the \S+ registry', str(error))):
            raise
        raise InputError(f'Unknown type {match[1]!r} in the config. Check its spelling.') from error


def get_registered_class(registry: Registry, type_name: Any, scope: str) -> type | None:
    """Return the class that a config's `type` names in `scope`, or None."""
    with registry.switch_scope_and_registry(scope) as scoped_registry:
        registered = scoped_registry.get(type_name) if isinstance(type_name, str) else type_name
    return registered if isinstance(registered, type) else None


def has_base_class(registry: Registry, config: Mapping[str, Any], base: type, scope: str) -> bool:
    """Return whether the `type` of `config` is `base` or a registered subclass."""
    return issubclass(get_registered_class(registry, config.get('type'), scope) or object, base)


def flatten_settings(settings: Mapping[str, Any], prefix: str = '') -> dict[str, Any]:
    """Return the leaves of nested dicts under dotted keys."""
    leaves: dict[str, Any] = {}
    for key, value in settings.items():
        is_section = isinstance(value, Mapping) and value
        leaves |= (
            flatten_settings(value, f'{prefix}{key}.') if is_section else {f'{prefix}{key}': value}
        )
    return leaves


def iterate_sections(node: Any) -> Iterator[Any]:
    """Yield a config and every dict in it, at any depth."""
    if isinstance(node, Config | dict):
        yield node
        node = list(node.values())
    for child in node if isinstance(node, list | tuple) else ():
        yield from iterate_sections(child)


def is_overridden(cfg: Config, key: str) -> bool:
    """Return whether `--cfg-options` set the dotted `key` or a key below it."""
    return any(f'{each}.'.startswith(f'{key}.') for each in cfg.get(OVERRIDDEN_KEYS, ()))


def is_config_variable(cfg: Config, name: str) -> bool:
    """Return whether the config's own source reads the top-level `name`, as in `scale=name`."""
    pattern = rf'^[^#\n]*?[=(\[,*]\s*(_base_\.)?{re.escape(name)}\b(?!\s*=)'
    return not is_overridden(cfg, name) and bool(re.search(pattern, cfg.text, re.MULTILINE))


def check_top_level_keys(cfg: Config) -> None:
    """Refuse a top-level key that nothing reads and that resembles a known key."""
    for key in list(cfg):
        matches = difflib.get_close_matches(key, KNOWN_KEYS, n=1, cutoff=0.85)
        contains_known_key = any(known in key and key != f'{known}s' for known in KNOWN_KEYS)
        if matches and not contains_known_key:
            if not is_config_variable(cfg, key):
                raise InputError(f'Unknown key {key!r}. Did you mean {matches[0]!r}?')
            cfg.pop(key)  # in the saved config nothing would read it


def is_explicit(cfg: Config, key: str) -> bool:
    """Return whether the user wrote the dotted `key`, in the config's own file or as an option."""
    return is_overridden(cfg, key) or key in _parse_explicit_keys(cfg)


def reject_key(cfg: Config, key: str, reason: str, detail: str = '') -> None:
    """Apply the rule to a dotted `key` that the caller drops. `detail` names its value."""
    if is_explicit(cfg, key):
        raise InputError(f'{key}{detail} is not supported: {reason}. Remove it.')
    report_ignored_key(cfg, f'{key}{detail}')


def report_ignored_key(cfg: Config, key: str) -> None:
    cfg[IGNORED_KEYS] = [*cfg.get(IGNORED_KEYS, ()), key]


def remove_unsupported_hooks(cfg: Config) -> None:
    """Apply the rule to `UNSUPPORTED_HOOKS` and their subclasses, in place."""

    def is_supported(key: str, hook: Any) -> bool:
        hook_type = hook.get('type') if isinstance(hook, dict) else type(hook)
        hook_class = get_registered_class(HOOKS, hook_type, cfg.default_scope)
        for base in getattr(hook_class, '__mro__', ()):
            if reason := UNSUPPORTED_HOOKS.get(base.__name__):
                reject_key(cfg, key, reason, f' ({base.__name__})')
                return False
        return True

    if cfg.get('custom_hooks'):
        cfg.custom_hooks = [hook for hook in cfg.custom_hooks if is_supported('custom_hooks', hook)]
    cfg.default_hooks = {
        name: hook if is_supported(f'default_hooks.{name}', hook) else None
        for name, hook in cfg.default_hooks.items()
    }


def _parse_explicit_keys(cfg: Config) -> set[str]:
    """Return the dotted keys that the config's own file assigns, without those of its bases."""
    path = Path(cfg.filename or '')
    if path.suffix != '.py' or not path.is_file():
        return set()
    keys = {
        key
        for statement in ast.parse(path.read_bytes()).body
        if isinstance(statement, ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Name)
        for key in _iterate_assigned_keys(target.id, statement.value)
    }
    # A file that defines its own training loop is a fine-tuning config with our lines added.
    return set() if {'train_cfg.type', 'train_cfg.by_epoch'} & keys else keys


def _iterate_assigned_keys(key: str, value: ast.expr) -> Iterator[str]:
    yield key
    children: list[tuple[object, ast.expr]] = []
    if isinstance(value, ast.Call):
        children = [(keyword.arg, keyword.value) for keyword in value.keywords]
    elif isinstance(value, ast.Dict):
        names = [getattr(name, 'value', None) for name in value.keys]
        children = list(zip(names, value.values, strict=True))
    for name, child in children:
        yield from _iterate_assigned_keys(f'{key}.{name}', child)
