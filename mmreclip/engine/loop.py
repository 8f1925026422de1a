"""The training loop: stages of a fixed number of steps, each of which hooks see as an epoch."""

import math
import os
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from mmengine.dist import all_reduce, is_distributed
from mmengine.registry import LOOPS
from mmengine.runner import BaseLoop
from torch import nn
from torch.utils.data import DataLoader

from mmreclip.engine.sampler import Stage, StageBatches, collate_identity
from mmreclip.errors import DivergedError
from mmreclip.methods.mean_teacher import get_trainable_parameters
from mmreclip.storage.results import ZERO_SHOT

if TYPE_CHECKING:
    from mmreclip.engine.runner import AdaptationRunner

NUM_LOSS_POINTS = 50  # recorded per stage
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@LOOPS.register_module()
class StageLoop(BaseLoop):
    """Runs the stages of the runner's method. See `AdaptationHook` for the hook points it adds.

    Args:
        dataloader: the config's `train_dataloader`.
        val_interval: the optimizer steps between evaluations within a stage.

    Attributes:
        epoch: the index of the current stage.
        step: the optimizer steps completed in this stage.
        iter: the batches completed in the run, as in mmengine.
        is_stopping: whether a stop signal has arrived in any process.
    """

    runner: 'AdaptationRunner'

    def __init__(
        self,
        runner: 'AdaptationRunner',
        dataloader: dict[str, Any],
        val_interval: int | None = None,
    ) -> None:
        data, self.stages = runner.method.data, runner.method.plan_stages()
        self.batches = StageBatches(
            data, self.stages, dataloader['batch_size'], runner.seed, runner.rank, runner.world_size
        )
        self.batches_per_step, self.val_interval = runner.batches_per_step, val_interval
        self.loader_options: dict[str, Any] = dict(
            num_workers=dataloader.get('num_workers', 0) if data.loads_images else 0,
            pin_memory=dataloader.get('pin_memory', False) and torch.cuda.is_available(),
        )
        self.epoch = self.step = self.iter = 0
        self.max_epochs = len(self.stages)
        self.max_iters = sum(stage.steps for stage in self.stages) * self.batches_per_step
        self.is_stopping = False
        self._signal_number = 0
        # Hooks read the run's length from this loader. Each stage gets a loader of its own.
        super().__init__(runner, self._build_loader(range(self.max_iters)))

    @property
    def stage(self) -> Stage:
        return self.stages[self.epoch]

    @property
    def total_steps(self) -> int:
        """The optimizer steps completed in the run."""
        return sum(stage.steps for stage in self.stages[: self.epoch]) + self.step

    def state_dict(self) -> dict[str, int]:
        return dict(epoch=self.epoch, step=self.step, iter=self.iter)

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.epoch, self.step = state['epoch'], state['step']
        self.iter = self.total_steps * self.batches_per_step  # which may differ after resuming

    def run(self) -> nn.Module:
        runner = self.runner
        runner.call_hook('before_train')
        if self.iter == 0:
            runner.call_hook('on_evaluation', name=runner.results.initial_stage)
        while self.epoch < len(self.stages):
            stage = self.stage
            if self.step == 0:
                runner.call_hook('before_stage')
            runner.call_hook('before_train_epoch')
            try:
                with self._defer_signals():
                    self._run_stage()
            except DivergedError as error:
                runner.method.on_divergence(runner, error)
            runner.call_hook('after_train_epoch')
            runner.call_hook('after_stage')
            if stage.is_evaluated:
                runner.call_hook('on_evaluation', name=stage.name)
            self.load_state_dict(dict(epoch=self.epoch + 1, step=0))
            runner.call_hook('on_checkpoint', name=stage.name)
        if not self.stages:
            runner.call_hook('on_checkpoint', name=ZERO_SHOT)
        runner.call_hook('after_train')
        return runner.model

    def seed_batch(self, index: int) -> None:
        """Seed what a loss draws, such as RoI samples, for the current stage's batch `index`."""
        entropy = [self.runner.seed, self.epoch, index, self.runner.rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(2)[1])
        np.random.seed(seed)
        torch.manual_seed(seed)

    def _build_loader(self, indices: Iterable) -> DataLoader:
        return DataLoader(
            self.batches,
            batch_size=None,
            sampler=indices,
            collate_fn=collate_identity,
            worker_init_fn=_leave_process_group,
            **self.loader_options,
        )

    def _iterate_batches(self, indices: range) -> Iterator[tuple[int, Any]]:
        """Yield the current stage's batches `indices`, each with its index.

        Workers hold a copy of the pseudo-labels, so the loader restarts if a hook replaces them.
        """
        data = self.batches.data
        while indices:
            pseudo_labels = data.pseudo_labels
            for batch in self._build_loader([(self.epoch, index) for index in indices]):
                yield indices[0], batch
                indices = indices[1:]
                if data.pseudo_labels is not pseudo_labels:
                    break

    def _run_stage(self) -> None:
        runner, stage = self.runner, self.stage
        indices = range(self.step * self.batches_per_step, stage.steps * self.batches_per_step)
        parameters = list(get_trainable_parameters(runner.model).values())
        losses = []
        for index, batch in self._iterate_batches(indices):
            self.seed_batch(index)
            runner.model.train()
            runner.call_hook('before_train_iter', batch_idx=self.iter, data_batch=batch)
            outputs = runner.model.train_step(batch, optim_wrapper=runner.optim_wrapper)
            losses.append(outputs['loss'].detach())
            has_stepped = (self.iter + 1) % self.batches_per_step == 0
            if has_stepped:
                self._check_finite(parameters)
                self.step += 1
                if self.step % math.ceil(stage.steps / NUM_LOSS_POINTS) == 0:
                    loss = float(torch.stack(losses).mean())
                    runner.run_log.record_loss(stage.name or 'adapted', self.total_steps, loss)
                    losses.clear()
                runner.call_hook('after_optimizer_step')
            runner.call_hook(
                'after_train_iter', batch_idx=self.iter, data_batch=batch, outputs=outputs
            )
            self.iter += 1
            if has_stepped:
                self._finish_step()

    def _check_finite(self, parameters: list[nn.Parameter]) -> None:
        if not torch.stack([value.detach().sum() for value in parameters]).sum().isfinite():
            raise DivergedError(
                f'The weights stopped being finite at step {self.step + 1} of stage '
                f'{self.stage.name!r}. They reached neither the teacher nor a checkpoint. Start '
                'again with a lower optim_wrapper.optimizer.lr.'
            )

    def _finish_step(self) -> None:
        signal_number = self._signal_number
        if is_distributed():
            shared_number = torch.tensor(signal_number)
            all_reduce(shared_number, 'max')
            signal_number = int(shared_number)
        self.is_stopping = bool(signal_number)
        self.runner.call_hook('after_step')
        if self.is_stopping:
            self.runner.logger.warning('Stopped and saved. Add --resume to continue.')
            raise SystemExit(128 + signal_number)

    @contextmanager
    def _defer_signals(self) -> Iterator[None]:
        """Let Ctrl-C and SIGTERM finish the step and save. A second Ctrl-C stops at once."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def record_signal(number: int, frame: object) -> None:
            if self._signal_number == number == signal.SIGINT and not is_distributed():
                raise KeyboardInterrupt
            self._signal_number = number

        handlers = {number: signal.signal(number, record_signal) for number in STOP_SIGNALS}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)


def _leave_process_group(worker_index: int) -> None:
    """Keep a signal to the process group from killing workers before the step is saved."""
    if hasattr(os, 'setpgrp'):
        os.setpgrp()
