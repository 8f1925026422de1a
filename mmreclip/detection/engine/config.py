"""Resolving a detection config, which may be an upstream mmdet config with a few lines added."""

import re
from collections import Counter
from typing import Any

from mmdet.evaluation import CocoMetric
from mmdet.models.detectors.glip import clean_label_name
from mmdet.registry import DATASETS, METRICS, MODELS
from mmengine import Config

from mmreclip.detection.datasets import pipelines
from mmreclip.detection.datasets.images import BaseDetectionDataset, MMDetImages
from mmreclip.detection.datasets.restyling import RandomRestyle
from mmreclip.detection.engine.pseudo_labeler import BoxPseudoLabeler
from mmreclip.detection.evaluation.metric import AP50Metric
from mmreclip.detection.models.backends import find_head_classes
from mmreclip.detection.models.base import BaseAdaptedDetector
from mmreclip.detection.models.closed_head import list_default_classes
from mmreclip.detection.models.glip.model_zoo import MODEL_ZOO
from mmreclip.detection.models.wrapper import DomainAdaptiveDetector
from mmreclip.engine.config import resolution
from mmreclip.engine.config.keys import (
    OVERRIDDEN_KEYS,
    get_registered_class,
    has_base_class,
    is_config_variable,
    iterate_sections,
    reject_key,
    report_ignored_key,
)
from mmreclip.engine.config.overrides import PLACEHOLDER_DATASET
from mmreclip.engine.config.paper_scores import select_paper_scores
from mmreclip.engine.config.recipes import apply_recipe
from mmreclip.engine.hooks.dapl import DaPLTeacherHook
from mmreclip.engine.hooks.method import MethodHook
from mmreclip.engine.model import SOURCE, TARGET
from mmreclip.errors import InputError, check_number
from mmreclip.utils.directories import normalize_name

SCOPE = 'mmdet'
# The keys of `dapl` that are not arguments of its hook.
DATA_KEYS = (
    'target',
    'target_labels',
    'labeller',
    'source_view',
    'target_view',
    'shrink_images',
    'restyle_source',
)
STRONG_VIEWS = {
    SOURCE: [dict(type='StrongColour')],
    TARGET: [dict(type='StrongColour', strength=0.6)],
}
# Arguments that tie a metric to an annotation file's own image and category ids.
FILE_METRIC_KEYS = ('ann_file', 'outfile_prefix', 'format_only')
# A wrapped detector's score scale is unknown, and it may have been trained at a single size.
WRAPPER_LABELER = dict(threshold='auto', ignore_above='auto', views=[(1.0, False), (1.0, True)])
PAD_DIVISOR = 32  # the coarsest stride of the necks that concatenate levels
PREPARE_HINT = " The benchmarks' label files come from tools/prepare_data.py."


def resolve_config(cfg: Config) -> Config:
    """Return the config that runs. `cfg` is not changed.

    In the result every dataset is a `BaseDetectionDataset`, `test_dataloader` has the pipeline of
    prediction, and `effective_pipelines` lists the transforms that each domain's samples pass.
    """
    cfg = resolution.resolve_runtime(cfg, SCOPE)
    local_backend = [dict(type='LocalVisBackend')]  # mmdet's inferencer needs a visualizer
    cfg.visualizer = {
        'type': 'DetLocalVisualizer',
        'vis_backends': local_backend,
        **(cfg.get('visualizer') or {}),
    }
    is_wrapper = has_base_class(MODELS, cfg.model, DomainAdaptiveDetector, SCOPE)
    if (
        not has_base_class(MODELS, cfg.model, BaseAdaptedDetector, SCOPE)
        or ('detector' if is_wrapper else 'weights') not in cfg.model
    ):
        raise InputError(
            "The config needs model = dict(type='AdaptedGLIP', weights=...), or model = "
            "dict(_delete_=True, type='DomainAdaptiveDetector', detector=_base_.model, "
            'weights=...), or a subclass of either.'
        )
    file_names = tuple(model.url.rpartition('/')[2] for model in MODEL_ZOO.values())
    load_from = str(cfg.get('load_from'))
    if re.match('https?:', load_from) and (is_wrapper or load_from.endswith(file_names)):
        cfg.load_from = None  # model.weights decides
        report_ignored_key(cfg, 'load_from')
    apply_recipe(cfg, 'detector' if is_wrapper else 'glip')
    cfg.setdefault('dapl', {})
    build_method_hook(cfg)  # validates its settings before any download

    datasets = resolution.resolve_datasets(cfg, 'dapl', 'UnlabelledImages', _wrap_dataset)
    _resolve_pipelines(cfg, datasets)
    cfg.model.classes = cfg.model.get('classes') or _get_upstream_classes(list(datasets.values()))
    if is_wrapper:
        _resolve_wrapper(cfg, datasets)
    _check_classes(cfg.model.classes)
    _move_caption_prompts(cfg, list(datasets.values()))
    if (size := cfg.pop('image_size', None)) and not _is_upstream_variable(cfg, size):
        _apply_image_size(datasets, size)
    cfg.effective_pipelines = _build_effective_pipelines(cfg, datasets)
    for part in ('val', 'test'):
        _resolve_evaluation(cfg, part)
    resolution.check_paths(cfg, datasets.values(), PREPARE_HINT)
    if cfg.get('paper'):
        cfg.paper = select_paper_scores(cfg)
    cfg.pop(OVERRIDDEN_KEYS, None)
    return cfg


