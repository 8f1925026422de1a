"""The hook points that `StageLoop` adds to mmengine's."""

from typing import TYPE_CHECKING

from mmengine.hooks import Hook

if TYPE_CHECKING:
    from mmreclip.engine.runner import AdaptationRunner


class AdaptationHook(Hook):
    """Any mmengine hook may define these methods. Every process calls them."""

    def before_stage(self, runner: 'AdaptationRunner') -> None:
        """Called before a stage's first step, so not when a run resumes within the stage."""

    def after_optimizer_step(self, runner: 'AdaptationRunner') -> None:
        """Called once per optimizer step, before `after_train_iter`."""

    def after_step(self, runner: 'AdaptationRunner') -> None:
        """Called once per optimizer step, when the run's state is complete and can be saved."""

    def after_stage(self, runner: 'AdaptationRunner') -> None:
        """Called after a stage's last step, before it is evaluated and saved."""

    def on_evaluation(self, runner: 'AdaptationRunner', name: str) -> None:
        """Called when the model holds the result `name`: the initial model, or a stage's."""

    def on_rejection(self, runner: 'AdaptationRunner', name: str) -> None:
        """Called when the model holds a stage's result that the guard is about to undo."""

    def on_checkpoint(self, runner: 'AdaptationRunner', name: str) -> None:
        """Called when the stage `name`, which may be '', has ended and the loop has advanced."""
