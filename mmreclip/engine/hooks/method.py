"""The interface of the hook that carries out an adaptation method."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from mmreclip.engine.domain_pair import DomainPairDataset
from mmreclip.engine.hooks.base import AdaptationHook
from mmreclip.engine.sampler import Stage
from mmreclip.errors import DivergedError

if TYPE_CHECKING:
    from mmreclip.engine.runner import AdaptationRunner


class MethodHook(AdaptationHook, ABC):
    """Plans the stages, and acts between them. Its constructor takes config values only."""

    priority = 'ABOVE_NORMAL'
    data: DomainPairDataset

    @abstractmethod
    def bind(self, runner: 'AdaptationRunner') -> None:
        """Take the model and the training data from `runner`, and set `self.data`."""

    @abstractmethod
    def plan_stages(self) -> list[Stage]:
        """Return the stages of the run, in order."""

    def list_rejected_stages(self) -> list[str]:
        """Return, for each stage, the name under which it is saved if rejected; or no names."""
        return []

    def on_divergence(self, runner: 'AdaptationRunner', error: DivergedError) -> None:
        """Called when the weights are no longer finite. Unless it raises, the stage ends there."""
        raise error

    def use_final_weights(self) -> AbstractContextManager:
        """Make the model hold the weights that are scored and saved, if not the student's."""
        return nullcontext()

    def state_dict(self) -> dict[str, Any]:
        """Return what a resumed run needs in addition to the final weights."""
        return self.data.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the state. The model already holds the final weights."""
        self.data.load_state_dict(state)