def build_method_hook(cfg: Config) -> MethodHook:
    return resolution.build_method_hook(cfg, 'dapl', DaPLTeacherHook, DATA_KEYS)


def get_labeler_config(cfg: Config) -> dict[str, Any]:
    return {'type': BoxPseudoLabeler.__name__, **cfg.dapl.get('labeller', {})}


def _resolve_wrapper(cfg: Config, datasets: dict[str, dict]) -> None:
    """Fill in what a `DomainAdaptiveDetector` needs from the rest of the config."""
    model = cfg.model
    if not model.get('head_classes') and (
        names := find_head_classes(
            model.detector, model.get('weights'), _get_upstream_classes(list(datasets.values()))
        )
    ):
        model.head_classes = names
    model.classes = model.classes or list_default_classes(model.get('head_classes') or ())
    if 'type' not in (labeler := cfg.dapl.get('labeller', {})):
        cfg.dapl.labeller = {**WRAPPER_LABELER, **labeler}
    # `image_size` and the teacher's views scale the fixed padding that RTMDet's neck relies on.
    preprocessor = model.detector.get('data_preprocessor')
    if preprocessor and pipelines.is_padded_to_multiple(datasets['test']['pipeline'], PAD_DIVISOR):
        preprocessor.setdefault('pad_size_divisor', PAD_DIVISOR)


def _build_effective_pipelines(cfg: Config, datasets: dict[str, dict]) -> dict[str, list[dict]]:
    domains = {SOURCE: datasets.get('train'), TARGET: datasets.get('target')}
    test_pipeline = datasets['test']['pipeline']
    weak_view = next(
        (each['pipeline'] for each in domains.values() if each and 'pipeline' in each),
        test_pipeline,
    )
    model_class: Any = get_registered_class(MODELS, cfg.model.type, SCOPE)
    shrink = cfg.dapl.get('shrink_images', False)
    if shrink not in (True, False, 'auto'):
        raise InputError(f"dapl.shrink_images must be True, False or 'auto', not {shrink!r}.")
    if shrink and issubclass(model_class, DomainAdaptiveDetector):
        raise InputError('dapl.shrink_images needs AdaptedGLIP, which takes images of any size.')
    if (restyle := cfg.dapl.get('restyle_source', False)) not in (True, False):
        raise InputError(f'dapl.restyle_source must be True or False, not {restyle!r}.')
    shrink_steps = [dict(type='RandomShrink')] * bool(shrink)
    restyle_steps = {SOURCE: [dict(type=RandomRestyle.__name__)] * bool(restyle), TARGET: []}
    effective = {
        domain: pipelines.build_training_pipeline(
            weak_view,
            [
                *restyle_steps[domain],
                *shrink_steps,
                *cfg.dapl.get(f'{domain}_view', STRONG_VIEWS[domain]),
            ],
            model_class.has_inclusive_corners,
        )
        for domain, dataset in domains.items()
        if dataset
    }
    return {**effective, 'test': pipelines.convert_pipeline(test_pipeline, False)}


