"""Running DaPL on a detector from a config."""

from functools import cached_property
from typing import Any

import torch
from mmdet.registry import DATASETS, TASK_UTILS
from mmengine.dist import is_main_process
from mmengine.registry import RUNNERS
from mmengine.structures import InstanceData
from torch import nn
from torch.utils.data import DataLoader

from mmreclip.detection.datasets.domain_pair import DetectionDomainPair
from mmreclip.detection.datasets.images import (
    BaseDetectionDataset,
    LabelledImages,
    UnlabelledImages,
)
from mmreclip.detection.datasets.target_labels import read_pinned_labels
from mmreclip.detection.engine import config, target_predictions
from mmreclip.detection.engine.calibrator import ContrastCalibrator, NormCalibrator
from mmreclip.detection.engine.confidence_check import ConfidenceCheck
from mmreclip.detection.engine.predictor import sanitize_setup
from mmreclip.detection.engine.pseudo_labeler import DEFAULT_THRESHOLD
from mmreclip.detection.engine.score_thresholds import estimate_thresholds
from mmreclip.detection.evaluation.metric import DetectionEvaluator
from mmreclip.detection.evaluation.outputs import Detection
from mmreclip.detection.models.base import BaseAdaptedDetector
from mmreclip.detection.models.wrapper import DomainAdaptiveDetector
from mmreclip.engine.config.keys import has_base_class
from mmreclip.engine.hooks.method import MethodHook
from mmreclip.engine.model import SOURCE, TARGET
from mmreclip.engine.pseudo_labeling import LabelingComponents, PseudoLabeler, TargetCalibrator
from mmreclip.engine.runner import AdaptationRunner
from mmreclip.engine.target_labels import TARGET_LABELS, describe_source_in_target
from mmreclip.errors import InputError
from mmreclip.storage.run_files import TARGET_PREDICTIONS
from mmreclip.utils.splits import check_split_overlap


