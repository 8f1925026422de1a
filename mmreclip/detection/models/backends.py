"""What differs between the detectors that `DomainAdaptiveDetector` holds."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import accumulate
from typing import Any

import torch
from mmdet.models.dense_heads import DETRHead
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.detectors import BaseDetector, GroundingDINO
from mmdet.models.layers import DetrTransformerDecoder
from mmdet.models.roi_heads import BaseRoIHead
from mmdet.registry import MODELS
from mmengine import ConfigDict
from mmengine.model import revert_sync_batchnorm
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from mmreclip.detection.models.dino_decoder import match_position_encoding
from mmreclip.detection.models.glip.prompts import SEPARATOR, Phrase, tokenize_prompt
from mmreclip.detection.models.grounding_text_encoder import GroundingTextEncoder
from mmreclip.engine.config.keys import get_registered_class, iterate_sections
from mmreclip.engine.config.serialization import convert_to_builtin
from mmreclip.errors import InputError
from mmreclip.ops.precision import autocast_context, upcast_to_fp32
from mmreclip.storage.weights import (
    fetch_weights,
    load_pretrained,
    read_checkpoint_classes,
    read_weights,
    warn_unused_tensors,
)

PROBE_SIZE = 512  # of the image that measures the channel counts; SSD-512 takes no smaller one
# Modules that return a loss's inputs only if `self.training`. Norms and dropout stay in eval mode.
MODE_DEPENDENT = (BaseDetector, BaseDenseHead, BaseRoIHead, DETRHead, DetrTransformerDecoder)
# Grounding DINO's pretrain configs name no assigner. This is that of its fine-tuning configs.
GROUNDING_ASSIGNER = dict(
    type='HungarianAssigner',
    match_costs=[
        dict(type='BinaryFocalLossCost', weight=2.0),
        dict(type='BBoxL1Cost', weight=5.0, box_format='xywh'),
        dict(type='IoUCost', iou_mode='giou', weight=2.0),
    ],
)


class Backend:
    """A detector that loads its own weights and describes itself, as `TransformersDetector` does.

    Attributes:
        arguments: the wrapper's arguments that build the same detector again.
        class_names: a closed head's names by index, or None if the detector reads prompts.
        masks_other_classes: whether the loss skips the classes that are not selected.
        supports_ignored_regions: whether the loss skips each sample's `ignored_instances`.
    """

    def __init__(self, config: dict[str, Any], weights: str | None) -> None:
        location = dict(name=weights, revision=None) if weights else {}
        self.detector = MODELS.build({**config, **location})
        self.arguments: dict[str, Any] = dict(
            detector={**config, **self.detector.resolved_arguments}
        )
        self.class_names: Sequence[str] | None = self.detector.class_names

    @property
    def masks_other_classes(self) -> bool:
        return hasattr(self.detector, 'class_indices')

    @property
    def supports_ignored_regions(self) -> bool:
        return getattr(self.detector, 'supports_ignored_regions', False)

    def select_classes(self, indices: Sequence[int] | None) -> None:
        """Restrict a detector that can mask its head to `indices`. None selects all classes."""
        if self.masks_other_classes:
            self.detector.class_indices = indices

    def get_adapter_sites(self) -> dict[str, list[tuple]]:
        """Return `vfr` as (module name, channel count, axis), and `ptt` without the axis."""
        return self.detector.get_adapter_sites()

    def get_backbone(self) -> nn.Module:
        """Return the module that takes low-rank adapters."""
        return getattr(self.detector, 'adaptable_backbone', nn.Identity())

    def build_prompt(self, phrases: Sequence[Phrase], prefix: str) -> dict[str, Any]:
        """Return the metainfo that gives the detector these classes and a domain's `prefix`."""
        return dict(text=tuple(prefix + each.prefix + each.name + each.suffix for each in phrases))

    def configure_forward(
        self, batch_inputs: Tensor, precision: str, is_training: bool = False
    ) -> AbstractContextManager:
        """Return the context of one call, in which `is_training` says that it is `loss`."""
        return autocast_context(precision, batch_inputs)


