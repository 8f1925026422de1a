"""The learning rate within a stage."""

import warnings
from typing import TYPE_CHECKING, Any

from mmengine.registry import HOOKS, PARAM_SCHEDULERS

from mmreclip.engine.hooks.base import AdaptationHook

if TYPE_CHECKING:
    from mmreclip.engine.runner import AdaptationRunner


@HOOKS.register_module()
class StageSchedulerHook(AdaptationHook):
    """Applies the config's `param_scheduler`, or else a linear warmup, anew in each stage.

    The schedulers count optimizer steps from the start of the stage, and `end` defaults to its
    length. Unnamed stages, such as ReCLIP's epochs, share one schedule with the stage that follows.
    No state is stored: a resumed run replays the schedule up to its step.
    """

    priority = 'LOW'

    def before_run(self, runner: 'AdaptationRunner') -> None:
        self.configs = runner.cfg.get('param_scheduler') or []
        self.initial_settings = [
            {key: value for key, value in group.items() if key not in ('params', 'lr')}
            for group in (runner.optim_wrapper.param_groups if runner.is_training else ())
        ]

    def before_train_epoch(self, runner: 'AdaptationRunner') -> None:
        groups = runner.optim_wrapper.param_groups
        for group, settings in zip(groups, self.initial_settings, strict=True):
            group.update(settings, lr=group.setdefault('initial_lr', group['lr']))
        completed_steps, total_steps = self._locate_in_schedule(runner)
        defaults = dict(optimizer=runner.optim_wrapper, by_epoch=False, end=total_steps)
        self.schedulers: list[Any] = [
            PARAM_SCHEDULERS.build(config, default_args=defaults) for config in self.configs
        ]
        with warnings.catch_warnings(action='ignore'):  # of a scheduler step before any training
            for _ in range(completed_steps if self.schedulers else 0):
                self._step_schedulers()
        self._apply_warmup(runner)

    def after_optimizer_step(self, runner: 'AdaptationRunner') -> None:
        self._step_schedulers()
        self._apply_warmup(runner)

    def _step_schedulers(self) -> None:
        for scheduler in self.schedulers:
            scheduler.step()

    def _apply_warmup(self, runner: 'AdaptationRunner') -> None:
        if not self.schedulers:
            warmup_steps = max(1.0, runner.stage.warmup_fraction * runner.stage.steps)
            factor = min(1.0, (runner.train_loop.step + 1) / warmup_steps)
            for group in runner.optim_wrapper.param_groups:
                group['lr'] = group['initial_lr'] * factor

    @staticmethod
    def _locate_in_schedule(runner: 'AdaptationRunner') -> tuple[int, int]:
        """Return the completed and the total steps of the current schedule."""
        loop, start, end = runner.train_loop, 0, 0
        for index, stage in enumerate(loop.stages):
            end += stage.steps
            if stage.name and index >= loop.epoch:
                break
            start = end if stage.name else start
        return loop.total_steps - start, end - start
