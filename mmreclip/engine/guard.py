"""Detecting a failed stage without target labels, and restoring the model that preceded it."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from mmengine.dist import all_reduce

from mmreclip.engine.domain_pair import DomainPairDataset
from mmreclip.engine.loop import StageLoop
from mmreclip.engine.model import TARGET, AdaptedModel
from mmreclip.engine.pseudo_labeling import StageCheck
from mmreclip.engine.run_log import RunLog
from mmreclip.methods.adapters import ResidualLinear
from mmreclip.storage.results import ZERO_SHOT

if TYPE_CHECKING:
    from mmreclip.engine.runner import AdaptationRunner

MIN_IMAGES = MIN_LABELS = 20
NUM_PROBE_BATCHES = 8  # batches whose loss is compared before and after a stage
MAX_LOSS_RATIO = 1.1  # a stage that starts at its optimum may end a little above it
MAX_RELATIVE_NORM = 3  # of an adapter to the identity; healthy runs stay below 1


class TargetSizeCheck(StageCheck):
    """Fails on fewer than `MIN_IMAGES` target images or `MIN_LABELS` selected pseudo-labels.

    It does not apply if users' labels make up at least half of the target's samples.
    """

    def find_failure(self, model: AdaptedModel, data: DomainPairDataset) -> str | None:
        assert data.pseudo_labels is not None
        image_count, label_count = data.sizes[TARGET], int(data.pseudo_labels.is_selected.sum())
        if data.pinned:
            pinned_fraction = len(data.pinned.image_indices) / image_count
            if max(pinned_fraction, data.get_pinned_fraction()) >= 0.5:
                return None
        if image_count < MIN_IMAGES:
            return f'the target has only {image_count} images. Give at least {MIN_IMAGES}.'
        if label_count < MIN_LABELS:
            return (
                f'the target got only {label_count} pseudo-labels. Check that its images show '
                'these classes.'
            )
        return None


class Guard:
    """Holds a snapshot of the model at the start of a stage, and the stage's failures.

    It detects collapse, divergence, and targets with too few images or pseudo-labels. It cannot
    detect pseudo-labels that are consistently wrong.
    """

    def __init__(
        self, model: AdaptedModel, data: DomainPairDataset, checks: Sequence[StageCheck] = ()
    ) -> None:
        self.model, self.data, self.checks = model, data, [TargetSizeCheck(), *checks]
        self.last_valid_stage = ZERO_SHOT
        self.snapshot: dict[str, Any] = {}
        self.failures: list[str] = []
        self.initial_loss: float | None = None

    def take_snapshot(self) -> None:
        """Copy the trained tensors, before a stage changes them."""
        self.snapshot, self.failures = copy.deepcopy(self.model.get_adaptation()), []

    def check_pseudo_labels(self) -> None:
        """Record the failure of the first check that has one."""
        for check in self.checks:
            if failure := check.find_failure(self.model, self.data):
                return self.add_failure(failure)

    def record_initial_loss(self, loop: StageLoop) -> None:
        """Make `validate_stage` fail if the loss on the stage's first batches has risen."""
        self.initial_loss = self._compute_probe_loss(loop)

    def add_failure(self, failure: str) -> None:
        if failure not in self.failures:
            self.failures.append(failure)

    def record_divergence(self, runner: 'AdaptationRunner') -> None:
        """Record that the weights are not finite, and clear the optimizer's state."""
        runner.optim_wrapper.optimizer.state.clear()
        self.add_failure('its weights stopped being finite. Lower optim_wrapper.optimizer.lr.')

    def validate_stage(self, loop: StageLoop, run_log: RunLog) -> list[str]:
        """Record and return the failures of the stage that has just ended."""
        name = loop.stage.name
        if self.initial_loss is not None:
            final_loss = self._compute_probe_loss(loop)
            if not final_loss <= MAX_LOSS_RATIO * self.initial_loss + 1e-3:
                self.add_failure(
                    f'the loss on batches that it trained on rose from {self.initial_loss:.3g} to '
                    f'{final_loss:.3g}. Lower optim_wrapper.optimizer.lr.'
                )
        if not self.failures:
            self.last_valid_stage = name
            if (norm := self._compute_max_relative_norm()) > MAX_RELATIVE_NORM:
                run_log.add_warning(
                    f'After the stage {name!r} the adapters outweigh the base model {norm:.0f} to '
                    '1. The stage fits its data, so it is kept, but it may fail on other images. '
                    'Lower optim_wrapper.optimizer.lr.'
                )
        run_log.results.guard[name] = dict(delivered=self.last_valid_stage, faults=self.failures)
        return self.failures

    def reject_stage(self, runner: 'AdaptationRunner', rejected_name: str) -> None:
        """Score and save the model as `rejected_name`, restore the snapshot, and warn."""
        runner.call_hook('on_evaluation', name=rejected_name)
        runner.call_hook('on_rejection', name=rejected_name)
        self.restore_snapshot()
        runner.run_log.add_warning(
            f'The guard undid the stage {runner.stage.name!r}, because '
            f'{" Also, ".join(self.failures)} It now holds the {self.last_valid_stage!r} '
            f'model, and {rejected_name}.safetensors holds what was trained.'
        )

    def restore_snapshot(self) -> None:
        self.model.load_adaptation(self.snapshot, "The guard's snapshot")

    def state_dict(self) -> dict[str, Any]:
        return dict(
            safer=self.last_valid_stage,
            model=self.snapshot,
            faults=self.failures,
            loss=self.initial_loss,
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore `state`. That of a run without stages has no snapshot."""
        self.last_valid_stage, self.snapshot = state['safer'], state.get('model', {})
        self.failures, self.initial_loss = state.get('faults', []), state.get('loss', 0.0)

    def _compute_max_relative_norm(self) -> float:
        layers = (each for each in self.model.modules() if isinstance(each, ResidualLinear))
        return max((layer.compute_relative_norm() for layer in layers), default=0.0)

    @torch.no_grad()
    def _compute_probe_loss(self, loop: StageLoop) -> float:
        model, mean_loss = self.model, torch.zeros(())
        is_online, self.data.is_online = self.data.is_online, False  # the same labels both times
        batch_count = min(NUM_PROBE_BATCHES, loop.stage.steps) * loop.batches_per_step
        for index in range(batch_count):
            batch = model.data_preprocessor(loop.batches[loop.epoch, index], True)
            loop.seed_batch(index)
            mean_loss += model.parse_losses(model(**batch, mode='loss'))[0].cpu() / batch_count
        self.data.is_online = is_online
        all_reduce(mean_loss, 'mean')
        return float(mean_loss)
