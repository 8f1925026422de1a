"""The interface between the classifiers and a pretrained image-text model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.func import functional_call

from mmreclip.errors import InputError
from mmreclip.ops.precision import autocast_context, upcast_to_fp32

Preprocess = Callable[[Image.Image], Tensor]
Tokens = dict[str, Tensor]  # `input_ids` and any other inputs, each with one row per caption
Substitutions = Mapping[str, Tensor]  # by the names of the encoder's own state dict


class ImageFormat(NamedTuple):
    """A description of `ImageTextEncoder.preprocess`, for ONNX export.

    Attributes:
        height, width: of the model's input, in pixels.
        mean, std: per RGB channel, for values in [0, 1].
        resize_mode: 'shortest' (then a center crop), 'longest' (then padding) or 'squash'.
        interpolation: such as 'bicubic'.
    """

    height: int
    width: int
    mean: Sequence[float]
    std: Sequence[float]
    resize_mode: str
    interpolation: str


class TransformerBlocks(NamedTuple):
    """A vision transformer's blocks, whose first argument and output are (N, tokens, `width`)."""

    first: nn.Module
    last: nn.Module
    width: int


def select_intermediate_block(blocks: Sequence[nn.Module]) -> nn.Module | None:
    """Return the block after which two thirds of `blocks` have run, unless it is the last."""
    return blocks[2 * len(blocks) // 3 - 1] if len(blocks) > 1 else None


class ImageTextEncoder(nn.Module, ABC):
    """A pretrained model that maps images and captions to one feature space.

    A subclass loads its weights in its constructor, sets `preprocess` and `base_hash`, and
    implements the abstract methods. The other `get_*` methods enable optional features.

    Attributes:
        preprocess: maps an RGB image to a (3, H, W) float tensor. Loader workers receive it, so it
            must be picklable and should not refer to the model.
        base_hash: a digest of everything that determines the features. It is the feature cache's
            key, and a stored adapter loads only if it matches.
        precision: 'fp32', 'bf16' or 'int8', for matrix multiplications. The classifier sets it.
    """

    preprocess: Preprocess
    base_hash: str
    precision = 'fp32'

    @abstractmethod
    def tokenize(self, captions: Sequence[str]) -> Tokens:
        """Return the inputs of `compute_text_features`, on the CPU."""

    @abstractmethod
    def compute_image_features(self, pixels: Tensor) -> Tensor:
        """Return (N, d) features of any norm, given (N, 3, H, W) preprocessed images."""

    @abstractmethod
    def compute_text_features(self, tokens: Tokens) -> Tensor:
        """Return (N, d) features of any norm, given any N rows of a result of `tokenize`."""

    @abstractmethod
    def get_image_modules(self) -> list[nn.Module]:
        """Return the submodules that `compute_image_features` uses. The others encode text."""

    @abstractmethod
    def get_logit_scale(self) -> Tensor:
        """Return the scalar factor from a cosine similarity to a logit."""

    def get_logit_bias(self) -> float:
        """Return the constant that is added to every logit. It changes no probability."""
        return 0.0

    def get_logit_parameters(self) -> list[nn.Parameter]:
        """Return the parameters of the logit scale and bias, which are never trained."""
        return []

    def get_reclip_logit_scale(self) -> float:
        """Return the logit scale of both ReCLIP branches."""
        return float(self.get_logit_scale())

    def get_image_format(self) -> ImageFormat:
        """Describe `preprocess`. ONNX export requires it."""
        raise InputError(
            f'{type(self).__name__} does not describe its image preprocessing, which ONNX export '
            'requires. Export the adapter instead.'
        )

    def get_image_blocks(self) -> TransformerBlocks:
        """Return the image encoder's blocks. ReCLIP's visual prompts require them."""
        raise InputError(
            f"model.visual='prompts' is not supported for the image encoder of this "
            f"{type(self).__name__}. Use 'norms' instead."
        )

    def get_intermediate_module(self) -> nn.Module | None:
        """Return the image encoder's block about two thirds of the way through, if it has one.

        Its output is (N, tokens, C) or (N, C, H, W). The robust recipe also uses its mean.
        """
        return None

    def get_token_embedding(self) -> nn.Embedding:
        """Return the embedding of `input_ids`. ReCLIP's text token requires it."""
        raise InputError(
            f"model.text='token' is not supported for {type(self).__name__}. Use 'norms' instead."
        )

    def get_resolved_arguments(self) -> dict[str, Any]:
        """Return the `model` arguments that a run stores in place of its config's."""
        return {}

    @classmethod
    def resolve_stored_arguments(
        cls, arguments: dict[str, Any], weights: str | None
    ) -> dict[str, Any]:
        """Return a stored run's `model` arguments for prediction.

        Args:
            weights: the new location of the base weights, if they have moved.
        """
        return {**arguments, 'weights': weights} if weights else arguments

    def explain_base_hash(self, base_hash: str) -> str | None:
        """Return the end of an error message if other arguments would give `base_hash`."""
        return None

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def get_image_parameters(self) -> dict[str, nn.Parameter]:
        """Return the parameters of `get_image_modules`, by their names in the state dict."""
        ids = {id(value) for module in self.get_image_modules() for value in module.parameters()}
        return {name: value for name, value in self.named_parameters() if id(value) in ids}

    def get_text_parameters(self) -> dict[str, nn.Parameter]:
        """Return the parameters that are neither the image encoder's nor the logits'."""
        ids = set(map(id, [*self.get_image_parameters().values(), *self.get_logit_parameters()]))
        return {name: value for name, value in self.named_parameters() if id(value) not in ids}

    def encode_images(self, pixels: Tensor, substitutions: Substitutions | None = None) -> Tensor:
        """Return (N, d) unit features in fp32.

        Args:
            pixels: (N, 3, H, W) results of `preprocess`, on `device`.
            substitutions: tensors to use in place of the encoder's own, for this call.
        """
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        arguments = self.compute_image_features, pixels, self.precision
        return functional_call(self, dict(substitutions or {}), arguments, tie_weights=False)

    def encode_with_intermediate(self, pixels: Tensor) -> Tensor:
        """Return (N, D): `encode_images`, then the unit mean output of the intermediate module."""
        outputs: list[Tensor] = []

        def record_output(module: nn.Module, inputs: tuple, output: Tensor) -> None:
            tokens = output.flatten(2).mT if output.dim() == 4 else output[:, 1:]
            mean = upcast_to_fp32(tokens).mean(1)
            outputs.append(F.normalize(mean - mean.mean(1, keepdim=True), dim=1))

        module = self.get_intermediate_module()
        with module.register_forward_hook(record_output) if module is not None else nullcontext():
            return torch.cat([self.encode_images(pixels), *outputs], 1)

    def encode_texts(self, tokens: Tokens, substitutions: Substitutions | None = None) -> Tensor:
        """Return (N, d) unit features in fp32.

        Args:
            tokens: N rows of a result of `tokenize`, on any device.
            substitutions: tensors to use in place of the encoder's own, for this call.
        """
        tokens = {key: value.to(self.device) for key, value in tokens.items()}
        # Class vectors for prediction are computed once, so fp32 costs little.
        precision = self.precision if torch.is_grad_enabled() else 'fp32'
        arguments = self.compute_text_features, tokens, precision
        return functional_call(self, dict(substitutions or {}), arguments, tie_weights=False)

    def forward[Inputs](
        self, compute_features: Callable[[Inputs], Tensor], inputs: Inputs, precision: str
    ) -> Tensor:
        """Serve `functional_call`, which can only call `forward`."""
        with autocast_context(precision, next(self.parameters())):
            features = compute_features(inputs)
        return F.normalize(upcast_to_fp32(features), dim=-1)
