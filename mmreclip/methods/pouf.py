"""POUF: "Prompt-oriented unsupervised fine-tuning" (Tanwisuth et al., 2023).

    L = L_transport + weight * (mean_i H(p_i) - H(mean_i p_i))

`L_transport` is the expected cosine distance when each image moves to the class prototypes, plus
that when each prototype moves to the batch's images. The class prior is uniform, as in the
authors' code.
"""

import math

from torch import Tensor


def compute_pouf_loss(similarities: Tensor, scale: float, information_weight: float) -> Tensor:
    """Return the conditional transport cost, less the weighted mutual information.

    Args:
        similarities: (B, K) cosines between the images and the class prototypes.
        scale: the logit scale.
        information_weight: the weight of the mutual information, which is in nats.
    """
    logits, costs = scale * similarities, 1 - similarities
    transport = sum((costs * logits.softmax(dim)).sum(dim).mean() for dim in (0, 1))
    log_probabilities = logits.log_softmax(1)
    log_marginal = log_probabilities.logsumexp(0) - math.log(len(logits))
    information = _compute_entropy(log_marginal) - _compute_entropy(log_probabilities).mean()
    return transport - information_weight * information


def _compute_entropy(log_probabilities: Tensor) -> Tensor:
    return -(log_probabilities.exp() * log_probabilities).sum(-1)
