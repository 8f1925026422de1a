"""CLIP and SigLIP of the transformers library as an `ImageTextEncoder`."""

import hashlib
import json
from collections.abc import Sequence
from functools import partial
from typing import Any

from mmengine.registry import MODELS
from PIL import Image
from torch import Tensor, nn

from mmreclip.classification.models.encoders.base import (
    ImageFormat,
    ImageTextEncoder,
    Tokens,
    TransformerBlocks,
    select_intermediate_block,
)
from mmreclip.classification.models.encoders.model_files import (
    is_model_location,
    remove_scheme,
)
from mmreclip.classification.models.encoders.transformers_loading import load_components
from mmreclip.errors import InputError
from mmreclip.storage.weights import hash_state_dict
from mmreclip.utils.files import resolve_local_path

# The settings of the image and text encoders that affect the features but no tensor's shape.
HASHED_CONFIG_KEYS = ('hidden_act', 'layer_norm_eps', 'num_attention_heads')


@MODELS.register_module()
class TransformersEncoder(ImageTextEncoder):
    """A `CLIPModel` or `SiglipModel` with its tokenizer and image processor.

    Args:
        name: a hub id, or a directory that `save_pretrained` wrote.
        weights: a file that replaces the weights of `name`.
        revision: a branch, tag or commit of the hub repository. The default is its main branch.
    """

    def __init__(self, name: str, weights: str | None = None, revision: str | None = None) -> None:
        super().__init__()
        self._location = resolve_local_path(remove_scheme(str(name)))
        self.clip, self._tokenizer, self._image_processor, self._revision = load_components(
            self._location, weights and str(weights), revision
        )
        self.preprocess = partial(_preprocess_image, self._image_processor)
        configs = self.clip.config.vision_config, self.clip.config.text_config
        content = [
            hash_state_dict(self.clip.state_dict()),
            [getattr(config, key) for config in configs for key in HASHED_CONFIG_KEYS],
            _get_preprocess_settings(self._image_processor),
        ]
        self.base_hash = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def tokenize(self, captions: Sequence[str]) -> Tokens:
        # SigLIP attends to the padding and pools the last position, so it needs its full length.
        is_causal = self.clip.config.model_type == 'clip'
        tokens = self._tokenizer(
            list(captions),
            padding='longest' if is_causal else 'max_length',
            truncation=True,
            max_length=self.clip.config.text_config.max_position_embeddings,
            return_tensors='pt',
        )
        return {key: tokens[key] for key in ('input_ids', 'attention_mask') if key in tokens}

    def compute_image_features(self, pixels: Tensor) -> Tensor:
        return self.clip.get_image_features(pixel_values=pixels).pooler_output

    def compute_text_features(self, tokens: Tokens) -> Tensor:
        return self.clip.get_text_features(**tokens).pooler_output

    def get_image_modules(self) -> list[nn.Module]:
        names = ('vision_model', 'visual_projection')  # SigLIP has no projection
        return [module for name, module in self.clip.named_children() if name in names]

    def get_logit_scale(self) -> Tensor:
        return self.clip.logit_scale.exp().squeeze()

    def get_logit_bias(self) -> float:
        return float(getattr(self.clip, 'logit_bias', 0))

    def get_logit_parameters(self) -> list[nn.Parameter]:
        return list(self.clip.parameters(recurse=False))

    def get_image_format(self) -> ImageFormat:
        settings = _get_preprocess_settings(self._image_processor)
        side = self.clip.config.vision_config.image_size
        if settings['size'] not in (dict(height=side, width=side), dict(shortest_edge=side)):
            raise InputError(
                f'The image processor of {self._location} resizes to {settings["size"]} for an '
                f'input of {side} pixels, which the ONNX metadata cannot describe. Export the '
                'adapter instead.'
            )
        max_value = 255 * settings['rescale_factor']
        mean, std = ([value / max_value for value in settings[key]] for key in ('mean', 'std'))
        resize_mode = 'shortest' if 'shortest_edge' in settings['size'] else 'squash'
        return ImageFormat(side, side, mean, std, resize_mode, settings['interpolation'])

    def get_image_blocks(self) -> TransformerBlocks:
        layers = self.clip.vision_model.encoder.layers
        return TransformerBlocks(layers[0], layers[-1], self.clip.config.vision_config.hidden_size)

    def get_intermediate_module(self) -> nn.Module | None:
        return select_intermediate_block(self.clip.vision_model.encoder.layers)

    def get_token_embedding(self) -> nn.Embedding:
        return self.clip.text_model.embeddings.token_embedding

    def get_resolved_arguments(self) -> dict[str, Any]:
        return dict(name=self._location, revision=self._revision)

    @classmethod
    def resolve_stored_arguments(
        cls, arguments: dict[str, Any], weights: str | None
    ) -> dict[str, Any]:
        if weights and is_model_location(weights):
            return {**arguments, 'name': weights, 'weights': None, 'revision': None}
        return super().resolve_stored_arguments(arguments, weights)


def _preprocess_image(image_processor: Any, image: Image.Image) -> Tensor:
    return image_processor(image, return_tensors='pt')['pixel_values'][0]


def _get_preprocess_settings(processor: Any) -> dict[str, Any]:
    """Return the image processor's effective settings in JSON types. The base hash covers them."""

    def expand_channels(value: float | Sequence[float]) -> list[float]:
        return list(value) if isinstance(value, Sequence) else [value] * 3

    return dict(
        size=dict(processor.size) if processor.do_resize else None,
        crop_size=dict(processor.crop_size) if processor.do_center_crop else None,
        interpolation=Image.Resampling(processor.resample).name.lower(),
        rescale_factor=processor.rescale_factor if processor.do_rescale else 1,
        mean=expand_channels(processor.image_mean if processor.do_normalize else 0),
        std=expand_channels(processor.image_std if processor.do_normalize else 1),
    )
