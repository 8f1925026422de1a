"""The steps of config resolution that both tasks share. Each changes the task's copy in place."""

import copy
from collections.abc import Callable, Collection, Iterable
from typing import Any

from mmengine import Config
from mmengine.registry import HOOKS

from mmreclip.engine.config.keys import (
    check_top_level_keys,
    get_registered_class,
    is_explicit,
    reject_key,
    remove_unsupported_hooks,
    report_ignored_key,
)
from mmreclip.engine.hooks.checkpoint import AdapterCheckpointHook
from mmreclip.engine.hooks.evaluation import EvaluationHook, ResultsHook, TargetPredictionHook
from mmreclip.engine.hooks.method import MethodHook
from mmreclip.engine.hooks.scheduler import StageSchedulerHook
from mmreclip.engine.loop import StageLoop
from mmreclip.engine.target_labels import TARGET_LABELS, TargetLabelFiles
from mmreclip.errors import InputError, check_keys, check_number
from mmreclip.utils.directories import resolve_data_path
from mmreclip.utils.settings import get_argument_names

LOADER_KEYS = ('dataset', 'batch_size', 'num_workers', 'pin_memory')
# These concern the end of an epoch, which the loop's sampling does not have.
UNUSED_LOADER_KEYS = ('persistent_workers', 'drop_last')
# The loop's sampling is equivalent to these: every image equally often, in a seeded order.
EQUIVALENT_SAMPLERS = ('DefaultSampler', 'InfiniteSampler', 'AspectRatioBatchSampler')
FINE_TUNING_LOOPS = ('EpochBasedTrainLoop', 'IterBasedTrainLoop')
DEFAULT_HOOKS = dict(
    param_scheduler=StageSchedulerHook,
    evaluation=EvaluationHook,
    target_predictions=TargetPredictionHook,
    results=ResultsHook,
    checkpoint=AdapterCheckpointHook,
)


def resolve_runtime(cfg: Config, scope: str) -> Config:
    """Return a copy of `cfg` with the loop, hooks and loaders resolved, in the registry `scope`."""
    cfg = copy.deepcopy(cfg)
    cfg.default_scope = scope
    check_top_level_keys(cfg)
    _resolve_schedule(cfg)
    check_number(cfg.setdefault('save_interval', 200), 'save_interval', 1, is_integer=True)
    cfg.setdefault('precision', 'auto')
    cfg.optim_wrapper = cfg.get('optim_wrapper') or {}
    if (randomness := cfg.get('randomness') or {}).get('seed') is None:
        cfg.randomness = {**randomness, 'seed': 0}
    cfg.log_processor = {**(cfg.get('log_processor') or {}), 'by_epoch': False}
    _resolve_hooks(cfg)
    if not (test_loader := cfg.get('test_dataloader') or {}).get('dataset'):
        cfg.test_dataloader = {**(cfg.get('val_dataloader') or {}), **test_loader}
    for part in ('train', 'val', 'test'):
        cfg[f'{part}_dataloader'] = _resolve_dataloader(cfg, part)
    return cfg


def _resolve_schedule(cfg: Config) -> None:
    """Resolve `train_cfg` and `param_scheduler`. Those of a fine-tuning base count its epochs."""
    loop = dict(cfg.get('train_cfg') or {})
    is_fine_tuning = 'by_epoch' in loop or str(loop.get('type')).endswith(FINE_TUNING_LOOPS)
    supported = ['val_interval'] if is_fine_tuning else ['val_interval', 'type']
    if is_fine_tuning and not is_explicit(cfg, 'train_cfg.val_interval'):
        supported.clear()
    reason = 'it would do nothing, since dapl.source_steps and dapl.joint_steps set the length'
    for key in [key for key in loop if key not in supported]:
        reject_key(cfg, f'train_cfg.{key}', reason)
        del loop[key]
    if loop.get('val_interval') is not None:
        check_number(loop['val_interval'], 'train_cfg.val_interval', 1, is_integer=True)
    cfg.train_cfg = {'type': StageLoop.__name__, **loop}

    schedulers = cfg.get('param_scheduler') or []
    schedulers = [schedulers] if isinstance(schedulers, dict) else list(schedulers)
    is_by_epoch = any(
        each.get('by_epoch') or each.get('convert_to_iter_based') for each in schedulers
    )
    is_inherited = is_fine_tuning and not is_explicit(cfg, 'param_scheduler')
    if schedulers and (is_by_epoch or is_inherited):
        reject_key(cfg, 'param_scheduler', 'schedulers count the steps of a stage, not epochs')
        schedulers = []
    cfg.param_scheduler = schedulers or None


