"""Class probabilities as pseudo-labels whose size does not grow with the number of classes."""

import torch
from torch import Tensor

from mmreclip.engine.domain_pair import PseudoLabels

TOP_COUNT = 8


def build_pseudo_labels(probabilities: Tensor) -> PseudoLabels:
    """Select the most probable class of every image, given (N, K) probabilities."""
    scores, labels = probabilities.cpu().max(1)
    top_scores, top_labels = probabilities.cpu().topk(min(TOP_COUNT, probabilities.shape[1]))
    is_selected = torch.ones_like(labels, dtype=torch.bool)
    return PseudoLabels(
        torch.arange(len(labels)), labels, scores, is_selected, None, top_labels, top_scores
    )


def expand_probabilities(top_labels: Tensor, top_scores: Tensor, class_count: int) -> Tensor:
    """Return (N, K) probabilities from (N, k) top ones. The other classes share the remainder."""
    remainder = (1 - top_scores.sum(1, keepdim=True)).clamp(min=0)
    remainder /= max(1, class_count - top_scores.shape[1])
    return remainder.expand(-1, class_count).scatter(1, top_labels, top_scores)
