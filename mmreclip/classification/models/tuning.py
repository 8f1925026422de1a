"""The four learnable modules of ReCLIP's supplement, Table 2.

Each holds only its own parameters, and applies them to the shared frozen encoder for one call.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from mmreclip.classification.models.encoders.base import ImageTextEncoder, Tokens
from mmreclip.errors import InputError

VISUAL_PROMPT_COUNT = 8


class _NormOffsets(nn.Module):
    """Offsets, initially zero, to the normalization scales and biases among `parameters`."""

    def __init__(self, encoder: ImageTextEncoder, parameters: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.names = [
            name
            for name in parameters
            if 'Norm' in type(encoder.get_submodule(name.rpartition('.')[0])).__name__
        ]
        if not self.names:
            raise InputError(
                f'{type(encoder).__name__} has no normalization layer for {type(self).__name__}. '
                'Set model.visual or model.text to another module or to None.'
            )
        self.sizes = [parameters[name].numel() for name in self.names]
        self.change = nn.Parameter(torch.zeros(sum(self.sizes)))

    def compute_substitutions(self, encoder: ImageTextEncoder) -> dict[str, Tensor]:
        bases = [encoder.get_parameter(name) for name in self.names]
        entries = zip(self.names, bases, self.change.split(self.sizes), strict=True)
        return {name: base + offset.view_as(base) for name, base, offset in entries}


class VisualNorms(_NormOffsets):
    """Tunes the image encoder's normalization layers."""

    def __init__(self, encoder: ImageTextEncoder) -> None:
        super().__init__(encoder, encoder.get_image_parameters())

    def forward(self, encoder: ImageTextEncoder, pixels: Tensor) -> Tensor:
        return encoder.encode_images(pixels, self.compute_substitutions(encoder))

    def is_identity(self) -> bool:
        return not self.change.any()


class TextNorms(_NormOffsets):
    """Tunes the text encoder's normalization layers."""

    caption_prefix = ''

    def __init__(self, encoder: ImageTextEncoder) -> None:
        super().__init__(encoder, encoder.get_text_parameters())

    def forward(self, encoder: ImageTextEncoder, tokens: Tokens) -> Tensor:
        return encoder.encode_texts(tokens, self.compute_substitutions(encoder))


class VisualPrompts(nn.Module):
    """Tokens appended to the patches at a vision transformer's first layer (Jia et al., 2022)."""

    def __init__(self, encoder: ImageTextEncoder) -> None:
        super().__init__()
        width = encoder.get_image_blocks().width
        self.tokens = nn.Parameter(0.02 * torch.randn(VISUAL_PROMPT_COUNT, width))

    def forward(self, encoder: ImageTextEncoder, pixels: Tensor) -> Tensor:
        def append_tokens(module: nn.Module, inputs: tuple) -> tuple:
            patches, *other_inputs = inputs
            tokens = self.tokens.expand(patches.shape[0], -1, -1).to(patches)
            return torch.cat([patches, tokens], 1), *other_inputs

        def remove_tokens(module: nn.Module, inputs: tuple, output: Tensor) -> Tensor:
            return output[:, :-VISUAL_PROMPT_COUNT]

        blocks = encoder.get_image_blocks()
        with (
            blocks.first.register_forward_pre_hook(append_tokens),
            blocks.last.register_forward_hook(remove_tokens),
        ):
            return encoder.encode_images(pixels)

    def is_identity(self) -> bool:
        return False


class TextToken(nn.Module):
    """A token at the start of each caption, initialized as the word 'is' (Appendix VII)."""

    caption_prefix = 'is '

    def __init__(self, encoder: ImageTextEncoder) -> None:
        super().__init__()
        self.change = nn.Parameter(torch.zeros(encoder.get_token_embedding().embedding_dim))
        first, second = encoder.tokenize(['is', 'of'])['input_ids']
        self.token_index = int((first != second).nonzero()[0])  # after the start token, if any

    def forward(self, encoder: ImageTextEncoder, tokens: Tokens) -> Tensor:
        def add_offset(module: nn.Module, inputs: tuple, output: Tensor) -> Tensor:
            is_token = torch.arange(output.shape[1], device=output.device) == self.token_index
            return output + is_token[:, None] * self.change

        with encoder.get_token_embedding().register_forward_hook(add_offset):
            return encoder.encode_texts(tokens)


VISUAL_MODULES: dict[str, type[VisualNorms | VisualPrompts]] = dict(
    norms=VisualNorms, prompts=VisualPrompts
)
TEXT_MODULES: dict[str, type[TextNorms | TextToken]] = dict(norms=TextNorms, token=TextToken)
