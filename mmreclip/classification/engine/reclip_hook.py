"""ReCLIP's self-training with label sharing (supplement, Algorithms 1 and 2)."""

import math
from typing import Any, Literal

import torch
from mmengine.registry import HOOKS
from torch import Tensor

from mmreclip.classification.datasets.domain_pair import ReCLIPDomainPair
from mmreclip.classification.datasets.soft_labels import build_pseudo_labels
from mmreclip.classification.engine.collapse_check import find_collapse
from mmreclip.classification.engine.pseudo_labeler import (
    FeaturePseudoLabeler,
    build_pseudo_labeler,
)
from mmreclip.classification.evaluation.accuracy import predict_top_classes
from mmreclip.classification.models.batch_losses import BATCH_LOSSES
from mmreclip.classification.models.reclip import ReCLIP
from mmreclip.engine.domain_pair import PseudoLabels
from mmreclip.engine.guard import Guard
from mmreclip.engine.hooks.method import MethodHook
from mmreclip.engine.model import TARGET
from mmreclip.engine.runner import AdaptationRunner
from mmreclip.engine.sampler import Stage
from mmreclip.errors import DivergedError, InputError
from mmreclip.utils.settings import Count, PositiveCount, validate_settings

SUPPLEMENT_STEPS, SUPPLEMENT_EPOCHS = 5000, 50
REJECTED_NAME = 'last'