def _resolve_evaluation(cfg: Config, part: str) -> None:
    """Give the 'val' or 'test' data its loop, and `AP50Metric` followed by the config's metrics."""
    if cfg[f'{part}_dataloader'] is None:
        cfg[f'{part}_cfg'] = cfg[f'{part}_evaluator'] = None
        return
    cfg[f'{part}_dataloader'].sampler = dict(type='DefaultSampler', shuffle=False)
    cfg[f'{part}_cfg'] = cfg.get(f'{part}_cfg') or dict(type=f'{part.title()}Loop')
    key, main_metric, metrics = f'{part}_evaluator', dict(type=AP50Metric.__name__), []
    for metric in resolution.list_metrics(cfg, part):
        metric = {**main_metric, **metric}
        if has_base_class(METRICS, metric, AP50Metric, SCOPE):
            main_metric = metric
        elif has_base_class(METRICS, metric, CocoMetric, SCOPE):
            # It then takes the samples' labels, which are matched to the classes by name.
            for name in filter(metric.get, FILE_METRIC_KEYS):
                if name != 'ann_file':
                    reject_key(cfg, f'{key}.{name}', 'tools/test.py --out writes the predictions')
                del metric[name]
            if metric.get('metric', 'bbox') not in ('bbox', ['bbox']):
                reject_key(cfg, f'{key}.metric', "the detector predicts boxes only; use 'bbox'")
            metrics.append({**metric, 'metric': 'bbox'})
        elif any(map(metric.get, FILE_METRIC_KEYS)):
            reject_key(cfg, key, "it needs its annotation file's ids", f' ({metric["type"]})')
        else:
            metrics.append(metric)
    cfg[key] = [main_metric, *metrics] if metrics else main_metric


def _resolve_pipelines(cfg: Config, datasets: dict[str, dict]) -> None:
    """Make sure that there is a test dataset, and that it has the pipeline of prediction."""
    source, target = datasets.get('train', {}), datasets.get('target', {})
    if source.get('pipeline') and target.get('pipeline', source['pipeline']) != source['pipeline']:
        reject_key(cfg, 'dapl.target.pipeline', "both domains use train_dataloader's pipeline")
        del target['pipeline']
    if 'test' not in datasets:
        cfg.test_dataloader = dict(batch_size=1, dataset=dict(PLACEHOLDER_DATASET))
        datasets['test'] = cfg.test_dataloader.dataset
    if 'pipeline' not in datasets['test']:
        training = source.get('pipeline') or target.get('pipeline')
        pipeline = datasets.get('val', {}).get('pipeline') or cfg.get('test_pipeline')
        if not pipeline and not training:
            raise InputError('The config has no pipeline. Give its datasets one.')
        datasets['test']['pipeline'] = pipeline or pipelines.derive_test_pipeline(training or ())
    for part in datasets.keys() & {'val', 'test'}:
        pipelines.check_test_pipeline(datasets[part].get('pipeline', ()))
    for key, dataset in (('train_dataloader.dataset', source), ('dapl.target', target)):
        if name := pipelines.find_multi_image_step(dataset.get('pipeline', ())):
            reason = 'a training sample is one image of one domain'
            reject_key(cfg, f'{key}.pipeline', reason, f' ({name})')
            dataset['pipeline'] = pipelines.derive_training_pipeline(datasets['test']['pipeline'])


def _move_caption_prompts(cfg: Config, datasets: list[dict]) -> None:
    """Turn mmdet's `caption_prompt` into `model.wording`, which every domain's prompt uses."""
    parts = [part for dataset in datasets for part in dataset.get('parts', [])]
    prompts = [prompt for part in parts if (prompt := part.pop('caption_prompt', None))]
    if any(prompt != prompts[0] for prompt in prompts):
        raise InputError('The datasets differ in caption_prompt. Give them all the same one.')
    if prompts:
        wording = {
            name: entry
            for name in cfg.model.classes
            if (entry := prompts[0].get(clean_label_name(name), prompts[0].get(name)))
        }
        cfg.model.wording = list({**wording, **dict(cfg.model.get('wording', ()))}.items())


