"""Resolving a classification config."""

import copy

from mmengine import Config
from mmengine.registry import DATASETS, MODELS

from mmreclip.classification.datasets.images import BaseClassificationDataset, TorchvisionImages
from mmreclip.classification.engine import benchmark
from mmreclip.classification.engine.reclip_hook import ReCLIPHook
from mmreclip.classification.models.dapl import AdaptedCLIP
from mmreclip.classification.models.reclip import ReCLIP
from mmreclip.engine.config import resolution
from mmreclip.engine.config.keys import OVERRIDDEN_KEYS, has_base_class
from mmreclip.engine.config.recipes import apply_recipe, read_initial_checkpoint
from mmreclip.engine.hooks.dapl import DaPLTeacherHook
from mmreclip.engine.hooks.method import MethodHook
from mmreclip.engine.target_labels import TARGET_LABELS
from mmreclip.errors import InputError, suggest_choice
from mmreclip.utils.class_map import ClassMap
from mmreclip.utils.directories import normalize_name

SCOPE = 'mmengine'
MODEL_CLASSES = {'dapl': AdaptedCLIP, 'reclip': ReCLIP}  # by the method's config section
# What MMPretrain's inferencer needs to run a saved config. The model does the preprocessing.
INFERENCE_PIPELINE = [dict(type='LoadImageFromFile'), dict(type='PackInputs')]


def resolve_config(cfg: Config) -> Config:
    """Return the config that runs. `cfg` is not changed."""
    cfg, section = copy.deepcopy(cfg), get_method_section(cfg)
    benchmark.choose_pair(cfg)
    has_batch_size = 'batch_size' in (cfg.get('train_dataloader') or {})
    cfg = resolution.resolve_runtime(cfg, SCOPE)
    for other_section in MODEL_CLASSES.keys() - {section}:
        if cfg.get(other_section):
            raise InputError(
                f'{cfg.model.type} reads the section {section!r}, not {other_section!r}.'
            )
    has_head_setting = 'target_head' in cfg.model
    apply_recipe(cfg, f'{section}_clip')
    if section == 'dapl' and not has_head_setting:
        _match_checkpoint_head(cfg)
    cfg.setdefault(section, {})
    build_method_hook(cfg)  # validates its settings before any download
    datasets = resolution.resolve_datasets(cfg, section, 'BareImages', _wrap_dataset)
    for part, dataset in datasets.items():
        dataset.setdefault('split', 'val' if part in ('val', 'test') else 'train')
    if 'test' in datasets:
        datasets['test']['pipeline'] = INFERENCE_PIPELINE
    # torchvision creates its own directories.
    resolution.check_paths(
        cfg,
        [
            each
            for each in datasets.values()
            if not has_base_class(DATASETS, each, TorchvisionImages, SCOPE)
        ],
    )
    if not cfg.model.get('classes'):
        cfg.model.classes = _read_class_names(
            [datasets[part] for part in ('val', 'train') if part in datasets]
        )
    if section == 'reclip' and not has_batch_size:
        cfg.train_dataloader.batch_size = 32 if len(cfg.model.classes) > 200 else 64
    cfg.pop(OVERRIDDEN_KEYS, None)
    return cfg


def _match_checkpoint_head(cfg: Config) -> None:
    """Give the model a target head under any recipe, if the initial checkpoint has one."""
    if (state := read_initial_checkpoint(cfg)) and state['setup']['model'].get('target_head'):
        cfg.model.target_head = True


def get_method_section(cfg: Config) -> str:
    """Return 'dapl' or 'reclip', by the class of `cfg.model`."""
    for section, model_class in MODEL_CLASSES.items():
        if has_base_class(MODELS, cfg.model, model_class, SCOPE):
            return section
    type_name, choices = cfg.model.get('type'), [each.__name__ for each in MODEL_CLASSES.values()]
    raise InputError(
        f'model.type cannot be {type_name!r}. {suggest_choice(str(type_name), choices)}'
    )


def build_method_hook(cfg: Config) -> MethodHook:
    if get_method_section(cfg) == 'reclip':
        return resolution.build_method_hook(cfg, 'reclip', ReCLIPHook, ['target'])
    return resolution.build_method_hook(
        cfg, 'dapl', DaPLTeacherHook, ['target', 'labeller', TARGET_LABELS]
    )


def _read_class_names(datasets: list[dict]) -> list[str]:
    """Return the sorted classes of all `datasets`, each in the last spelling that it has."""
    names = [name for each in datasets for name in DATASETS.build(each).get_class_names()][::-1]
    class_map = ClassMap(names)
    unique = [name for index, name in enumerate(names) if class_map.get_index(name) == index]
    return sorted(unique, key=normalize_name)


def _wrap_dataset(dataset: dict, data_root: str | None) -> dict:
    dataset = {'type': 'ClassifiedImages', **dataset}
    if not has_base_class(DATASETS, dataset, BaseClassificationDataset, SCOPE):
        return dict(type='MMPretrainImages', dataset=dataset)
    return {**({} if data_root is None else dict(data_root=str(data_root))), **dataset}
