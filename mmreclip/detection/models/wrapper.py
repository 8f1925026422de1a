"""DaPL's adapters and domain prompts on any detector."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import groupby
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torchvision.ops import box_iou, nms

from mmreclip.detection.models.backends import PROBE_SIZE, MMDetBackend, build_backend
from mmreclip.detection.models.base import AdaptationOptions, BaseAdaptedDetector
from mmreclip.detection.models.closed_head import ClosedHead, list_default_classes
from mmreclip.detection.models.ignored_regions import erase_ignored_regions
from mmreclip.detection.models.overlap_decay import SAME_OBJECT_IOU, SMALL_AREA, apply_overlap_decay
from mmreclip.detection.models.target_normalization import TargetNormalization, list_batch_norms
from mmreclip.engine.model import SOURCE, TARGET
from mmreclip.errors import InputError, check_keys
from mmreclip.methods.adapters import ResidualLinear
from mmreclip.ops.matmul import use_fast_matmul
from mmreclip.ops.precision import disable_autocast
from mmreclip.storage.weights import hash_state_dict
from mmreclip.utils.settings import get_argument_names

INITIAL_THRESHOLD = 0.5  # until stage 2 has estimated each class's own
# The normalization that `methods.contrast` assumes, in 8-bit levels: ImageNet's channel average.
STANDARD_MEAN, STANDARD_STD = 114.5, 57.6


@MODELS.register_module()
class DomainAdaptiveDetector(BaseAdaptedDetector):
    """Holds a frozen detector, and attaches residual adapters to its modules' outputs.

    Args:
        detector: the `model` section of an mmdet config, or a `TransformersDetector`'s.
        weights: an mmdet detector's checkpoint, as a file or URL, or 'random'.
        head_classes: a closed head's names by index. The default is the checkpoint's list.
        calibrate_norms: let stage 2 move the BatchNorm statistics of an mmdet detector's backbone
            towards the target's.
        arguments: the fields of `AdaptationOptions`. The names in `trainable` start with
            `detector.`, as in `['detector.bbox_head']`.
    """

    score_thresholds: Tensor

    def __init__(
        self,
        detector: dict[str, Any],
        weights: str | None = None,
        *,
        head_classes: Sequence[str] | None = None,
        calibrate_norms: bool = False,
        **arguments: Any,
    ) -> None:
        own_keys = get_argument_names(DomainAdaptiveDetector)
        check_keys(arguments, [*AdaptationOptions._fields, *own_keys], 'model')
        options = AdaptationOptions(**arguments)
        backend = build_backend(detector, weights and str(weights), head_classes)
        super().__init__(data_preprocessor=backend.detector.data_preprocessor)
        self.backend, self.detector = backend, backend.detector
        self.upstream_arguments = backend.arguments
        self.score_scale = getattr(self.detector, 'score_scale', self.score_scale)
        state = self.detector.state_dict()
        self.base_hash = hash_state_dict({k: v for k, v in state.items() if v.is_floating_point()})

        if backend.class_names:
            classes = options.classes or list_default_classes(backend.class_names)
            options = options._replace(classes=classes, domain_prompts=False)
        self.set_prompts(options)
        self.head = None
        if backend.class_names:
            self.head = ClosedHead(backend.class_names, self.classes, self.wording)
            backend.select_classes(self.head.indices)
        else:
            for domain in (None, SOURCE, TARGET):  # refuses a prompt that is too long
                self._build_inner_sample(DetDataSample(metainfo=dict(domain=domain)))
        self._reports_other_classes = False

        sites = backend.get_adapter_sites()
        self._are_adapters_enabled = True
        self._attach_adapters('vfr', sites['vfr'] if options.vfr else [])
        self._attach_adapters('ptt', [(*site, -1) for site in sites['ptt'] if options.ptt])
        self.attach_backbone_adapters(options, backend.get_backbone())
        backbone = getattr(self.detector, 'backbone', None)
        norms = list_batch_norms(backbone) if calibrate_norms and backbone is not None else []
        self.target_norms = TargetNormalization(norms) if norms else None
        thresholds = torch.full((len(self.classes),), INITIAL_THRESHOLD)
        self.register_calibration(options, thresholds)
        adapters = [kind for kind in ('ptt', 'vfr', 'lora') if len(getattr(self, kind))]
        self.set_trainable(adapters, options.trainable)
        use_fast_matmul(self.detector)

    def _attach_adapters(self, kind: str, sites: Sequence[tuple]) -> None:
        """Add `self.<kind>`, with a layer for each (module name, channel count, channel axis).

        Consecutive sites of one module are the levels of its output.
        """
        self.add_module(kind, nn.ModuleList(ResidualLinear(dim) for _, dim, _ in sites))
        for name, group in groupby(enumerate(sites), key=lambda entry: entry[1][0]):
            layers = [(index, axis) for index, (_, _, axis) in group]
            hook = partial(self._apply_adapters, kind, layers)
            self.detector.get_submodule(name).register_forward_hook(hook)

    def _apply_adapters(
        self, kind: str, layers: list[tuple[int, int]], module: nn.Module, inputs: Any, output: Any
    ) -> Any:
        if not self._are_adapters_enabled:
            return output
        levels = [output] if isinstance(output, Tensor) else output
        adapted = [
            getattr(self, kind)[index](level.movedim(axis, -1)).movedim(-1, axis)
            for (index, axis), level in zip(layers, levels, strict=True)
        ]
        if isinstance(output, Tensor):
            return adapted[0]
        return type(output)(level.contiguous() for level in adapted)  # mmdet's heads call `view`

    def _set_adapters_enabled(self, is_enabled: bool) -> None:
        self._are_adapters_enabled = is_enabled
        self.lora.set_enabled(is_enabled)

    def get_adapted_tensors(self) -> dict[str, Tensor]:
        norms = {'target_norms.affine': self.target_norms.affine} if self.target_norms else {}
        return {**super().get_adapted_tensors(), **norms}

    @contextmanager
    def _configure_forward(
        self, batch_inputs: Tensor, samples: Sequence[DetDataSample], is_training: bool = False
    ) -> Iterator[None]:
        is_target = [sample.get('domain') != SOURCE for sample in samples]
        with (
            self.target_norms.select_rows(is_target) if self.target_norms else nullcontext(),
            self.backend.configure_forward(batch_inputs, self.precision, is_training),
        ):
            yield

    def enable_other_classes(self) -> tuple[str, ...]:
        if self.head is None:
            return self.classes
        self._reports_other_classes = True
        self.backend.select_classes(None)
        return self.head.names

    def standardize_image(self, image: Tensor) -> Tensor:
        mean, std = self._get_normalization()
        return (image * std + mean - STANDARD_MEAN) / STANDARD_STD

    def unstandardize_image(self, image: Tensor) -> Tensor:
        mean, std = self._get_normalization()
        return (image * STANDARD_STD + STANDARD_MEAN - mean) / std

    def _get_normalization(self) -> tuple[Tensor | float, Tensor | float]:
        """Return the preprocessor's (3, 1, 1) mean and std. YOLOX's has neither."""
        preprocessor = self.data_preprocessor
        return getattr(preprocessor, 'mean', 0.0), getattr(preprocessor, 'std', 1.0)

    def _build_inner_sample(
        self, sample: DetDataSample, batch_inputs: Tensor | None = None
    ) -> DetDataSample:
        """Return a sample for the inner detector, which may modify it, with its prompt."""
        inner = DetDataSample(metainfo=sample.metainfo)
        if batch_inputs is not None:
            shape = tuple(batch_inputs.shape[2:])
            keys = {'img_shape', 'pad_shape', 'batch_input_shape'} - set(inner.metainfo_keys())
            inner.set_metainfo(dict.fromkeys(keys, shape))
        if self.head is None:
            names = self.get_class_names(sample)
            phrases = self.build_phrases(names, None, sample.get('caption_prompt'))
            prefix = self.get_domain_prefix(sample.get('domain', self.domain))
            inner.set_metainfo(self.backend.build_prompt(phrases, prefix))
        return inner

    def extract_feat(self, batch_inputs: Tensor) -> Any:
        with self._configure_forward(batch_inputs, [DetDataSample()]):
            return self.detector.extract_feat(batch_inputs)

    def _forward(self, batch_inputs: Tensor, samples: Sequence[DetDataSample] | None = None) -> Any:
        samples = samples or [DetDataSample()] * len(batch_inputs)
        inner_samples = [self._build_inner_sample(sample, batch_inputs) for sample in samples]
        batch_inputs = self.restore_contrast(batch_inputs, samples)
        with self._configure_forward(batch_inputs, samples):
            return self.detector(batch_inputs, inner_samples, mode='tensor')

    def loss(self, batch_inputs: Tensor, samples: Sequence[DetDataSample]) -> dict[str, Any]:
        batch_inputs = self.restore_contrast(batch_inputs, samples)
        inner_samples = [self._build_inner_sample(sample, batch_inputs) for sample in samples]
        for inner, sample in zip(inner_samples, samples, strict=True):
            boxes, labels = sample.gt_instances.bboxes, sample.gt_instances.labels
            if self.head:
                labels = self.head.convert_to_indices(labels)
            has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
            inner.gt_instances = InstanceData(bboxes=boxes, labels=labels)[has_area]
            regions = getattr(sample.get('ignored_instances'), 'bboxes', boxes[:0])
            inner.ignored_instances = InstanceData(bboxes=regions)
        if self.head and self.head.has_other_classes and not self.backend.masks_other_classes:
            self._label_other_classes(batch_inputs, inner_samples)
        if not self.backend.supports_ignored_regions:
            batch_inputs = erase_ignored_regions(
                batch_inputs, inner_samples, self.unstandardize_image(batch_inputs.new_zeros(()))
            )
        with self._configure_forward(batch_inputs, samples, is_training=True):
            return self.detector.loss(batch_inputs, inner_samples)

    def _label_other_classes(self, batch_inputs: Tensor, samples: list[DetDataSample]) -> None:
        """Add the base model's confident boxes of its other classes to each `gt_instances`.

        The labels cover `classes` only, so other objects would be trained as background.
        """
        assert self.head is not None
        self._set_adapters_enabled(False)
        try:
            predictions = self._run_detector(batch_inputs, samples, rescale=False)
        finally:
            self._set_adapters_enabled(True)
        threshold = self.score_thresholds.mean().clamp(max=INITIAL_THRESHOLD)
        for sample, detections in zip(samples, predictions, strict=True):
            detections = detections[detections.scores >= threshold]
            detections = detections[nms(detections.bboxes, detections.scores, SAME_OBJECT_IOU)]
            is_other = self.head.convert_to_labels(detections.labels) >= len(self.classes)
            ious = box_iou(detections.bboxes, sample.gt_instances.bboxes)
            others = detections[is_other & (ious < SAME_OBJECT_IOU).all(1)]
            sample.gt_instances = InstanceData.cat(
                [sample.gt_instances, InstanceData(bboxes=others.bboxes, labels=others.labels)]
            )

    @torch.no_grad()
    def _run_detector(
        self, batch_inputs: Tensor, samples: Sequence[DetDataSample], rescale: bool
    ) -> list[InstanceData]:
        """Return each image's `bboxes`, `scores` and the inner detector's `labels`, best first."""
        inner_samples = [self._build_inner_sample(sample, batch_inputs) for sample in samples]
        with self._configure_forward(batch_inputs, samples):
            outputs = self.detector.predict(batch_inputs, inner_samples, rescale=rescale)
        return [
            InstanceData(
                bboxes=each.bboxes.float(), scores=each.scores.float(), labels=each.labels
            )[each.scores.argsort(descending=True, stable=True)]
            for each in (output.pred_instances for output in outputs)
        ]

    def predict(
        self, batch_inputs: Tensor, samples: Sequence[DetDataSample], rescale: bool = True
    ) -> Sequence[DetDataSample]:
        batch_inputs = self.restore_contrast(batch_inputs, samples)
        predictions = self._run_detector(batch_inputs, samples, rescale)
        for sample, detections in zip(samples, predictions, strict=True):
            if self.head:
                names = self.head.names if self._reports_other_classes else self.classes
                detections.labels = self.head.convert_to_labels(detections.labels)
                detections = detections[detections.labels < len(names)]
            else:
                names = tuple(self.get_class_names(sample))
            if self.decay is not None:
                small_area = SMALL_AREA / (math.prod(sample.scale_factor) if rescale else 1)
                with disable_autocast(batch_inputs):
                    detections = apply_overlap_decay(detections, self.decay, small_area)
            detections.label_names = [names[label] for label in detections.labels.tolist()]
            sample.pred_instances = detections
        return samples

    @torch.no_grad()
    def check_loss(self) -> None:
        if not isinstance(self.backend, MMDetBackend):
            return
        device = self.score_thresholds.device
        image = torch.zeros(1, 3, PROBE_SIZE, PROBE_SIZE, device=device)
        instances = InstanceData(
            bboxes=torch.tensor([[32.0, 32.0, 96.0, 96.0]]), labels=torch.tensor([0])
        )
        try:
            self.loss(image, [DetDataSample(gt_instances=instances.to(device))])
        except (AttributeError, AssertionError, KeyError, NotImplementedError, TypeError) as error:
            raise InputError(
                f'{type(self.detector).__name__} is not supported: its loss fails on an image '
                f'with one box, and may need masks or a compiled mmcv. It raised {error!r}.'
            ) from error
