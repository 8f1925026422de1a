"""Any open_clip model as an `ImageTextEncoder`."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import open_clip
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmreclip.classification.models.encoders.base import (
    ImageFormat,
    ImageTextEncoder,
    Substitutions,
    Tokens,
    TransformerBlocks,
    select_intermediate_block,
)
from mmreclip.classification.models.encoders.model_files import is_model_location
from mmreclip.classification.models.encoders.open_clip_loading import (
    OPENAI_PREPROCESS,
    infer_stored_arguments,
    load_model,
    resolve_spec,
    select_preprocess,
)
from mmreclip.storage.weights import hash_state_dict

RECLIP_LOGIT_SCALE = 100  # the constant of ReCLIP's paper, and the scale of OpenAI's weights


@MODELS.register_module()
class OpenCLIPEncoder(ImageTextEncoder):
    """An open_clip model with its tokenizer and preprocessing.

    Args:
        name: a built-in architecture, a hub id or a directory. `ARCHITECTURE:TAG` gives a weights
            file that tag's activation and preprocessing.
        weights: a file or, for a built-in architecture, a tag or 'random'. The default is OpenAI's.
        quick_gelu: whether a weights file of a built-in architecture was trained with QuickGELU.
        preprocess: 'openai', or a dict of `mean`, `std`, `interpolation` and `resize_mode`. The
            default is that of the model's published weights.
        revision: a branch, tag or commit of the hub repository. The default is its main branch.
    """

    def __init__(
        self,
        name: str,
        weights: str | None = None,
        quick_gelu: bool | None = None,
        preprocess: str | Mapping[str, Any] | None = None,
        revision: str | None = None,
    ) -> None:
        super().__init__()
        self._spec = resolve_spec(str(name), weights and str(weights), quick_gelu, preprocess)
        self.clip, self._tokenizer, self._revision = load_model(self._spec, revision)
        self.clip.eval()
        self._preprocess_settings = dict(self.clip.visual.preprocess_cfg)
        self.preprocess = open_clip.transform.image_transform_v2(
            open_clip.transform.PreprocessCfg(**self._preprocess_settings), is_train=False
        )
        self._weights_hash = hash_state_dict(
            {k: v for k, v in self.clip.state_dict().items() if not k.endswith('position_ids')}
        )
        self.base_hash = self._compute_base_hash(select_preprocess(self._preprocess_settings))

    def tokenize(self, captions: Sequence[str]) -> Tokens:
        return dict(input_ids=self._tokenizer(list(captions)))

    def compute_image_features(self, pixels: Tensor) -> Tensor:
        return self.clip.encode_image(pixels)

    def compute_text_features(self, tokens: Tokens) -> Tensor:
        return self.clip.encode_text(tokens['input_ids'])

    def encode_texts(self, tokens: Tokens, substitutions: Substitutions | None = None) -> Tensor:
        """Remove the padding first, for the text encoders whose features do not depend on it."""
        text_model, input_ids = self._get_text_model(), tokens['input_ids']
        length, substitutions = input_ids.shape[1], dict(substitutions or {})
        pooling = getattr(text_model, 'text_pool_type', None) or getattr(
            text_model, 'pool_type', None
        )
        mask: Any = getattr(text_model, 'attn_mask', None)
        is_causal = mask is not None and getattr(text_model, 'cls_emb', None) is None
        if is_causal and pooling == 'argmax':
            length = int(input_ids.argmax(1).max()) + 1
            prefix = 'clip' if text_model is self.clip else 'clip.text'
            embedding = text_model.positional_embedding
            substitutions[f'{prefix}.positional_embedding'] = embedding[:length]
            substitutions[f'{prefix}.attn_mask'] = mask[:length, :length]
        elif (
            type(getattr(text_model, 'pooler', None)).__name__ == 'MeanPooler'
            and text_model.config.pad_token_id is not None
        ):
            length = int((input_ids != text_model.config.pad_token_id).any(0).nonzero().max()) + 1
        return super().encode_texts(dict(input_ids=input_ids[:, :length]), substitutions)

    def get_image_modules(self) -> list[nn.Module]:
        return [self.clip.visual]

    def get_logit_scale(self) -> Tensor:
        return self.clip.logit_scale.exp()

    def get_logit_parameters(self) -> list[nn.Parameter]:
        parameters = self.clip.logit_scale, getattr(self.clip, 'logit_bias', None)
        return [value for value in parameters if value is not None]

    def get_reclip_logit_scale(self) -> float:
        return RECLIP_LOGIT_SCALE

    def get_image_format(self) -> ImageFormat:
        size = self._preprocess_settings['size']
        height, width = (size, size) if isinstance(size, int) else size
        return ImageFormat(height, width, **select_preprocess(self._preprocess_settings))

    def get_image_blocks(self) -> TransformerBlocks:
        if (blocks := getattr(self.clip.visual, 'transformer', None)) is None:
            return super().get_image_blocks()  # a ResNet or a timm model
        return TransformerBlocks(blocks, blocks, blocks.width)

    def get_intermediate_module(self) -> nn.Module | None:
        visual = self.clip.visual
        if hasattr(visual, 'transformer'):
            return select_intermediate_block(visual.transformer.resblocks)
        if isinstance(visual, open_clip.modified_resnet.ModifiedResNet):
            return visual.layer3
        return select_intermediate_block(getattr(getattr(visual, 'trunk', None), 'blocks', ()))

    def get_token_embedding(self) -> nn.Embedding:
        text_model = self._get_text_model()
        embedding = getattr(text_model, 'token_embedding', None)
        return embedding or text_model.transformer.get_input_embeddings()

    def get_resolved_arguments(self) -> dict[str, Any]:
        """With these, a run can be rebuilt from a weights file alone."""
        preprocess = select_preprocess(self._preprocess_settings)
        return dict(
            quick_gelu=self._spec.quick_gelu, preprocess=preprocess, revision=self._revision
        )

    @classmethod
    def resolve_stored_arguments(
        cls, arguments: dict[str, Any], weights: str | None
    ) -> dict[str, Any]:
        if weights and is_model_location(weights):
            return {**arguments, 'name': weights, 'weights': None, 'revision': None}
        if arguments.get('preprocess') is None:
            arguments = {**arguments, **infer_stored_arguments(arguments)}
        return super().resolve_stored_arguments(arguments, weights)

    def explain_base_hash(self, base_hash: str) -> str | None:
        if base_hash != self._compute_base_hash(OPENAI_PREPROCESS):
            return None
        return (
            "was trained on these weights with OpenAI's image preprocessing. Set "
            'model.preprocess=openai to use it.'
        )

    def _compute_base_hash(self, preprocess: Mapping[str, Any]) -> str:
        """Hash the weights with the activation and `preprocess`, which also affect the features."""
        quick_gelu = any('Quick' in type(module).__name__ for module in self.clip.modules())
        return hashlib.sha256(f'{self._weights_hash}{quick_gelu}{preprocess}'.encode()).hexdigest()

    def _get_text_model(self) -> Any:
        """open_clip's plain `CLIP` class holds the text encoder's layers at its top level."""
        return getattr(self.clip, 'text', self.clip)