def _resolve_hooks(cfg: Config) -> None:
    hooks = dict(cfg.get('default_hooks') or {})
    checkpoint = hooks.get('checkpoint') or {}
    if checkpoint.get('save_best'):
        reject_key(cfg, 'default_hooks.checkpoint', 'save_best would choose by target labels')
    elif checkpoint and checkpoint != dict(type=AdapterCheckpointHook.__name__):
        reject_key(cfg, 'default_hooks.checkpoint', 'save_interval decides when to save')
    hooks |= {name: dict(type=hook.__name__) for name, hook in DEFAULT_HOOKS.items()}
    hooks['sampler_seed'] = None
    if (logger := hooks.get('logger', {})) is not None:
        hooks['logger'] = {'type': 'LoggerHook', **logger, 'log_metric_by_epoch': False}
    cfg.default_hooks = hooks
    remove_unsupported_hooks(cfg)


def _resolve_dataloader(cfg: Config, part: str) -> dict[str, Any] | None:
    section = f'{part}_dataloader'
    loader = cfg.get(section) or {}
    check_keys(loader, (*LOADER_KEYS, *UNUSED_LOADER_KEYS, 'sampler', 'batch_sampler'), section)
    if part != 'train' and not loader.get('dataset'):
        return None
    for key in ('sampler', 'batch_sampler'):
        sampler = loader.get(key) or dict(type='DefaultSampler')
        is_ordered = part == 'train' and not sampler.get('shuffle', True)
        if is_ordered or str(sampler.get('type')).rpartition('.')[2] not in EQUIVALENT_SAMPLERS:
            reject_key(cfg, f'{section}.{key}', 'samples are a function of the seed and the step')
    for key in filter(loader.get, UNUSED_LOADER_KEYS):
        report_ignored_key(cfg, f'{section}.{key}')
    resolved = dict(dataset=None, batch_size=1, num_workers=0)
    resolved |= {key: loader[key] for key in LOADER_KEYS if key in loader}
    check_number(resolved['batch_size'], f'{section}.batch_size', 1, is_integer=True)
    check_number(resolved['num_workers'], f'{section}.num_workers', is_integer=True)
    return resolved


def resolve_datasets(
    cfg: Config, section: str, directory_type: str, convert: Callable[[dict, str | None], dict]
) -> dict[str, dict]:
    """Replace each dataset by `convert(dataset, data_root)`, and return those that are present.

    Args:
        section: the method's section, which holds the `target`.
        directory_type: the dataset type of a target that is given as a path.

    Returns:
        The dataset configs under the keys 'train', 'val', 'test' and 'target'.
    """
    locations = {part: (cfg[f'{part}_dataloader'], 'dataset') for part in ('train', 'val', 'test')}
    datasets = {}
    for part, (parent, key) in {**locations, 'target': (cfg[section], 'target')}.items():
        if dataset := (parent or {}).get(key):
            if not isinstance(dataset, dict):
                dataset = dict(type=directory_type, path=str(dataset), data_root='')
            parent[key] = convert(dataset, cfg.get('data_root'))
            datasets[part] = parent[key]
    if labels := cfg[section].get(TARGET_LABELS):
        if 'target' not in datasets:
            raise InputError(
                f'{section}.{TARGET_LABELS} labels {section}.target, which is not set.'
            )
        if isinstance(labels, dict) and cfg.get('data_root'):
            labels.setdefault('data_root', str(cfg.data_root))
        if not cfg.get('test_only'):
            TargetLabelFiles.from_config(labels)  # validates its settings before any download
    return datasets


def build_method_hook(
    cfg: Config, section: str, default_class: type[MethodHook], data_keys: Collection[str]
) -> MethodHook:
    """Build the hook of the method's `section` from its keys other than `data_keys`."""
    settings = {key: value for key, value in cfg[section].items() if key not in data_keys}
    hook_class = get_registered_class(HOOKS, settings.pop('type', default_class), cfg.default_scope)
    if hook_class is None or not issubclass(hook_class, MethodHook):
        raise InputError(
            f'{section}.type must name a registered subclass of {default_class.__name__}.'
        )
    for key in settings:  # the hook itself does not know `data_keys`
        if not any(key in get_argument_names(base) for base in hook_class.__mro__[:-1]):
            check_keys([key], [*data_keys, *get_argument_names(hook_class)], section)
    return hook_class(**settings)


def list_metrics(cfg: Config, part: str) -> list[dict]:
    """Return the metric configs of 'val' or 'test'. Those of 'test' default to those of 'val'."""
    metrics = cfg.get(f'{part}_evaluator') or cfg.get('val_evaluator') or []
    return [metrics] if isinstance(metrics, dict) else list(metrics)


def check_paths(cfg: Config, datasets: Iterable[dict], hint: str = '') -> None:
    """Before training, report missing data without waiting for the weights to download."""
    for dataset in [] if cfg.get('load_from') or cfg.get('test_only') else datasets:
        if dataset and 'path' in dataset:
            path = resolve_data_path(dataset.get('data_root'), dataset['path'])
            if not path.exists():
                raise InputError(
                    f'{path} does not exist. Correct the path, or point at your data with '
                    f'--cfg-options data_root=DIR.{hint}'
                )
