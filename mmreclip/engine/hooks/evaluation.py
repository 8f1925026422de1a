"""Scoring on the validation data, and saving predictions on the unlabeled target."""

from typing import TYPE_CHECKING

from mmengine.dist import is_main_process
from mmengine.registry import HOOKS

from mmreclip.engine.hooks.base import AdaptationHook
from mmreclip.engine.model import TARGET
from mmreclip.storage.run_files import PREDICTIONS

if TYPE_CHECKING:
    from mmreclip.engine.runner import AdaptationRunner


@HOOKS.register_module()
class EvaluationHook(AdaptationHook):
    """Scores the initial model and each stage, and every `train_cfg.val_interval` steps.

    The scores go to `results.json` and the visualizer's backends. They select nothing.
    """

    def on_evaluation(self, runner: 'AdaptationRunner', name: str) -> None:
        if evaluator := runner.evaluator:
            metrics = evaluator.evaluate()
            runner.run_log.record_scores(name, metrics)
            self._add_scalars(runner, metrics)
            if is_main_process():
                evaluator.write_stage_files(
                    runner.directory.path / PREDICTIONS / f'{name}{evaluator.suffix}'
                )

    def after_step(self, runner: 'AdaptationRunner') -> None:
        loop, evaluator = runner.train_loop, runner.evaluator
        is_due = loop.val_interval and loop.total_steps % loop.val_interval == 0
        is_stage_end = loop.step == loop.stage.steps and loop.stage.is_evaluated
        if evaluator and is_due and not is_stage_end:
            with runner.method.use_final_weights():
                metrics = evaluator.evaluate()
            runner.results.validation.append([loop.total_steps, metrics[evaluator.name]])
            runner.logger.info(
                f'Step {loop.total_steps}: {evaluator.name} {metrics[evaluator.name]:.1f}'
            )
            self._add_scalars(runner, metrics)

    @staticmethod
    def _add_scalars(runner: 'AdaptationRunner', metrics: dict[str, float]) -> None:
        scalars = {f'val/{key}': value for key, value in metrics.items()}
        runner.visualizer.add_scalars(scalars, step=runner.iter)


@HOOKS.register_module()
class TargetPredictionHook(AdaptationHook):
    """Saves the initial and the final model's predictions on the target, for the report."""

    def on_evaluation(self, runner: 'AdaptationRunner', name: str) -> None:
        names = (runner.results.initial_stage, runner.final_stage_name)
        if TARGET in runner.method.data.sizes and name in names:
            runner.save_target_predictions(name)


@HOOKS.register_module()
class ResultsHook(AdaptationHook):
    """Writes `results.json` after each evaluation and at the end of the run."""

    priority = 'BELOW_NORMAL'

    def on_evaluation(self, runner: 'AdaptationRunner', name: str) -> None:
        runner.results.finished = name if name == runner.final_stage_name else None
        self._write_results(runner)

    def after_train(self, runner: 'AdaptationRunner') -> None:
        self._write_results(runner)
        if regression := runner.results.describe_regression():
            runner.logger.warning(regression)

    @staticmethod
    def _write_results(runner: 'AdaptationRunner') -> None:
        if is_main_process():
            runner.results.write(runner.directory.path)
