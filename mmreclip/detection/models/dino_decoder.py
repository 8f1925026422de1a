"""Running the DINO family's released weights on the onedl-mmdetection fork.

Upstream mmdet encodes each coordinate of a reference box with D/2 features, and the fork with D.
The fork's DINO then cannot load upstream's checkpoints, and its Grounding DINO cannot run at all.
"""

from collections.abc import Mapping

from mmdet.models.layers import DinoTransformerDecoder
from torch import Tensor, nn


def match_position_encoding(detector: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Give each DINO decoder the encoding width of the checkpoint `state`, in place."""
    for name, decoder in detector.named_modules():
        if not isinstance(decoder, DinoTransformerDecoder):
            continue
        layers = decoder.ref_point_head.layers
        weight = state.get(f'{name}.ref_point_head.layers.0.weight')
        if weight is not None and 2 * weight.shape[-1] == layers[0].in_features:
            layers[0] = nn.Linear(weight.shape[-1], layers[0].out_features)
        layers[0].register_forward_pre_hook(_subsample_frequencies)


def _subsample_frequencies(layer: nn.Linear, inputs: tuple[Tensor]) -> Tensor:
    """Keep every second (sine, cosine) pair, which is exactly the encoding of half the width."""
    (encoding,) = inputs
    if encoding.shape[-1] != 2 * layer.in_features:
        return encoding
    return encoding.unflatten(-1, (-1, 2, 2))[..., 0, :].flatten(-2)