@RUNNERS.register_module()  # in the root registry, since the runner is what sets the scope
class DetectionRunner(AdaptationRunner[BaseAdaptedDetector]):
    """`train_dataloader` holds the source, and the top-level `dapl` all that DaPL adds."""

    resolve_config = staticmethod(config.resolve_config)
    domain_pair: DetectionDomainPair

    @property
    def test_pipeline(self) -> list[dict]:
        return self.cfg.test_dataloader.dataset.pipeline

    @cached_property
    def pseudo_labeler(self) -> PseudoLabeler:
        return TASK_UTILS.build(config.get_labeler_config(self.cfg))

    @property
    def score_threshold(self) -> float | None:
        """The pseudo-labeler's `threshold`, or None if the thresholds are estimated by class."""
        is_estimated = self.unwrapped_model.score_thresholds is not None
        default = 'auto' if is_estimated else DEFAULT_THRESHOLD
        threshold = getattr(self.pseudo_labeler, 'threshold', default)
        if threshold == 'auto' and not is_estimated:
            raise InputError(
                "dapl.labeller.threshold='auto' needs a DomainAdaptiveDetector. Give GLIP a number."
            )
        return None if threshold == 'auto' else float(threshold)

    def build_model(self, model: dict) -> nn.Module:
        built = super().build_model(model)
        if isinstance(built, DomainAdaptiveDetector):  # the saved config pins the hub revision
            self.cfg.model.update(built.upstream_arguments)
        return built

    def build_method_hook(self) -> MethodHook:
        return config.build_method_hook(self.cfg)

    def build_domain_pair(self) -> DetectionDomainPair:
        configs = {SOURCE: self.cfg.train_dataloader.dataset, TARGET: self.cfg.dapl.get('target')}
        datasets = {
            domain: self._build_dataset(each, 'train') for domain, each in configs.items() if each
        }
        if SOURCE in datasets:
            datasets[SOURCE].require_classes(require_all=True)
            for name, count in datasets[SOURCE].count_boxes().items():
                if not count:
                    self.run_log.add_warning(
                        f'The source has no box of {name!r}, so it is trained as background.'
                    )
        if len(datasets) == 2 and (
            warning := describe_source_in_target(*(d.get_image_set() for d in datasets.values()))
        ):
            self.run_log.add_warning(warning)
        if len(datasets) == 2 and self.cfg.dapl.get('restyle_source'):
            self.run_log.add_note(
                "The source's images are restyled like the target's, also in the stage "
                'source_only. For a baseline that sees no target image, set dapl.target=None.'
            )
        labels = self.cfg.dapl.get(TARGET_LABELS)
        pinned = read_pinned_labels(labels, datasets[TARGET]) if labels else None
        if pinned and self.cfg.dapl.get('joint_steps') == 0:
            self.run_log.add_warning('No stage trains on the target, so its labels are not used.')
        if self.cfg.dapl.get('source_steps') != 0 or self.cfg.dapl.get('joint_steps') != 0:
            self.unwrapped_model.check_loss()
        return DetectionDomainPair(
            datasets,
            self.cfg.effective_pipelines,
            self.test_pipeline,
            self.cfg.train_dataloader.num_workers,
            pinned,
            auto_shrink=self.cfg.dapl.get('shrink_images') == 'auto',
        )

    def list_labeled_target_images(self) -> list[str]:
        data = self.domain_pair
        indices = data.pinned.image_indices.tolist() if data.pinned else []
        return [data.get_target_info(index)['img_path'] for index in indices]

    def build_labeling_components(self) -> LabelingComponents:
        model, threshold = self.unwrapped_model, self.score_threshold
        calibrators: list[TargetCalibrator] = []
        if model.contrast_gain is not None:
            calibrators.append(ContrastCalibrator(threshold))
        if isinstance(model, DomainAdaptiveDetector) and model.target_norms:
            calibrators.append(NormCalibrator(threshold))
        return LabelingComponents(self.pseudo_labeler, tuple(calibrators), (ConfidenceCheck(),))

    def build_task_evaluator(self, part: str) -> DetectionEvaluator:
        evaluator = DetectionEvaluator(
            self.val_loop if part == 'val' else self.test_loop, self.unwrapped_model
        )
        if self.is_training:
            image_sets = {
                key: each.get_image_set() for key, each in self.domain_pair.datasets.items()
            }
            evaluator.dataset.labels.notes += check_split_overlap(
                image_sets.get(SOURCE), evaluator.dataset.get_image_set(), image_sets.get(TARGET)
            )
        return evaluator

    def build_dataloader(self, dataloader: dict, *args: Any, **kwargs: Any) -> DataLoader:
        if dataloader['dataset']['type'] == UnlabelledImages.__name__:
            raise InputError('The config has no labeled data to score on. Set test_dataloader.')
        dataset = self._build_dataset(dataloader['dataset'], 'val')
        dataset.exclude_labeled_images(self.labeled_digests)
        dataset.require_classes(require_all=False)
        return super().build_dataloader({**dataloader, 'dataset': dataset}, *args, **kwargs)

    def _build_dataset(self, dataset: dict, split: str) -> BaseDetectionDataset:
        has_splits = has_base_class(DATASETS, dataset, LabelledImages, config.SCOPE)
        defaults = dict(pipeline=self.test_pipeline, **({'split': split} if has_splits else {}))
        return DATASETS.build({**defaults, **dataset, 'classes': self.unwrapped_model.classes})

    def get_task_setup(self) -> dict[str, Any]:
        # With the whole architecture stored, a predictor reads no config file.
        model = {**self.cfg.model, **self.unwrapped_model.upstream_arguments, 'architecture': None}
        if isinstance(self.unwrapped_model, DomainAdaptiveDetector):
            try:
                sanitize_setup(model, self.test_pipeline)
            except InputError as error:
                self.run_log.add_warning(
                    f'mmreclip predict will refuse this run, so use tools/test.py. {error}'
                )
        return dict(task='detection', model=model, pipeline=self.test_pipeline)

    def save_target_predictions(self, name: str) -> None:
        if not is_main_process():
            return
        model, data, directory = self.unwrapped_model, self.domain_pair, self.directory.path
        path = directory / TARGET_PREDICTIONS / f'{name}.json'
        detections = target_predictions.sample_target(model, data, path)
        if data.pseudo_labels is None and self.score_threshold is not None:
            return
        thresholds = dict(zip(model.classes, self._list_thresholds(detections), strict=True))
        if data.pseudo_labels is not None:
            selected = target_predictions.save_pseudo_labels(data, model.classes, directory)
            thresholds = {
                name: target_predictions.suggest_threshold(name, detections, selected, default)
                for name, default in thresholds.items()
            }
        self.results.thresholds = thresholds
        self.setup['thresholds'] = list(thresholds.values())

    def _list_thresholds(self, detections: dict[int, list[Detection]]) -> list[float]:
        """Return each class's lowest confident score, given the sampled target's `detections`."""
        model = self.unwrapped_model
        if (threshold := self.score_threshold) is not None:
            return [threshold] * len(model.classes)
        assert model.score_thresholds is not None
        instances = [
            InstanceData(
                scores=torch.tensor([each.score for each in image]),
                labels=torch.tensor([model.classes.index(each.label) for each in image]),
            )
            for image in detections.values()
        ]
        thresholds = estimate_thresholds(instances, model.score_thresholds)
        return [round(value, 3) for value in thresholds.tolist()]
