"""Turning a teacher's detections into boxes to train on and regions to ignore."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, Literal

import torch
from mmcv.transforms import Compose
from mmdet.registry import TASK_UTILS
from mmdet.structures import DetDataSample
from mmengine.dataset import pseudo_collate
from mmengine.dist import all_gather_object, broadcast_object_list, get_dist_info
from mmengine.structures import InstanceData
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision.ops import nms

from mmreclip.detection.datasets.domain_pair import DetectionDomainPair
from mmreclip.detection.datasets.pipelines import convert_pipeline, scale_pipeline
from mmreclip.detection.datasets.transforms import LoadUprightImage
from mmreclip.detection.engine.score_thresholds import estimate_thresholds
from mmreclip.detection.engine.teacher_views import View, ViewDetections, choose_views, fuse_views
from mmreclip.detection.models.base import BaseAdaptedDetector
from mmreclip.detection.models.overlap_decay import SAME_OBJECT_IOU
from mmreclip.engine.domain_pair import PseudoLabels
from mmreclip.engine.model import TARGET
from mmreclip.engine.pseudo_labeling import PseudoLabeler
from mmreclip.engine.sampler import collate_identity, select_evenly_spaced
from mmreclip.utils.progress import track_progress
from mmreclip.utils.settings import Fraction, validate_settings

DEFAULT_THRESHOLD = 0.42  # on GLIP's score scale
IGNORE_RATIO = 0.7
# A softmax head scores near 0 or 1, so a mean over scales of 0.3 is a confident box in one of them.
MAX_MULTI_SCALE_THRESHOLD = 0.3
MAX_CALIBRATION_IMAGES = 2000  # all of whose detections are held in memory
NUM_PROBE_IMAGES = 20  # on which the views are chosen


@TASK_UTILS.register_module()
class BoxPseudoLabeler(PseudoLabeler[BaseAdaptedDetector, DetectionDomainPair]):
    """Selects boxes by score. Override `select_boxes` for another rule.

    GLIP's score is sqrt(class score x centerness), so confident boxes score near 0.5, not near 1.

    Args:
        threshold: the lowest score of a box that is trained on. 'auto' estimates one for each
            class from the teacher's scores on the target.
        ignore_above: boxes from this score to `threshold` count neither as objects nor as
            background. Without this band the student learns to miss what the teacher missed.
            'auto' is `IGNORE_RATIO` times the threshold.
        views: the offline teacher's views of each image, as (scale, is flipped) pairs. 'auto'
            chooses them by the size of the target's objects, and weights them by each object's.
    """

    has_auto_views = False
    _probed: Mapping[int, Sequence[ViewDetections]] = {}  # by image index, for each of `views`
    _class_thresholds: Tensor  # for 'auto': the model's `score_thresholds`

    @validate_settings('dapl.labeller')
    def __init__(
        self,
        threshold: Fraction | Literal['auto'] = DEFAULT_THRESHOLD,
        ignore_above: Fraction | Literal['auto'] = 0.35,
        views: Sequence[View] | Literal['auto'] = ((1.0, False), (1.5, True)),
    ) -> None:
        self.threshold, self.ignore_above = threshold, ignore_above
        self.has_auto_views = views == 'auto'
        self.views: Sequence[View] = () if isinstance(views, str) else views

    def select_boxes(self, detections: InstanceData) -> InstanceData:
        """Drop the background from one image's `bboxes`, `scores` and `labels`.

        Returns:
            The other boxes, with `is_selected`: True to train on a box, and False to ignore it.
        """
        scores = detections.scores
        threshold = (
            self._class_thresholds.to(scores.device)[detections.labels]
            if self.threshold == 'auto'
            else self.threshold
        )
        floor = IGNORE_RATIO * threshold if self.ignore_above == 'auto' else self.ignore_above
        is_confident = scores >= threshold
        is_candidate = is_confident | (scores >= floor)
        detections = detections[is_candidate]
        is_kept = torch.zeros_like(detections.scores, dtype=torch.bool)
        is_kept[nms(detections.bboxes, detections.scores, SAME_OBJECT_IOU)] = True  # across classes
        detections.is_selected = is_kept & is_confident[is_candidate]
        return detections

    def detect_objects(self, model: BaseAdaptedDetector, views: Sequence[dict]) -> InstanceData:
        """Return the fused detections of one image's packed views, in its original pixels."""
        probed = self._probed.get(views[0]['data_samples'].get('img_id'))
        detections = probed or [_predict_view(model, view) for view in views]
        instances, area_factors = zip(*detections, strict=True)
        return fuse_views(instances, area_factors if self.has_auto_views else None)

    def label_image(self, model: BaseAdaptedDetector, views: Sequence[dict]) -> InstanceData:
        """Label one image, in its original pixels, from its packed views."""
        return self.select_boxes(self.detect_objects(model, views))

    def label_target(self, model: BaseAdaptedDetector, data: DetectionDomainPair) -> PseudoLabels:
        image_count, labeled = data.sizes[TARGET], {}
        if self.has_auto_views:
            self._probe_target(model, data)
        if self.threshold == 'auto':
            indices = select_evenly_spaced(image_count, MAX_CALIBRATION_IMAGES)
            detections = self._map_images(partial(self.detect_objects, model), data, indices)
            assert model.score_thresholds is not None
            self._class_thresholds = model.score_thresholds.copy_(
                estimate_thresholds(list(detections.values()), model.score_thresholds)
            ).clamp(max=MAX_MULTI_SCALE_THRESHOLD if self.has_auto_views else 1)
            labeled = {index: self.select_boxes(each) for index, each in detections.items()}
        if indices := [index for index in range(image_count) if index not in labeled]:
            labeled |= self._map_images(partial(self.label_image, model), data, indices)
        self._probed = {}  # they belong to the weights that the model has now
        rows = [labeled[index] for index in range(image_count)]
        return PseudoLabels(
            torch.arange(image_count).repeat_interleave(torch.tensor(list(map(len, rows)))),
            *(
                torch.cat([row.get(name) for row in rows])
                for name in ('labels', 'scores', 'is_selected', 'bboxes')
            ),
        )

    def _probe_target(self, model: BaseAdaptedDetector, data: DetectionDomainPair) -> None:
        """Choose `views` on a few images, and keep those images' detections."""
        indices = select_evenly_spaced(data.sizes[TARGET], NUM_PROBE_IMAGES)

        @cache
        def detect_view(view: View) -> list[ViewDetections]:
            dataset = _MultiViewDataset(data, [view])
            return [_predict_view(model, *dataset[index]) for index in indices]

        broadcast_object_list(shared := [choose_views(detect_view)])  # devices round differently
        (self.views,) = shared
        images = zip(*map(detect_view, self.views), strict=True)
        self._probed = dict(zip(indices, images, strict=True))

    def _map_images(
        self,
        function: Callable[[list[dict]], InstanceData],
        data: DetectionDomainPair,
        indices: list[int],
    ) -> dict[int, InstanceData]:
        """Apply `function` to these target images' views, sharded over all processes."""
        rank, world_size = get_dist_info()
        shard = indices[rank::world_size]
        loader = DataLoader(
            _MultiViewDataset(data, self.views),
            batch_size=None,
            sampler=shard,
            num_workers=data.worker_count,
            collate_fn=collate_identity,
        )
        arrays = {
            index: dict(function(views).numpy().items())  # arrays pickle faster than tensors
            for index, views in zip(
                shard, track_progress(loader, 'Labeling the target'), strict=True
            )
        }
        for other_arrays in all_gather_object(arrays):
            arrays |= other_arrays
        return {index: InstanceData(**arrays[index]).to_tensor() for index in indices}

    def label_batch(self, model: BaseAdaptedDetector, batch: dict) -> Tensor:
        pairs = [
            (sample, image)
            for sample, image in zip(batch['data_samples'], batch['inputs'], strict=True)
            if 'weak' in sample
        ]
        if not pairs:
            return torch.zeros(0, dtype=torch.long)
        if model.score_thresholds is not None:
            self._class_thresholds = model.score_thresholds
        samples = [sample for sample, _ in pairs]
        weak_views = model.data_preprocessor(
            pseudo_collate([_pop_weak_view(*pair) for pair in pairs]), False
        )
        predictions = model.predict(weak_views['inputs'], weak_views['data_samples'], rescale=False)
        for sample, prediction in zip(samples, predictions, strict=True):
            detections = self.select_boxes(prediction.pred_instances)
            is_selected = detections.is_selected
            boxes = detections.bboxes * prediction.shrink_factor
            if model.has_inclusive_corners:
                boxes = boxes - boxes.new_tensor([0, 0, 1, 1])
            sample.gt_instances = InstanceData(
                bboxes=boxes[is_selected], labels=detections.labels[is_selected]
            )
            sample.ignored_instances = InstanceData(bboxes=boxes[~is_selected])
        return torch.cat([sample.gt_instances.labels for sample in samples])

    def describe_choices(self) -> dict[str, Any]:
        return dict(teacher_views=list(map(list, self.views))) if self.has_auto_views else {}

    def explain_empty_result(self) -> str:
        return (
            f'no box reached dapl.labeller.threshold ({self.threshold}), so the target is trained '
            'as background. Lower it, and check the class names and the image size.'
        )


