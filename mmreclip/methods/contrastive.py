"""DaPL's Eq. 4: CLIP's contrastive loss, over the captions of a batch."""

import torch.nn.functional as F
from torch import Tensor


def compute_contrastive_loss(
    images: Tensor, texts: Tensor, captions: Tensor, scale: Tensor | float
) -> Tensor:
    """Return the mean of the image-to-text and text-to-image losses.

    Args:
        images, texts: (B, d) unit features of each image and of its caption.
        captions: (B,) caption ids. Samples with equal ids are positive pairs.
        scale: the logit scale.
    """
    logits = scale * images @ texts.T
    is_positive = (captions[:, None] == captions).to(logits.dtype)
    targets = is_positive / is_positive.sum(1, keepdim=True)
    return (F.cross_entropy(logits, targets) + F.cross_entropy(logits.T, targets)) / 2