def _wrap_dataset(dataset: dict, data_root: str | None) -> dict:
    """Wrap an mmdet dataset. A dataset without a `data_root` of its own gets the config's."""
    root = {} if data_root is None else dict(data_root=str(data_root))
    dataset = {'type': 'LabelledImages', **dataset} if 'path' in dataset else dataset
    if has_base_class(DATASETS, dataset, MMDetImages, SCOPE):
        return dataset
    if has_base_class(DATASETS, dataset, BaseDetectionDataset, SCOPE):
        return {**root, **dataset}
    parts = _list_dataset_parts(dataset)
    if any(part.get('pipeline') != parts[0].get('pipeline') for part in parts):
        raise InputError('The datasets of a ConcatDataset differ in pipeline. Give them the same.')
    return dict(
        type='MMDetImages',
        parts=[{**root, **{k: v for k, v in part.items() if k != 'pipeline'}} for part in parts],
        **({'pipeline': parts[0]['pipeline']} if 'pipeline' in parts[0] else {}),
    )


def _list_dataset_parts(dataset: dict) -> list[dict]:
    type_name = dataset.get('type')
    if type_name == 'RepeatDataset':  # sampling repeats without end
        return _list_dataset_parts(dataset['dataset'])
    if type_name == 'ConcatDataset':
        return [part for inner in dataset['datasets'] for part in _list_dataset_parts(inner)]
    if 'dataset' in dataset or type_name is None:
        raise InputError(
            f'A dataset of type {type_name} is not supported. Give the one that it wraps.'
        )
    return [dataset]


def get_config_classes(cfg: Config) -> list[str]:
    """Return the class names of the first dataset in an unmodified mmdet config, if it has any."""
    for part in ('test', 'val', 'train'):
        dataset = (cfg.get(f'{part}_dataloader') or {}).get('dataset') or {}
        while inner := dataset.get('dataset') or next(iter(dataset.get('datasets', ())), None):
            dataset = inner
        dataset_class = get_registered_class(DATASETS, dataset.get('type'), SCOPE)
        metainfo = {**getattr(dataset_class, 'METAINFO', {}), **(dataset.get('metainfo') or {})}
        if isinstance(names := metainfo.get('classes'), list | tuple):
            return list(names)
    return []


def _get_upstream_classes(datasets: list[dict]) -> list[str]:
    for part in (part for dataset in datasets for part in dataset.get('parts', [])):
        dataset = DATASETS.build({**part, 'pipeline': [], 'lazy_init': True})
        return list(dataset.metainfo.get('classes', ()))
    return []


def _check_classes(classes: list[str]) -> None:
    is_list = isinstance(classes, list | tuple) and len(classes) > 0
    if not is_list or not all(isinstance(name, str) and len(name) for name in classes):
        raise InputError("model.classes must list the classes' names, such as ['car', 'person'].")
    counts = Counter(map(normalize_name, classes))
    if duplicate := next((name for name in classes if counts[normalize_name(name)] > 1), None):
        raise InputError(f'model.classes names {duplicate!r} twice. Keep one.')


def _is_upstream_variable(cfg: Config, size: Any) -> bool:
    """Return whether `image_size` is the config's own variable, whose value it has already used."""
    is_used = any(size in section.values() for section in iterate_sections(cfg))
    return is_config_variable(cfg, 'image_size') and (is_used or isinstance(size, int))


def _apply_image_size(datasets: dict[str, dict], size: Any) -> None:
    """Make the test pipeline fit images into `size`, and scale the others alike."""
    if not isinstance(size, list | tuple) or len(size) != 2:
        raise InputError(f'image_size must be (width, height), not {size!r}.')
    for side in size:
        check_number(side, 'Each side of image_size', 32, 8192, is_integer=True)
    long, short = pipelines.get_pipeline_size(datasets['test']['pipeline'])
    for dataset in (each for each in datasets.values() if 'pipeline' in each):
        dataset['pipeline'] = pipelines.scale_pipeline(
            dataset['pipeline'], max(size) / long, min(size) / short
        )
