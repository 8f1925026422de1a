"""The interface for scoring a stored model on labeled data, without a runner or a config."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from mmengine import ConfigDict

from mmreclip.engine.model import AdaptedModel
from mmreclip.methods.bootstrap import Statistic


class Scores(NamedTuple):
    """The result of one pass over the data."""

    metrics: dict[str, float]  # as `Evaluator.evaluate` returns them
    statistic: Statistic  # computes the scorer's `metric_names` for resamples of the images


class Scorer[Model: AdaptedModel](ABC):
    """Builds the base model of a checkpoint's `setup`, and scores it with its current weights.

    Args:
        weights: overrides the stored path of the base weights.
        worker_count: the data loader's processes.

    Attributes:
        metric_names: the metrics that get an interval. The first is the main one.
        rule: how the main metric is computed.
    """

    metric_names: tuple[str, ...]
    rule: str

    def __init__(
        self, setup: ConfigDict, weights: str | None, device: torch.device, worker_count: int
    ) -> None:
        self.model = self.build_model(setup, weights).to(device).eval()
        self.model.set_precision(setup.get('precision', 'auto'))
        self.worker_count = worker_count

    @abstractmethod
    def build_model(self, setup: ConfigDict, weights: str | None) -> Model:
        """Return the model before adaptation."""

    @abstractmethod
    def read_data(self, arguments: dict[str, Any], labeled_digests: set[str]) -> dict[str, Any]:
        """Read the task's labeled dataset, and return its summary for `results.json`.

        Args:
            arguments: those of the dataset's constructor.
            labeled_digests: the images to leave out; see `storage.labeled_target`.
        """

    @abstractmethod
    def compute_scores(self) -> Scores:
        """Run the model on every image."""
