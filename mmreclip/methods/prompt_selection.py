"""Ranking caption templates without labels."""

import torch.nn.functional as F
from torch import Tensor
from torch.special import entr


def compute_logit_correlation(logits: Tensor, reference: Tensor) -> Tensor:
    """Return the (T,) correlation of (T, N, K) `logits` with (N, K) ones, without class biases."""

    def remove_biases(values: Tensor) -> Tensor:
        values = values - values.mean(-1, keepdim=True)
        return (values - values.mean(-2, keepdim=True)).flatten(-2)

    return F.cosine_similarity(remove_biases(logits), remove_biases(reference), dim=-1)


def compute_mutual_information(logits: Tensor) -> Tensor:
    """Return the (T,) mutual information of image and class in nats, for (T, N, K) `logits`.

    It is high if each image has one likely class and the images together have many.
    """
    probabilities = logits.softmax(-1)
    return entr(probabilities.mean(-2)).sum(-1) - entr(probabilities).sum(-1).mean(-1)
