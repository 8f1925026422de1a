"""Running ReCLIP or DaPL on CLIP from a config."""

from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.registry import DATASETS, METRICS, RUNNERS

from mmreclip.classification.datasets.domain_pair import (
    ClassificationDomainPair,
    DaPLDomainPair,
    ReCLIPDomainPair,
)
from mmreclip.classification.datasets.feature_cache import FeatureStore, get_default_cache_directory
from mmreclip.classification.datasets.images import BaseClassificationDataset
from mmreclip.classification.datasets.target_labels import read_pinned_labels
from mmreclip.classification.engine import config, target_predictions
from mmreclip.classification.engine.calibrator import TargetHeadCalibrator
from mmreclip.classification.engine.pseudo_labeler import (
    AgreementCheck,
    CoverageCheck,
    build_pseudo_labeler,
)
from mmreclip.classification.evaluation.accuracy import ClassificationEvaluator
from mmreclip.classification.models.base import CLIPClassifier
from mmreclip.classification.models.reclip import VISUAL, ReCLIP
from mmreclip.engine.config.resolution import list_metrics
from mmreclip.engine.hooks.method import MethodHook
from mmreclip.engine.model import SOURCE, TARGET
from mmreclip.engine.pseudo_labeling import LabelingComponents
from mmreclip.engine.runner import AdaptationRunner
from mmreclip.engine.target_labels import TARGET_LABELS, describe_source_in_target
from mmreclip.errors import InputError, check_keys, suggest_choice
from mmreclip.storage.run_files import PSEUDO_LABELS, TARGET_PREDICTIONS
from mmreclip.utils.class_map import ClassMap
from mmreclip.utils.splits import ImageSet, check_split_overlap


@RUNNERS.register_module()
class ClassificationRunner(AdaptationRunner[CLIPClassifier]):
    """`train_dataloader` holds the source, and the top-level `dapl` or `reclip` the target."""

    resolve_config = staticmethod(config.resolve_config)
    domain_pair: ClassificationDomainPair

    def __init__(self, **kwargs: Any) -> None:
        # Evaluation uses cached features, so mmengine's loops over images are not built.
        unused_keys = [
            f'{part}_{kind}'
            for part in ('val', 'test')
            for kind in ('dataloader', 'cfg', 'evaluator')
        ]
        super().__init__(**{**kwargs, **dict.fromkeys(unused_keys)})
        if revision := self.unwrapped_model.towers.get_resolved_arguments().get('revision'):
            self.cfg.model.revision = revision  # so that the saved config loads the same commit

    @cached_property
    def feature_store(self) -> FeatureStore:
        setting = self.cfg.get('feature_cache', True)
        directory = (
            get_default_cache_directory() if setting is True else Path(setting) if setting else None
        )
        loader = self.cfg.val_dataloader or self.cfg.train_dataloader
        encoder = self.unwrapped_model.towers
        return FeatureStore(
            encoder.preprocess, encoder.device, directory, loader.batch_size, loader.num_workers
        )

    @cached_property
    def validation_dataset(self) -> BaseClassificationDataset:
        return DATASETS.build(self.cfg.val_dataloader.dataset)

    def build_method_hook(self) -> MethodHook:
        return config.build_method_hook(self.cfg)

    def build_domain_pair(self) -> ClassificationDomainPair:
        model, section = self.unwrapped_model, self.cfg[config.get_method_section(self.cfg)]
        configs = {SOURCE: self.cfg.train_dataloader.dataset, TARGET: section.get('target')}
        datasets = {domain: DATASETS.build(each) for domain, each in configs.items() if each}
        if isinstance(model, ReCLIP):
            if list(datasets) != [TARGET]:
                raise InputError('ReCLIP needs reclip.target, and no source in train_dataloader.')
            return ReCLIPDomainPair(
                datasets, model.classes, self.feature_store, VISUAL in model.branches
            )
        if SOURCE in datasets:
            self._check_source(datasets[SOURCE])
        data = DaPLDomainPair(
            datasets, model.classes, self.feature_store, model.trains_image_encoder
        )
        if len(data.image_sets) == 2 and (
            warning := describe_source_in_target(*data.image_sets.values())
        ):
            self.run_log.add_warning(warning)
        if labels := section.get(TARGET_LABELS):
            data.pinned = read_pinned_labels(labels, data.image_sources[TARGET], model.classes)
        return data

    def build_labeling_components(self) -> LabelingComponents:
        pseudo_labeler = build_pseudo_labeler(
            self.cfg.dapl.get('labeller', 'zero_shot'), 'dapl.labeller'
        )
        calibrators = (TargetHeadCalibrator(),) if self.unwrapped_model.target_head else ()
        return LabelingComponents(pseudo_labeler, calibrators, (AgreementCheck(), CoverageCheck()))

    def list_labeled_target_images(self) -> list[str]:
        data = self.domain_pair
        indices = data.pinned.image_indices.tolist() if data.pinned else []
        return [data.image_sources[TARGET].names[index] for index in indices]

    def build_task_evaluator(self, part: str) -> ClassificationEvaluator:
        settings: dict[str, Any] = {}
        metrics = []
        for metric in list_metrics(self.cfg, part):
            if 'type' in metric:
                metrics.append(METRICS.build(metric))
            else:
                check_keys(metric, ['average'], f'{part}_evaluator')
                settings |= metric
        dataset = (
            self.validation_dataset
            if part == 'val'
            else DATASETS.build(self.cfg.test_dataloader.dataset)
        )
        evaluator = ClassificationEvaluator(
            self.unwrapped_model, self.feature_store, dataset, metrics, **settings
        )
        evaluator.exclude_labeled_images(self.labeled_digests)
        if self.is_training and evaluator.images.are_files:
            source, target = map(self.domain_pair.image_sets.get, (SOURCE, TARGET))
            validation = ImageSet(dataset.path, evaluator.images.names)
            if source and source.origin == dataset.path and {*source.paths} <= {*validation.paths}:
                source = validation  # one set was named for both, and `shots` took a subset
            dataset.notes += check_split_overlap(source, validation, target)
        return evaluator

    def get_task_setup(self) -> dict[str, Any]:
        encoder = self.unwrapped_model.towers
        model = {**self.cfg.model, **encoder.get_resolved_arguments()}
        model['encoder'] = model.get('encoder') or dict(type=type(encoder).__name__)
        return dict(task='classification', model=model)

    def save_target_predictions(self, name: str) -> None:
        model, data, directory = self.unwrapped_model, self.domain_pair, self.directory.path
        path = directory / TARGET_PREDICTIONS / f'{name}.csv' if is_main_process() else None
        target_predictions.predict_target(model, data, path)
        if path and data.pseudo_labels is not None:
            target_predictions.save_pseudo_labels(model, data, directory / f'{PSEUDO_LABELS}.csv')

    def _check_source(self, source: BaseClassificationDataset) -> None:
        """Refuse a class that no labels have, and warn of one that only the validation set has."""
        names = source.require_class_names()
        class_map = ClassMap(self.unwrapped_model.classes)
        source_indices = {class_map.get_index(name) for name in names}
        for name in self.unwrapped_model.classes:
            if (index := class_map.get_index(name)) in source_indices:
                continue
            has_validation = self.cfg.val_dataloader is not None
            validation_names = self.validation_dataset.get_class_names() if has_validation else []
            if index not in map(class_map.get_index, validation_names):
                raise InputError(
                    f'The labels in {source.path} have no class {name!r}. '
                    f'{suggest_choice(name, names)} Correct or drop that class.'
                )
            self.run_log.add_warning(f'The source has no image of {name!r}.')