def build_view_pipeline(test_pipeline: Sequence[dict], view: View) -> Compose:
    """Return a view's steps after loading."""
    scale, is_flipped = view
    _, *steps = convert_pipeline(scale_pipeline(test_pipeline, scale, scale), False)
    # Flip before any padding, so that the padding stays at the right of the image.
    return Compose([*[dict(type='RandomFlip', prob=1.0)] * is_flipped, *steps])


class _MultiViewDataset(Dataset):
    """Decodes a target image once for all of the offline teacher's views."""

    def __init__(self, data: DetectionDomainPair, views: Sequence[View]) -> None:
        self.data = data
        self.pipelines = [build_view_pipeline(data.test_pipeline, view) for view in views]

    def __getitem__(self, index: int) -> list[dict]:
        loaded = LoadUprightImage()(self.data.get_target_info(index))
        return [pipeline(dict(loaded)) for pipeline in self.pipelines]


def _pop_weak_view(sample: DetDataSample, strong_image: Tensor) -> dict:
    """Return a sample's packed weak view, with the `shrink_factor` that its strong view got."""
    image = torch.from_numpy(sample.pop('weak')).permute(2, 0, 1)
    factor = max(strong_image.shape[1:]) / max(image.shape[1:])
    shape = sample.img_shape if factor == 1 else tuple(image.shape[1:])
    return dict(
        inputs=image,
        data_samples=DetDataSample(metainfo=dict(img_shape=shape, shrink_factor=factor)),
    )


def _predict_view(model: BaseAdaptedDetector, view: dict) -> ViewDetections:
    (sample,) = model.test_step({key: [value] for key, value in view.items()})
    detections = sample.pred_instances
    boxes = detections.bboxes
    if sample.get('flip'):
        boxes = boxes.clone()
        boxes[:, [0, 2]] = sample.ori_shape[1] - boxes[:, [2, 0]]
    instances = InstanceData(bboxes=boxes, scores=detections.scores, labels=detections.labels)
    return ViewDetections(instances.cpu(), math.prod(sample.get('scale_factor', ())))
