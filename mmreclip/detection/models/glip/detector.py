"""GLIP (Li et al., 2022) with DaPL's adapters and domain prompts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmreclip.detection.models.base import AdaptationOptions, BaseAdaptedDetector
from mmreclip.detection.models.glip.head import GroundingHead, normalize_losses
from mmreclip.detection.models.glip.model_zoo import (
    MODEL_ZOO,
    check_glip_architecture,
    load_upstream_config,
)
from mmreclip.detection.models.glip.swin import use_fast_windows
from mmreclip.detection.models.glip.text_encoder import TextEncoder, TextFeatures
from mmreclip.detection.models.glip.vl_fusion_module import HeadOutputs
from mmreclip.engine.model import SOURCE, TARGET
from mmreclip.errors import InputError, check_keys
from mmreclip.methods.adapters import PyramidRefinement, ResidualLinear
from mmreclip.ops.matmul import use_fast_matmul
from mmreclip.ops.precision import autocast_context, disable_autocast
from mmreclip.storage.weights import (
    SkipRandomInitialization,
    fetch_weights,
    hash_state_dict,
    load_pretrained,
    read_weights,
    warn_unused_tensors,
)
from mmreclip.utils.settings import get_argument_names

UPSTREAM_KEYS = (
    'backbone',
    'neck',
    'bbox_head',
    'language_model',
    'data_preprocessor',
    'train_cfg',
    'test_cfg',
)
# Buffers that hold nothing learned, and that files have or lack by the version that wrote them.
UNLEARNED_BUFFERS = ('.embeddings.position_ids', '.num_batches_tracked')


@MODELS.register_module()
class AdaptedGLIP(BaseAdaptedDetector):
    """Takes the arguments of mmdet's `GLIP`, the fields of `AdaptationOptions`, and these.

    Args:
        weights: the base weights: a released model's name such as 'glip-t', a file or URL in
            mmdet's format, or 'random'.
        architecture: a released model's name or an mmdet config file, which supplies the
            upstream arguments that are not given. Without a backbone it defaults to the model
            that `weights` names, or else to 'glip-t'.
        favour_small: in training, give small objects more anchors and more weight.
        separate_images: in training, run each image without the batch's padding, which changes
            GLIP's output and which a prediction does not have. Images of one shape share a pass.
    """

    has_inclusive_corners = True

    def __init__(
        self,
        weights: str,
        architecture: str | None = None,
        *,
        favour_small: bool = False,
        separate_images: bool = False,
        **upstream: Any,
    ) -> None:
        options = AdaptationOptions(
            **{key: upstream.pop(key) for key in AdaptationOptions._fields if key in upstream}
        )
        weights = str(weights)
        if architecture or 'backbone' not in upstream or 'type' not in upstream['backbone']:
            cfg = load_upstream_config(
                architecture or (weights if weights in MODEL_ZOO else 'glip-t')
            )
            cfg.merge_from_dict(dict(model=upstream))
            upstream = cfg.model
        check_glip_architecture(upstream, 'The config')
        check_keys(
            upstream.keys() - {'type', '_scope_'},
            [*UPSTREAM_KEYS, *AdaptationOptions._fields, *get_argument_names(AdaptedGLIP)],
            'model',
        )
        super().__init__(data_preprocessor=upstream.get('data_preprocessor'))
        self.data_preprocessor._non_blocking = torch.cuda.is_available()
        self.upstream_arguments = {key: upstream[key] for key in UPSTREAM_KEYS if key in upstream}
        head = _remove_type_keys(upstream['bbox_head'])
        with nullcontext() if weights == 'random' else SkipRandomInitialization():
            self.backbone = MODELS.build(upstream['backbone'])
            self.neck = MODELS.build(upstream['neck'])
            self.language_model = TextEncoder(**_remove_type_keys(upstream['language_model']))
            bert = self.language_model.config
            self.bbox_head = GroundingHead(
                bert, train_cfg=upstream.get('train_cfg'), test_cfg=upstream.get('test_cfg'), **head
            )

        self.set_prompts(options)
        self.favour_small, self.separate_images = favour_small, separate_images
        for domain in (None, SOURCE, TARGET) if self.classes else ():  # checks each length
            self.language_model.tokenize(self.build_phrases(self.classes, domain))

        self._load_base_weights(weights)
        levels = self.bbox_head.anchors.num_levels
        self.ptt = ResidualLinear(bert.hidden_size) if options.ptt else nn.Identity()
        self.vfr = PyramidRefinement(head['in_channels'], levels) if options.vfr else nn.Identity()
        self.register_calibration(options)
        self.attach_backbone_adapters(options, self.backbone)
        is_enabled = dict(ptt=options.ptt, vfr=options.vfr, lora=len(self.lora))
        self.set_trainable([name for name in is_enabled if is_enabled[name]], options.trainable)
        use_fast_matmul(self)
        use_fast_windows(self.backbone)
        nn.Module.to(self, memory_format=torch.channels_last)

    def _load_base_weights(self, weights: str) -> None:
        if weights == 'random':
            for module in self.modules():  # mmengine would unpickle a 'Pretrained' file
                if 'Pretrained' in str(getattr(module, 'init_cfg', '')):
                    raise InputError('Base weights belong in model.weights. Remove init_cfg.')
            self.backbone.init_weights()
            self.neck.init_weights()
        else:
            path = fetch_weights(MODEL_ZOO[weights].url if weights in MODEL_ZOO else weights)
            state = _select_learned_tensors(read_weights(path))
            if any(name.startswith('rpn.head.') for name in state):
                raise InputError(
                    f"{path} is in the format of Microsoft's GLIP. Convert it with mmdet's "
                    "tools/model_converters/glip_to_mmdet.py, or use a name such as 'glip-t'."
                )
            warn_unused_tensors(load_pretrained(self, state, path), path)
        self.base_hash = hash_state_dict(_select_learned_tensors(self.state_dict()))

    def encode_text(self, samples: Sequence[DetDataSample]) -> TextFeatures:
        """Encode each sample's own prompt, and apply PTT."""
        prompts = [
            self.build_phrases(
                self.get_class_names(s), s.get('domain', self.domain), s.get('caption_prompt')
            )
            for s in samples
        ]
        text = self.language_model(prompts)
        with disable_autocast(text.features):
            return text._replace(features=self.ptt(text.features))

    def extract_feat(self, batch_inputs: Tensor) -> list[Tensor]:
        """Return the pyramid after VFR+. A frozen backbone records no autograd graph."""
        layout = torch.channels_last
        pyramid = self.neck(self.backbone(batch_inputs.contiguous(memory_format=layout)))
        return self.vfr([level.contiguous(memory_format=layout) for level in pyramid])

    def _forward(
        self, batch_inputs: Tensor, samples: Sequence[DetDataSample] | None = None
    ) -> HeadOutputs:
        return self._run_network(batch_inputs, samples or [DetDataSample()] * len(batch_inputs))[0]

    def _run_network(
        self, batch_inputs: Tensor, samples: Sequence[DetDataSample]
    ) -> tuple[HeadOutputs, TextFeatures]:
        text = self.encode_text(samples)
        batch_inputs = self.restore_contrast(batch_inputs, samples)
        with autocast_context(self.precision, batch_inputs):
            return self.bbox_head(self.extract_feat(batch_inputs), text), text

    def loss(self, batch_inputs: Tensor, samples: Sequence[DetDataSample]) -> dict[str, Tensor]:
        groups = (
            _group_by_shape(batch_inputs, samples)
            if self.separate_images
            else [(batch_inputs, samples)]
        )
        return normalize_losses(torch.stack([self._sum_losses(*each) for each in groups]).sum(0))

    def _sum_losses(self, batch_inputs: Tensor, samples: Sequence[DetDataSample]) -> Tensor:
        outputs, text = self._run_network(batch_inputs, samples)
        with disable_autocast(batch_inputs):
            return self.bbox_head.sum_losses(outputs, text, samples, self.favour_small)

    def predict(
        self, batch_inputs: Tensor, samples: Sequence[DetDataSample], rescale: bool = True
    ) -> Sequence[DetDataSample]:
        outputs, text = self._run_network(batch_inputs, samples)
        with disable_autocast(batch_inputs):
            predictions = self.bbox_head.predict(outputs, text, samples, rescale, self.decay)
        for sample, instances in zip(samples, predictions, strict=True):
            if rescale and 'ori_shape' in sample:
                instances = clip_to_image(instances, sample)
            names = self.get_class_names(sample)
            instances.label_names = [names[label] for label in instances.labels.tolist()]
            sample.pred_instances = instances
        return samples


