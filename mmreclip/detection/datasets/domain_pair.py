"""Detection's training data: source boxes, target pseudo-labels, and the views of both."""

import hashlib
import math
import random
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

import numpy as np
import torch
from mmcv.transforms import Compose
from mmengine.dataset import pseudo_collate
from torchvision.ops import box_area

from mmreclip.detection.datasets.images import BaseDetectionDataset
from mmreclip.detection.datasets.pipelines import convert_pipeline
from mmreclip.detection.models.overlap_decay import SMALL_AREA
from mmreclip.engine.domain_pair import (
    AutoSchedule,
    DomainPairDataset,
    PinnedLabels,
    PseudoLabels,
    SampleSpec,
)
from mmreclip.engine.model import SOURCE, TARGET
from mmreclip.engine.sampler import select_evenly_spaced
from mmreclip.engine.target_labels import TARGET_LABELS
from mmreclip.errors import InputError

MAX_ATTEMPTS = 20  # a random crop that contains no box returns None
NUM_SIZE_PROBE_IMAGES = 50
MAX_PINNED_FRACTION = 0.5
FRACTION_PER_PINNED_IMAGE = 0.025  # fewer than 20 images get less, or they would be memorized
WHOLE_IMAGE_IGNORED = dict(bbox=[0, 0, 1e6, 1e6], bbox_label=0, ignore_flag=1)


class DetectionDomainPair(DomainPairDataset):
    """Builds batches of `DetDataSample`s.

    Args:
        datasets: the source, the target, or both. Only the target's file names are ever read.
        pipelines: each domain's steps, from `build_training_pipeline`.
        test_pipeline: the config's test pipeline, through which the teacher sees the target.
        worker_count: the loader workers for a pass over the target.
        pinned: users' labels of some target images.
        auto_shrink: skip `RandomShrink` unless the pseudo-labels have small objects.
    """

    auto_schedule = AutoSchedule({SOURCE: 1.5, TARGET: 2}, min_steps=50, max_steps=3000)

    def __init__(
        self,
        datasets: Mapping[str, BaseDetectionDataset],
        pipelines: Mapping[str, Sequence[dict]],
        test_pipeline: Sequence[dict],
        worker_count: int = 0,
        pinned: PinnedLabels | None = None,
        auto_shrink: bool = False,
    ) -> None:
        self.pinned, self.auto_shrink = pinned, auto_shrink
        self.pseudo_labels = None
        self.datasets, self.test_pipeline, self.worker_count = datasets, test_pipeline, worker_count
        self.sizes = {domain: len(dataset) for domain, dataset in datasets.items()}
        self._pipelines = {domain: Compose(pipelines[domain]) for domain in datasets}
        self._test_transforms = Compose(convert_pipeline(test_pipeline, False))

    @property
    def pseudo_labels(self) -> PseudoLabels | None:
        return self._pseudo_labels

    @pseudo_labels.setter
    def pseudo_labels(self, labels: PseudoLabels | None) -> None:
        self._pseudo_labels = labels
        self._keeps_size = self.auto_shrink and not (labels and self._has_small_objects(labels))

    def _has_small_objects(self, labels: PseudoLabels) -> bool:
        """Return whether a typical image has a selected box under `SMALL_AREA` input pixels."""
        assert labels.bboxes is not None
        owners = labels.image_indices[labels.is_selected]
        areas, indices = box_area(labels.bboxes[labels.is_selected]), owners.unique()
        min_areas = [
            float(areas[owners == index].min())
            * math.prod(self.load_test_view(index)['data_samples'].get('scale_factor', ()))
            for index in indices[select_evenly_spaced(len(indices), NUM_SIZE_PROBE_IMAGES)].tolist()
        ]
        return bool(min_areas) and median(min_areas) < SMALL_AREA

    def describe_choices(self) -> dict[str, Any]:
        return dict(shrink_images=not self._keeps_size) if self.auto_shrink else {}

    def describe(self) -> dict[str, dict[str, Any]]:
        summaries = {domain: dataset.describe() for domain, dataset in self.datasets.items()}
        return summaries | ({TARGET_LABELS: self.pinned.summary} if self.pinned else {})

    def get_pinned_fraction(self) -> float:
        image_count = len(self.pinned.image_indices) if self.pinned else 0
        return min(MAX_PINNED_FRACTION, FRACTION_PER_PINNED_IMAGE * image_count)

    def compute_fingerprint(self) -> str:
        digest = hashlib.sha256()
        for domain, dataset in self.datasets.items():
            for index, (file, _) in enumerate(dataset.labels.images):
                boxes = dataset.get_data_info(index)['instances'] if domain == SOURCE else None
                digest.update(
                    repr((domain, file.path.name, file.path.stat().st_size, boxes)).encode()
                )
        return digest.hexdigest()[:16]

    def get_target_info(self, index: int) -> dict[str, Any]:
        """Return the `img_id` and `img_path` of a target image."""
        path = self.datasets[TARGET].labels.images[index].file.path
        return dict(img_id=index, img_path=str(path))

    def load_test_view(self, index: int) -> dict:
        """Return a target image after the test pipeline."""
        return self._test_transforms(self.get_target_info(index))

    def build_batch(self, specs: Sequence[SampleSpec]) -> dict:
        return pseudo_collate([self._load_sample(spec) for spec in specs])

    def _load_sample(self, spec: SampleSpec) -> dict:
        random.seed(spec.seed)
        np.random.seed(spec.seed)
        info, pipeline = self._get_data_info(spec), self._pipelines[spec.domain]
        info['keep_size'] = self._keeps_size
        for _ in range(MAX_ATTEMPTS):
            if sample := pipeline(dict(info)):
                return sample
        # mmdet would skip an image whose boxes were all filtered out. It gets no loss instead.
        if sample := pipeline(dict(info, instances=[WHOLE_IMAGE_IGNORED])):
            return sample
        raise InputError(
            f'train_dataloader.dataset.pipeline returned None for {info["img_path"]} in '
            f'{MAX_ATTEMPTS} attempts. Check FilterAnnotations and RandomCrop.'
        )

    def _get_data_info(self, spec: SampleSpec) -> dict[str, Any]:
        index, labels = spec.image_index, self.pseudo_labels
        # Until the target has been labeled, the source gets the domain-agnostic prompt.
        domain = None if labels is None else spec.domain
        if spec.domain == SOURCE:
            info = dict(self.datasets[SOURCE].get_data_info(index), domain=domain)
            if target_count := self.sizes.get(TARGET):  # for `RandomRestyle`
                info['style_path'] = self.get_target_info(spec.seed % target_count)['img_path']
            return info
        info = dict(self.get_target_info(index), domain=domain)
        if self.is_online and not (self.pinned and index in self.pinned.image_indices):
            return dict(info, instances=[], weak=None)
        assert labels is not None and labels.bboxes is not None
        start, end = torch.searchsorted(labels.image_indices, torch.tensor([index, index + 1]))
        columns = (labels.bboxes, labels.labels, labels.is_selected)
        instances = [
            dict(bbox=box, bbox_label=label, ignore_flag=int(not is_selected))
            for box, label, is_selected in zip(
                *(each[start:end].tolist() for each in columns), strict=True
            )
        ]
        return dict(info, instances=instances)
