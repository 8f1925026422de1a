"""DaPL's three stages (Lai et al., WACV 2024, section 3.4), for detection and classification."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import torch
from mmengine.dist import all_reduce
from mmengine.registry import HOOKS
from pydantic import Field

from mmreclip.engine.domain_pair import PseudoLabels
from mmreclip.engine.guard import Guard
from mmreclip.engine.hooks.method import MethodHook
from mmreclip.engine.model import SOURCE, TARGET
from mmreclip.engine.sampler import Stage
from mmreclip.errors import DivergedError, InputError
from mmreclip.methods.mean_teacher import MeanTeacher
from mmreclip.methods.self_paced import select_most_confident
from mmreclip.utils.settings import Count, Fraction, NonNegative, validate_settings

if TYPE_CHECKING:
    from mmreclip.engine.runner import AdaptationRunner

NUM_ONLINE_LOG_POINTS = 10  # per stage

RoundFractions = Annotated[list[Annotated[Fraction, Field(gt=0)]], Field(min_length=1)]


@HOOKS.register_module()
class DaPLTeacherHook(MethodHook):
    """Train on the source, label the target, then train on both with domain-aware prompts.

    The teacher is a moving average of the student. It labels the target, is what evaluations and
    checkpoints hold, and reinitializes the student after each stage. Without a source, stage 1 is
    skipped. Without a target, stage 3 trains on the source alone: the source-only baseline.

    Args:
        source_steps, joint_steps: the steps of stages 1 and 3. 'auto' follows the data's size.
        passes: for 'auto', the passes over the 'source' and the 'target'.
        teacher: 'offline' labels the whole target before each round; 'ema' relabels every batch.
        average_over: the average's time constant as a fraction of the stage. 0 is no averaging.
        guard: undo a stage that failed. Its result is then saved and scored as `last`.
        report_as: the last stage's name in the results, such as 'oracle'.
        selected_fractions: for each of stage 3's equally long rounds, the most confident fraction
            of each class's pseudo-labels that is trained on. 'auto' is the pseudo-labeler's.
    """

    @validate_settings('dapl')
    def __init__(
        self,
        source_steps: Count | Literal['auto'] = 'auto',
        joint_steps: Count | Literal['auto'] = 'auto',
        passes: dict[Literal['source', 'target'], NonNegative] | None = None,
        teacher: Literal['offline', 'ema'] = 'offline',
        average_over: Fraction = 0.25,
        guard: bool = False,
        report_as: str | None = None,
        selected_fractions: RoundFractions | Literal['auto'] = 'auto',
    ) -> None:
        if teacher == 'ema' and selected_fractions != 'auto':
            raise InputError("dapl.selected_fractions needs dapl.teacher='offline'.")
        self.selected_fractions: Sequence[float] = (
            () if isinstance(selected_fractions, str) else selected_fractions
        )
        self.step_counts = {SOURCE: source_steps, TARGET: joint_steps}
        self.passes: dict[Any, float] = passes or {}
        self.is_online, self.is_guarded = teacher == 'ema', guard
        self.average_over, self.report_as = average_over, report_as

    def bind(self, runner: 'AdaptationRunner') -> None:
        self.model, self.step_size = runner.unwrapped_model, runner.step_size
        self.data = runner.domain_pair
        self.pseudo_labeler, self.calibrators, checks = runner.build_labeling_components()
        self.data.is_online = self.is_online
        if self.is_online:
            self.pseudo_labeler.check_online()
            self.selected_fractions = [1.0]
        self.selected_fractions = self.selected_fractions or self.pseudo_labeler.selected_fractions
        self.guard = Guard(self.model, self.data, checks) if self.is_guarded else None
        self.teacher = MeanTeacher(self.model)
        # The labels that the 'ema' teacher has selected since they were last logged.
        self.online_counts = torch.zeros(len(self.model.classes), dtype=torch.long)
        if self.plan_stages() and not self.teacher.weights:
            raise InputError('Nothing would train. Enable model.ptt or model.vfr.')

    def plan_stages(self) -> list[Stage]:
        domains = tuple(name for name in (SOURCE, TARGET) if name in self.data.sizes)
        has_target = TARGET in domains
        stages = [
            Stage(
                'source_only' if has_target else 'stage_1',
                self._count_steps(SOURCE, self.step_size) if SOURCE in domains else 0,
                (SOURCE,),
                is_evaluated=has_target,
            ),
            Stage(
                'adapted',
                self._count_steps(TARGET, self.step_size / len(domains)) if domains else 0,
                domains,
            ),
        ]
        stages = [stage for stage in stages if stage.steps]
        if stages and (self.report_as or not has_target):
            stages[-1] = stages[-1]._replace(
                name=self.report_as or 'source_only', is_evaluated=True
            )
        return stages

    def _count_steps(self, domain: str, images_per_step: float) -> int:
        if isinstance(step_count := self.step_counts[domain], int):
            return step_count
        passes, min_steps, max_steps = self.data.auto_schedule
        image_count = self.data.sizes.get(domain) or self.data.sizes[SOURCE]
        step_count = round((passes | self.passes)[domain] * image_count / images_per_step)
        return min(max(step_count, min_steps), max_steps)

    def list_rejected_stages(self) -> list[str]:
        names = [f'{stage.name}_last' for stage in self.plan_stages()] if self.guard else []
        return [*names[:-1], 'last'] if names else []

    def use_final_weights(self) -> AbstractContextManager:
        return self.teacher.swap_weights()

    def before_train(self, runner: 'AdaptationRunner') -> None:
        if runner.train_loop.stages:
            self.data.prepare(self.model)
        if runner.iter == 0:
            self.teacher = MeanTeacher(self.model)  # `load_from` may have changed the student
            if self.guard:
                self.guard.last_valid_stage = runner.results.initial_stage

    def before_stage(self, runner: 'AdaptationRunner') -> None:
        stage = runner.stage
        if self.guard:
            self.guard.take_snapshot()
        self.model.enable_postprocessing()
        if TARGET in stage.domains:
            self._label_target(runner)
        if self.guard:
            self.guard.record_initial_loss(runner.train_loop)
        runner.logger.info(f'{stage.name}: {stage.steps} steps on {" and ".join(stage.domains)}')

    def _label_target(self, runner: 'AdaptationRunner') -> None:
        runner.logger.info('Stage 2: labeling the target with domain-agnostic prompts')
        self.model.domain = None
        with self.teacher.swap_weights():
            for calibrator in self.calibrators:
                calibrator.calibrate(self.model, self.data, runner.run_log)
            labels = self.pseudo_labeler.label_target(self.model, self.data)
            counts = self._set_pseudo_labels(labels)
            if self.guard:
                self.guard.check_pseudo_labels()
        runner.results.protocol |= self.pseudo_labeler.describe_choices()
        runner.results.protocol |= self.data.describe_choices()
        self._record_counts(runner, 'offline', counts)
        self._set_pseudo_labels(labels, self.selected_fractions[0])
        self.model.domain = TARGET

    def _set_pseudo_labels(self, labels: PseudoLabels, fraction: float = 1) -> torch.Tensor:
        """Train on `fraction` of each class's selected `labels`, and return the (K,) counts."""
        if fraction < 1:
            rows, is_selected = labels.is_selected, labels.is_selected.clone()
            is_selected[rows] = select_most_confident(
                labels.labels[rows], labels.scores[rows], fraction
            )
            labels = replace(labels, is_selected=is_selected)
        pinned = self.data.pinned
        self.data.pseudo_labels = pinned.replace_rows(labels) if pinned else labels
        return self.data.pseudo_labels.count_selected(len(self.model.classes))

    def _begin_round_if_due(self, runner: 'AdaptationRunner') -> None:
        """Relabel the target with its own prompts, if the next step is the first of a round."""
        stage, step, fractions = runner.stage, runner.train_loop.step, self.selected_fractions
        previous, current = (len(fractions) * each // stage.steps for each in (step - 1, step))
        if TARGET in stage.domains and previous < current < len(fractions):
            with self.teacher.swap_weights():
                labels = self.pseudo_labeler.label_target(self.model, self.data)
            counts = self._set_pseudo_labels(labels, fractions[current])
            self._record_counts(runner, f'step {step}', counts)

    def _record_counts(self, runner: 'AdaptationRunner', key: str, counts: torch.Tensor) -> None:
        runner.run_log.record_pseudo_labels(key, counts, self.pseudo_labeler.explain_empty_result())

    def before_train_iter(
        self, runner: 'AdaptationRunner', batch_idx: int, data_batch: Any = None
    ) -> None:
        if self.is_online and TARGET in runner.stage.domains:
            with self.teacher.swap_weights():
                labels = self.pseudo_labeler.label_batch(self.model, data_batch)
            self.online_counts += labels.cpu().bincount(minlength=len(self.online_counts))

    def after_optimizer_step(self, runner: 'AdaptationRunner') -> None:
        stage, step = runner.stage, runner.train_loop.step
        self.teacher.update(1 - 1 / max(1.0, self.average_over * stage.steps))
        self._begin_round_if_due(runner)
        previous, current = (
            NUM_ONLINE_LOG_POINTS * each // stage.steps for each in (step - 1, step)
        )
        if self.is_online and TARGET in stage.domains and current > previous:
            all_reduce(self.online_counts)
            self._record_counts(runner, f'step {step}', self.online_counts)
            self.online_counts.zero_()

    def on_divergence(self, runner: 'AdaptationRunner', error: DivergedError) -> None:
        if not self.guard:
            raise error
        self.guard.record_divergence(runner)

    def after_stage(self, runner: 'AdaptationRunner') -> None:
        self.teacher.copy_to_student()
        if self.guard and self.guard.validate_stage(runner.train_loop, runner.run_log):
            self.guard.reject_stage(runner, self.list_rejected_stages()[runner.epoch])
            self.teacher = MeanTeacher(self.model)

    def state_dict(self) -> dict[str, Any]:
        return dict(
            super().state_dict(),
            guard=self.guard and self.guard.state_dict(),
            student={name: value.detach() for name, value in self.teacher.student.items()},
            taught=self.online_counts,
            selected_fractions=list(self.selected_fractions),
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.teacher = MeanTeacher(self.model)
        self.model.load_state_dict(state['student'], strict=False)
        self.online_counts = state['taught']
        # A run from before this setting existed continues as one round on all pseudo-labels.
        self.selected_fractions = state.get('selected_fractions', [1.0])
        if self.guard:
            self.guard.load_state_dict(state['guard'])