@HOOKS.register_module()
class ReCLIPHook(MethodHook):
    """Before each epoch both branches label the target, and then train where they agree.

    Args:
        epochs: a number; 'code' for the authors' N // 5000 + 2; or 'supplement' for the shorter
            of 5000 steps and 50 epochs.
        labeller: a method of `mmreclip.pseudo_label`, or the config of a `FeaturePseudoLabeler`.
        neighbours: the neighbor count of the graph of the method 'reclip'.
        propagate_up_to: with more classes, label each image independently. The supplement
            disables propagation for Birdsnap, which has exactly 500.
        loss: 'aad' or 'pouf' trains on the whole target with that method's loss, and without
            pseudo-labels. None is ReCLIP's own.
        loss_options: the arguments of `AaDLoss` or `POUFLoss`.
        guard: deliver the initial model if the target is too small, or training diverges or
            collapses. The trained model is then saved and scored as `last`.
    """

    data: ReCLIPDomainPair

    @validate_settings('reclip')
    def __init__(
        self,
        epochs: Count | Literal['code', 'supplement'] = 'code',
        labeller: str | dict = 'reclip',
        neighbours: PositiveCount = 20,
        propagate_up_to: Count | None = 499,
        loss: Literal['aad', 'pouf'] | None = None,
        loss_options: dict[str, Any] | None = None,
        guard: bool = False,
    ) -> None:
        if loss_options and not loss:
            raise InputError("reclip.loss_options needs reclip.loss='aad' or 'pouf'.")
        if loss and labeller != 'reclip':
            raise InputError(
                f'reclip.loss={loss!r} uses no pseudo-labels. Remove reclip.labeller, or the '
                'recipe that sets it.'
            )
        self.batch_loss = BATCH_LOSSES[loss](**(loss_options or {})) if loss else None
        self.is_guarded = guard
        self.epochs, self.labeler_config = epochs, labeller
        self.neighbor_count, self.max_propagation_classes = neighbours, propagate_up_to or math.inf

    def bind(self, runner: AdaptationRunner) -> None:
        assert isinstance(runner.domain_pair, ReCLIPDomainPair)
        self.model: ReCLIP = runner.unwrapped_model
        self.data, self.step_size = runner.domain_pair, runner.step_size
        if self.batch_loss and self.model.project_logits:
            raise InputError(
                "model.project_logits applies to ReCLIP's own loss. Remove reclip.loss."
            )
        self.model.batch_loss = self.batch_loss
        self.guard = Guard(self.model, self.data) if self.is_guarded else None
        config, options = self.labeler_config, {}
        if config == 'reclip' and len(self.model.classes) > self.max_propagation_classes:
            config = 'zero_shot'
        elif config == 'reclip':
            options['neighbours'] = self.neighbor_count
        pseudo_labeler = build_pseudo_labeler(config, 'reclip.labeller', **options)
        if not isinstance(pseudo_labeler, FeaturePseudoLabeler):
            raise InputError('reclip.labeller.type must name a subclass of FeaturePseudoLabeler.')
        self.pseudo_labeler = pseudo_labeler

    def plan_stages(self) -> list[Stage]:
        image_count = self.data.sizes[TARGET]
        epoch_steps = math.ceil(image_count / self.step_size)
        if self.epochs == 'supplement':
            total_steps = min(SUPPLEMENT_EPOCHS * epoch_steps, SUPPLEMENT_STEPS)
        else:
            total_steps = epoch_steps * (
                image_count // 5000 + 2 if self.epochs == 'code' else self.epochs
            )
        return [
            Stage(
                'adapted' if remaining_steps <= epoch_steps else '',
                min(remaining_steps, epoch_steps),
                (TARGET,),
                warmup_fraction=0,
                is_evaluated=remaining_steps <= epoch_steps,
            )
            for remaining_steps in range(total_steps, 0, -epoch_steps)
        ]

    def list_rejected_stages(self) -> list[str]:
        return [REJECTED_NAME for _ in self.plan_stages()] if self.guard else []

    def before_train(self, runner: AdaptationRunner) -> None:
        self.data.prepare(self.model)

    def before_stage(self, runner: AdaptationRunner) -> None:
        is_first = runner.epoch == 0
        if self.guard and is_first:
            self.guard.last_valid_stage = runner.results.initial_stage
            self.guard.take_snapshot()
        if is_first or not self.batch_loss:
            self._label_target(runner, f'epoch {runner.epoch + 1}')
        if is_first:
            self._initialize_batch_loss()
        if self.guard and is_first:
            self.guard.check_pseudo_labels()

    def before_train_iter(
        self, runner: AdaptationRunner, batch_idx: int, data_batch: Any = None
    ) -> None:
        if self.batch_loss:
            loop = runner.train_loop
            self.batch_loss.progress = loop.total_steps * loop.batches_per_step / loop.max_iters

    def on_divergence(self, runner: AdaptationRunner, error: DivergedError) -> None:
        if not self.guard:
            raise error
        self._recover_from_divergence(runner, self.guard)

    def _recover_from_divergence(self, runner: AdaptationRunner, guard: Guard) -> None:
        guard.record_divergence(runner)
        guard.restore_snapshot()  # the remaining epochs label and save finite weights
        self._initialize_batch_loss()

    def after_stage(self, runner: AdaptationRunner) -> None:
        if not runner.stage.name:
            return
        self._label_target(runner, 'final')  # the centroids must belong to the final features
        if self.guard:
            if not self.guard.failures and (failure := self._find_collapse()):
                self.guard.add_failure(failure)
            if self.guard.validate_stage(runner.train_loop, runner.run_log):
                self.guard.reject_stage(runner, REJECTED_NAME)

    def _encode_target(self) -> list[Tensor]:
        """Return each branch's (N, d) features of the target, on the model's device."""
        store, images = self.data.feature_store, self.data.image_sources[TARGET]
        extractors, device = self.model.get_extractors(), self.model.towers.device
        return [store.get_features(images, extractor).to(device) for extractor in extractors]

    @torch.no_grad()
    def _initialize_batch_loss(self) -> None:
        if self.batch_loss:
            indices = torch.arange(self.data.sizes[TARGET])
            outputs = self.model.compute_batch_outputs(indices, self._encode_target())
            self.batch_loss.initialize(outputs)

    @torch.no_grad()
    def _label_target(self, runner: AdaptationRunner, key: str) -> None:
        """With `batch_loss` the labels are the model's predictions, and are only reported."""
        model, features = self.model, self._encode_target()
        # The last step of an epoch can leave finite weights whose outputs overflow.
        if self.guard and not model.build_head()(*features).isfinite().all():
            self._recover_from_divergence(runner, self.guard)
            features = self._encode_target()
        if self.batch_loss:
            labels = build_pseudo_labels(model.build_head()(*features).softmax(1))
        else:
            labels = self._propagate_labels(features)
        self.data.pseudo_labels = labels
        runner.run_log.record_pseudo_labels(
            key,
            labels.count_selected(len(model.classes)),
            'the branches agree on no image. Lower the learning rate.',
        )

    def _propagate_labels(self, features: list[Tensor]) -> PseudoLabels:
        """Label each branch's (N, d) features, update its estimates, and select agreed images."""
        model, probabilities = self.model, []
        for branch, images in zip(model.branches, features, strict=True):
            texts = model.compute_text_vectors(branch)
            probabilities.append(self.pseudo_labeler.compute_probabilities(images, texts))
            model.update_estimates(branch, images, texts, probabilities[-1].argmax(1))
        labels = build_pseudo_labels(torch.stack(probabilities).mean(0))
        labels.is_selected = (probabilities[0].argmax(1) == probabilities[-1].argmax(1)).cpu()
        return labels

    @torch.no_grad()
    def _find_collapse(self) -> str | None:
        model, data = self.model, self.data
        _, predictions = predict_top_classes(model, data.feature_store, data.image_sources[TARGET])
        zero_shot = (data.frozen_features[TARGET] @ model.get_frozen_vectors().cpu().T).argmax(1)
        return find_collapse(predictions, zero_shot, len(model.classes))

    def state_dict(self) -> dict[str, Any]:
        parts = dict(guard=self.guard, batch_loss=self.batch_loss)
        states = {name: part.state_dict() for name, part in parts.items() if part}
        return super().state_dict() | states

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.guard:
            self.guard.load_state_dict(state['guard'])
        if self.batch_loss:
            self.batch_loss.load_state_dict(state['batch_loss'], self.model.towers.device)
