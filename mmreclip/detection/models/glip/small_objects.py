"""Loss weights and anchor matching that favor small objects.

Upstream GLIP trains an object that lies between anchors as background, and weights the others by
their number of anchors.
"""

import torch
from mmdet.utils import reduce_mean
from torch import Tensor

MIN_SIDE = 1.5  # of a box that is matched to anchors, in strides of the finest level


def expand_small_boxes(boxes: Tensor, min_side: float) -> Tensor:
    """Extend the sides of (..., 4) boxes to at least `min_side` pixels, about their centers."""
    margins = (min_side - (boxes[..., 2:] - boxes[..., :2])).clamp(min=0) / 2
    return boxes + torch.cat([-margins, margins], -1)


def compute_anchor_weights(match: Tensor) -> Tensor:
    """Weigh each of an object's n anchors by n^-1/2, to a mean of 1 over all processes' positives.

    `match` is (B, N), and has each anchor's object by number, or 0 for the background.
    """
    anchors = torch.zeros_like(match).scatter_add(1, match, torch.ones_like(match))
    weights = anchors.gather(1, match).rsqrt() * (match > 0)
    positives, total = reduce_mean(torch.stack([(match > 0).sum(), weights.sum()]))
    return weights * positives / total.clamp(min=1e-6)