def _group_by_shape(
    batch_inputs: Tensor, samples: Sequence[DetDataSample]
) -> list[tuple[Tensor, Sequence[DetDataSample]]]:
    """Split a batch into one for each `pad_shape`, the shape that an image has by itself."""
    groups = defaultdict(list)
    for image, sample in zip(batch_inputs, samples, strict=True):
        height, width = sample.get('pad_shape', image.shape[1:])
        groups[height, width].append((image[:, :height, :width], sample))
    return [
        (torch.stack([image for image, _ in group]), [sample for _, sample in group])
        for group in groups.values()
    ]


def clip_to_image(instances: InstanceData, sample: DetDataSample) -> InstanceData:
    """Remove the parts of rescaled boxes that lie in a pipeline's padding."""
    height, width = sample.ori_shape
    width_scale, height_scale = sample.scale_factor
    if tuple(sample.img_shape) == (round(height * height_scale), round(width * width_scale)):
        return instances
    boxes = instances.bboxes
    instances.bboxes = boxes = boxes.minimum(boxes.new_tensor([width, height] * 2))
    return instances[(boxes[:, 2:] > boxes[:, :2]).all(1)]


def _remove_type_keys(config: dict) -> dict:
    return {key: value for key, value in config.items() if key not in ('type', '_scope_')}


def _select_learned_tensors(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: value for name, value in state.items() if not name.endswith(UNLEARNED_BUFFERS)}
