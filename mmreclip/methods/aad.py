"""AaD: "Attracting and Dispersing" (Yang et al., NeurIPS 2022), Eq. 5.

    L_i = -sum(p_i . p_j for the neighbors j of i) + weight * sum(p_i . p_m for m != i in the batch)

As in the authors' code, the neighbors' predictions are constants from a memory bank, and the
background set is the rest of the batch.
"""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class MemoryBank:
    """The latest outputs of the model for each target image.

    Attributes:
        features: (N, d) unit image features.
        probabilities: (N, K) class probabilities.
    """

    features: Tensor
    probabilities: Tensor

    @torch.no_grad()
    def update(self, indices: Tensor, features: Tensor, probabilities: Tensor) -> None:
        """Overwrite the rows `indices`, (B,), with (B, d) features and (B, K) probabilities."""
        self.features[indices], self.probabilities[indices] = features, probabilities

    def get_neighbor_probabilities(self, indices: Tensor, neighbor_count: int) -> Tensor:
        """Return (B, k, K) for the k = min(`neighbor_count`, N - 1) nearest other rows."""
        similarities = self.features[indices] @ self.features.T
        similarities.scatter_(1, indices[:, None], -torch.inf)
        neighbor_count = min(neighbor_count, len(self.features) - 1)
        return self.probabilities[similarities.topk(neighbor_count, dim=1).indices]


def compute_dispersion_weight(progress: float, decay: float) -> float:
    """Return (1 + 10 `progress`) ** -`decay`, where `progress` runs from 0 to 1 over training."""
    return (1 + 10 * progress) ** -decay


def compute_aad_loss(
    probabilities: Tensor, neighbor_probabilities: Tensor, dispersion_weight: float
) -> Tensor:
    """Return the mean of Eq. 5 over the batch.

    Args:
        probabilities: (B, K) class probabilities.
        neighbor_probabilities: (B, k, K) those of each image's neighbors.
        dispersion_weight: the paper's lambda.
    """
    attraction = (probabilities * neighbor_probabilities.sum(1)).sum(1)
    dispersion = (probabilities * (probabilities.sum(0) - probabilities)).sum(1)
    return (dispersion_weight * dispersion - attraction).mean()