class MMDetBackend(Backend):
    """A closed-set mmdet detector with a `backbone`, and usually a `neck`."""

    def __init__(
        self, config: dict[str, Any], weights: str | None, head_classes: Sequence[str] | None
    ) -> None:
        if not weights:
            raise InputError(f"Set model.weights to the {config['type']}'s checkpoint file.")
        config = self.convert_config(copy.deepcopy(convert_to_builtin(config)))
        # Constructors modify their configs, and read them by attribute.
        detector = MODELS.build(ConfigDict(copy.deepcopy(config)))
        if not hasattr(detector, 'backbone') or not detector.with_bbox:
            raise InputError(f'{config["type"]} is not supported: it has no backbone and box head.')
        self.detector = revert_sync_batchnorm(detector)
        if weights == 'random':
            match_position_encoding(self.detector, {})
            self.detector.init_weights()
        else:
            path = fetch_weights(weights)
            state = self.complete_state(read_weights(path))
            match_position_encoding(self.detector, state)
            warn_unused_tensors(load_pretrained(self.detector, state, path), path)
        self.detector.eval()
        self.class_names = self.resolve_class_names(config, weights, head_classes)
        self.arguments = dict(detector=config, head_classes=self.class_names)

    def convert_config(self, config: dict[str, Any]) -> dict[str, Any]:
        """Remove what loads other weights, needs masks, or keeps state between batches."""
        for section in list(iterate_sections(config)):
            section.pop('pretrained', None)
            if 'Pretrained' in str(section.get('init_cfg')):
                del section['init_cfg']
        if (roi_head := config.get('roi_head') or {}).get('type') in (
            'StandardRoIHead',
            'CascadeRoIHead',
        ):
            roi_head.pop('mask_head', None)
            roi_head.pop('mask_roi_extractor', None)
        preprocessor = config.get('data_preprocessor') or dict(type='DetDataPreprocessor')
        preprocessor.pop('batch_augments', None)
        return {**config, 'data_preprocessor': preprocessor}

    def complete_state(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return a checkpoint's tensors, with those that upstream's files lack."""
        return state

    def resolve_class_names(
        self, config: dict[str, Any], weights: str, head_classes: Sequence[str] | None
    ) -> list[str] | None:
        head_classes = head_classes or find_head_classes(config, weights)
        class_count = count_head_classes(config)
        if not head_classes or class_count not in (None, len(head_classes)):
            raise InputError(
                f'The head has {class_count} classes, and neither the checkpoint nor the config '
                'has that many names. List them in model.head_classes, in the order of its outputs.'
            )
        return list(head_classes)

    @torch.no_grad()
    def get_adapter_sites(self) -> dict[str, list[tuple]]:
        name = 'neck' if self.detector.with_neck else 'backbone'
        levels = self.detector.extract_feat(torch.zeros(1, 3, PROBE_SIZE, PROBE_SIZE))
        return dict(vfr=[(name, level.shape[1], 1) for level in levels], ptt=[])

    def get_backbone(self) -> nn.Module:
        return self.detector.backbone

    @contextmanager
    def configure_forward(
        self, batch_inputs: Tensor, precision: str, is_training: bool = False
    ) -> Iterator[None]:
        """Run only the backbone in `precision`: mmdet decodes boxes in its features' dtype."""
        backbone = self.detector.backbone
        forward = backbone.forward

        def run_backbone(*args: Any, **kwargs: Any) -> Any:
            with autocast_context(precision, batch_inputs):
                return tree_map_only(Tensor, upcast_to_fp32, forward(*args, **kwargs))

        modules = self.detector.modules() if is_training else ()
        training_modules = [module for module in modules if isinstance(module, MODE_DEPENDENT)]
        backbone.forward = run_backbone
        for module in training_modules:
            module.training = True
        try:
            yield
        finally:
            del backbone.forward
            for module in training_modules:
                module.training = False


class GroundingDINOBackend(MMDetBackend):
    """mmdet's Grounding DINO, which gets each class's character span with the caption."""

    def convert_config(self, config: dict[str, Any]) -> dict[str, Any]:
        config = super().convert_config(config)
        if config['language_model']['type'].rpartition('.')[2] == 'BertModel':
            config['language_model']['type'] = GroundingTextEncoder.__name__
        config['encoder'].pop('num_cp', None)  # activation checkpointing, which needs fairscale
        config['train_cfg'] = config.get('train_cfg') or dict(assigner=GROUNDING_ASSIGNER)
        return config

    def complete_state(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Add what only training uses, and the logit scales that a config gives their values."""
        defaults = {
            name: torch.zeros_like(value) if name.startswith('dn_query_generator.') else value
            for name, value in self.detector.state_dict().items()
            if name.startswith('dn_query_generator.') or name.endswith('.log_scale')
        }
        return {**defaults, **{k: v for k, v in state.items() if '.pooler.' not in k}}

    def resolve_class_names(self, *args: Any) -> None:
        return None

    def get_adapter_sites(self) -> dict[str, list[tuple]]:
        text_site = ('text_feat_map', self.detector.text_feat_map.out_features)
        return dict(super().get_adapter_sites(), ptt=[text_site])

    def build_prompt(self, phrases: Sequence[Phrase], prefix: str) -> dict[str, Any]:
        if len(phrases) > (limit := self.detector.bbox_head.num_classes):
            raise InputError(
                f'There are {len(phrases)} classes, and model.detector.bbox_head.num_classes is '
                f'{limit}. Adapt fewer classes at a time.'
            )
        phrases = [phrases[0]._replace(prefix=prefix + phrases[0].prefix), *phrases[1:]]
        encoder = self.detector.language_model
        tokenize_prompt(phrases, encoder.tokenizer, encoder.max_tokens - 1)  # the final '.' is one
        texts = [each.prefix + each.name + each.suffix + SEPARATOR for each in phrases]
        spans = [
            [[start + len(phrase.prefix), start + len(phrase.prefix) + len(phrase.name)]]
            for phrase, start in zip(phrases, accumulate(map(len, texts), initial=0), strict=False)
        ]
        return dict(text=''.join(texts).rstrip(), tokens_positive=spans)


def get_backend_class(config: dict[str, Any]) -> type[Backend]:
    """Return the backend for `config`, which is the wrapper's argument `detector`."""
    type_name = config.get('type') if isinstance(config, dict) else None
    detector_class = get_registered_class(MODELS, type_name, 'mmdet')
    if detector_class is None or not issubclass(detector_class, BaseDetector):
        raise InputError(f'model.detector.type must name a registered detector, not {type_name!r}.')
    if hasattr(detector_class, 'get_adapter_sites'):
        return Backend
    if issubclass(detector_class, GroundingDINO):
        return GroundingDINOBackend
    if 'language_model' in config:
        raise InputError(f"Adapt {type_name} with model = dict(type='AdaptedGLIP', weights=...).")
    if config.keys() & {'teacher_config', 'teacher_ckpt', 'detector'}:
        raise InputError(
            f'{type_name} is not supported: it is a training method around a detector. Give the '
            'config and the weights of the detector that it trained.'
        )
    return MMDetBackend


def build_backend(
    config: dict[str, Any], weights: str | None, head_classes: Sequence[str] | None
) -> Backend:
    """Build the detector and load its weights. The arguments are the wrapper's."""
    backend_class = get_backend_class(config)
    if issubclass(backend_class, MMDetBackend):
        return backend_class(config, weights, head_classes)
    return backend_class(dict(config), weights)


def find_head_classes(
    config: dict[str, Any], weights: str | None, dataset_classes: Sequence[str] = ()
) -> list[str]:
    """Return a closed-set mmdet detector's names: its checkpoint's, or else `dataset_classes`.

    Other detectors, and a list whose length differs from the head's, give no names.
    """
    if get_backend_class(config) is not MMDetBackend:
        return []
    has_file = weights not in (None, 'random')
    stored_classes = read_checkpoint_classes(fetch_weights(str(weights))) if has_file else []
    names = stored_classes or list(dataset_classes)
    return names if count_head_classes(config) in (None, len(names)) else []


def count_head_classes(config: dict[str, Any]) -> int | None:
    """Return the `num_classes` of an mmdet detector's final head, if its config states one."""
    heads = iterate_sections(config.get('roi_head') or config.get('bbox_head'))
    return next((head['num_classes'] for head in heads if 'num_classes' in head), None)
