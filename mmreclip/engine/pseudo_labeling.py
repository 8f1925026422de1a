"""The interfaces of DaPL's stage 2: calibrating on the target, labeling it, and checking that."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from mmreclip.engine.domain_pair import DomainPairDataset, PseudoLabels
from mmreclip.engine.model import AdaptedModel
from mmreclip.engine.run_log import RunLog
from mmreclip.errors import InputError


class PseudoLabeler[Model: AdaptedModel, Data: DomainPairDataset](ABC):
    """Labels the target with the teacher. Register a subclass in `TASK_UTILS`.

    Its methods are called in every process, with the teacher's weights and without gradients.

    Attributes:
        selected_fractions: the value of `dapl.selected_fractions='auto'` with this labeler.
    """

    selected_fractions: Sequence[float] = (1.0,)

    @abstractmethod
    def label_target(self, model: Model, data: Data) -> PseudoLabels:
        """Return the pseudo-labels of the whole target, the same in every process."""

    def label_batch(self, model: Model, batch: Any) -> Tensor:
        """Relabel the target samples of `batch` in place, and return the (N,) selected labels."""
        raise NotImplementedError

    def check_online(self) -> None:
        """Refuse `dapl.teacher='ema'` unless `label_batch` is implemented."""
        if type(self).label_batch is PseudoLabeler.label_batch:
            raise InputError(
                f"{type(self).__name__} needs the whole target, and the 'ema' teacher "
                "labels one batch at a time. Set dapl.teacher='offline'."
            )

    def describe_choices(self) -> dict[str, Any]:
        """Return what `label_target` chose by itself, for `protocol` in `results.json`."""
        return {}

    def explain_empty_result(self) -> str:
        """Return the likely cause of an empty selection, and the setting to change."""
        return 'the pseudo-labeler selected none. Check dapl.labeller.'


class TargetCalibrator[Model: AdaptedModel, Data: DomainPairDataset](ABC):
    """Sets what follows from the target's images alone, before they are labeled."""

    @abstractmethod
    def calibrate(self, model: Model, data: Data, run_log: RunLog) -> None:
        """Update `model`, and record what was chosen in `run_log`."""


class StageCheck[Model: AdaptedModel, Data: DomainPairDataset](ABC):
    """A test of the pseudo-labels that the guard applies before training on them."""

    @abstractmethod
    def find_failure(self, model: Model, data: Data) -> str | None:
        """Return why `data.pseudo_labels` are likely to do harm, or None."""


class LabelingComponents(NamedTuple):
    """What a task contributes to stage 2."""

    pseudo_labeler: PseudoLabeler
    calibrators: tuple[TargetCalibrator, ...] = ()
    checks: tuple[StageCheck, ...] = ()
