"""Matching clusters to class names, one to one and with the uncertainty of the match."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

MIN_CLUSTER_SIZE = 10  # the mean logits of a smaller cluster are too noisy to rename it
TEMPERATURE = 0.1  # the error of a text's mean logit on a cluster, which more images do not reduce
PINNED_WEIGHT = 2.0  # the logit that a cluster's pinned labels add if they are many and unanimous
TIE_MARGIN, SHARPNESS = 1.25, 2.0  # names within this many nats of the best one are equally likely
CONFUSION_WEIGHT = 0.9  # below 1, so that an exact tie between two names keeps their order
NUM_SINKHORN_STEPS = 50


@dataclass
class ClusterNaming:
    """A distribution over the permutations of C of the K classes, by its marginals.

    Attributes:
        indices: (C,) the classes that may be renamed.
        probabilities: (C, C) that the row's cluster has the column's name.
    """

    indices: Tensor
    probabilities: Tensor

    @classmethod
    def estimate(cls, z: Tensor, logits: Tensor, pinned: tuple[Tensor, Tensor] | None) -> Self:
        """Match the clusters of the (N, K) assignments `z` by their mean (N, K) `logits`.

        Args:
            pinned: the (M,) indices and (M,) labels of images whose class is known.
        """
        sizes = z.sum(0)
        indices = (sizes >= MIN_CLUSTER_SIZE).nonzero()[:, 0]
        if len(indices) < 2:
            return cls(indices, torch.eye(len(indices)).to(z))
        members = z[:, indices]
        scores = members.T @ logits[:, indices] / sizes[indices, None]
        if pinned is not None:
            votes = members[pinned[0]].T @ (pinned[1][:, None] == indices).to(z)
            scores += PINNED_WEIGHT * votes / (votes.sum(1, keepdim=True) + 1)
        scores /= TEMPERATURE
        for _ in range(NUM_SINKHORN_STEPS):
            scores = scores.log_softmax(0).log_softmax(1)
        odds = (scores - scores.amax(1, keepdim=True) + TIE_MARGIN).clamp(-20, 0)
        return cls(indices, (SHARPNESS * odds).softmax(1))

    def rename(self, z: Tensor) -> Tensor:
        """Convert (N, K) assignments to clusters into assignments to names, in place."""
        return self._multiply(z, self.probabilities)

    def add_confusion(self, probabilities: Tensor) -> Tensor:
        """Spread (N, K) `probabilities` over the names that compete for a cluster, in place."""
        identity = torch.eye(len(self.indices)).to(probabilities)
        confusion = self.probabilities.T @ self.probabilities
        confusion /= confusion.sum(1, keepdim=True)
        return self._multiply(probabilities, identity.lerp(confusion, CONFUSION_WEIGHT))

    def _multiply(self, values: Tensor, matrix: Tensor) -> Tensor:
        return values.index_copy_(1, self.indices, values[:, self.indices] @ matrix)
