"""AaD and POUF as replacements for ReCLIP's cross-entropy. Neither uses pseudo-labels."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from mmreclip.methods.aad import MemoryBank, compute_aad_loss, compute_dispersion_weight
from mmreclip.methods.pouf import compute_pouf_loss
from mmreclip.utils.settings import NonNegative, PositiveCount, validate_settings


class BatchOutputs(NamedTuple):
    """The model's outputs for B target images.

    Attributes:
        indices: (B,) the images' indices in the target.
        features: (B, d) unit image features.
        similarities: (B, K) cosines with the class vectors, averaged over the branches.
        scale: the logit scale.
    """

    indices: Tensor
    features: Tensor
    similarities: Tensor
    scale: float

    def compute_probabilities(self) -> Tensor:
        return (self.scale * self.similarities).softmax(1)


class BatchLoss(ABC):
    """A loss over the outputs of all processes.

    Attributes:
        progress: the completed fraction of the run's steps, which the method's hook sets.
    """

    progress = 0.0

    def initialize(self, target: BatchOutputs) -> None:  # noqa: B027
        """Receive the initial model's outputs for the whole target."""

    @abstractmethod
    def compute_loss(self, batch: BatchOutputs) -> Tensor:
        """Return the scalar loss of one training batch."""

    def state_dict(self) -> dict[str, Tensor]:
        return {}

    def load_state_dict(self, state: dict[str, Tensor], device: torch.device) -> None:  # noqa: B027
        """Restore the result of `state_dict` on `device`."""


class AaDLoss(BatchLoss):
    """See `mmreclip.methods.aad`. The defaults are those of the authors' code.

    Args:
        neighbor_count: the paper's K.
        decay: the paper's beta, the exponent with which the dispersion's weight falls.
    """

    @validate_settings('reclip.loss_options')
    def __init__(self, neighbor_count: PositiveCount = 5, decay: NonNegative = 5) -> None:
        self.neighbor_count, self.decay = neighbor_count, decay
        self.bank = MemoryBank(torch.zeros(0, 0), torch.zeros(0, 0))

    def initialize(self, target: BatchOutputs) -> None:
        self.bank = MemoryBank(target.features.clone(), target.compute_probabilities())

    def compute_loss(self, batch: BatchOutputs) -> Tensor:
        probabilities = batch.compute_probabilities()
        self.bank.update(batch.indices, batch.features, probabilities)
        neighbors = self.bank.get_neighbor_probabilities(batch.indices, self.neighbor_count)
        weight = compute_dispersion_weight(self.progress, self.decay)
        return compute_aad_loss(probabilities, neighbors, weight)

    def state_dict(self) -> dict[str, Tensor]:
        return vars(self.bank)

    def load_state_dict(self, state: dict[str, Tensor], device: torch.device) -> None:
        self.bank = MemoryBank(**{name: value.to(device) for name, value in state.items()})


class POUFLoss(BatchLoss):
    """See `mmreclip.methods.pouf`. The default is that of the authors' code.

    Args:
        information_weight: the weight of the mutual information.
    """

    @validate_settings('reclip.loss_options')
    def __init__(self, information_weight: NonNegative = 0.3) -> None:
        self.information_weight = information_weight

    def compute_loss(self, batch: BatchOutputs) -> Tensor:
        return compute_pouf_loss(batch.similarities, batch.scale, self.information_weight)


BATCH_LOSSES: dict[str, type[BatchLoss]] = dict(aad=AaDLoss, pouf=POUFLoss)
