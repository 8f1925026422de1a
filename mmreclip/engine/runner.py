"""The runner of both tasks. It builds the components; `StageLoop` and the hooks do the rest."""

import itertools
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from mmengine import Config
from mmengine.dist import is_distributed, is_main_process
from mmengine.model import MMDistributedDataParallel, is_model_wrapper, revert_sync_batchnorm
from mmengine.optim import OptimWrapper
from mmengine.registry import OPTIMIZERS
from mmengine.runner import Runner
from mmengine.visualization import Visualizer
from torch import nn

from mmreclip.engine.config.keys import IGNORED_KEYS, translate_config_errors
from mmreclip.engine.config.recipes import read_initial_checkpoint
from mmreclip.engine.config.serialization import convert_to_builtin, resolve_model_paths
from mmreclip.engine.domain_pair import DomainPairDataset
from mmreclip.engine.evaluation_outputs import EvaluationOutputs
from mmreclip.engine.evaluator import Evaluator
from mmreclip.engine.hooks.checkpoint import AdapterCheckpointHook
from mmreclip.engine.hooks.method import MethodHook
from mmreclip.engine.loop import StageLoop
from mmreclip.engine.model import AdaptedModel
from mmreclip.engine.pseudo_labeling import LabelingComponents
from mmreclip.engine.run_log import RunLog
from mmreclip.engine.sampler import Stage
from mmreclip.errors import InputError
from mmreclip.methods.mean_teacher import get_trainable_parameters
from mmreclip.storage import labeled_target
from mmreclip.storage.checkpoint import read_checkpoint
from mmreclip.storage.results import ZERO_SHOT, Results
from mmreclip.storage.work_dir import WorkDir
from mmreclip.utils.device import check_shared_device, get_device_type, select_device
from mmreclip.utils.files import check_output_directory

_RUN_NUMBERS = itertools.count(1)


class AdaptationRunner[Model: AdaptedModel](Runner, ABC):
    """Build it with `from_cfg`. A task implements the abstract methods.

    Attributes:
        device: where the model runs: the config's `device`, by default a GPU if there is one.
        evaluator: scores the validation data during training, if there is any.
        setup: what a checkpoint stores so that a predictor can rebuild the model.
    """

    train_loop: StageLoop
    device: torch.device
    evaluator: Evaluator | None = None
    is_training = False

    @staticmethod
    @abstractmethod
    def resolve_config(cfg: Config) -> Config:
        """Return the validated config with all that follows from it. `cfg` is not changed."""

    @abstractmethod
    def build_method_hook(self) -> MethodHook:
        """Return the hook that the config's method section describes."""

    @abstractmethod
    def build_domain_pair(self) -> DomainPairDataset:
        """Read the training data."""

    @abstractmethod
    def build_labeling_components(self) -> LabelingComponents:
        """Return the pseudo-labeler of `dapl.labeller`, with the task's calibrators and checks."""

    @abstractmethod
    def build_task_evaluator(self, part: str) -> Evaluator:
        """Read the labeled data of `part`, which is 'val' or 'test'."""

    @abstractmethod
    def get_task_setup(self) -> dict[str, Any]:
        """Return the `task`'s name, the `model`'s config, and what else its predictor needs."""

    @abstractmethod
    def save_target_predictions(self, name: str) -> None:
        """Save the model's predictions on the target as the stage `name`, in every process."""

    def list_labeled_target_images(self) -> Sequence[str | Path]:
        """Return the files of the target images whose labels were given for training."""
        return ()

    @classmethod
    def from_cfg(cls, cfg: Config | dict) -> Self:
        with translate_config_errors():
            return super().from_cfg(
                cls.resolve_config(cfg if isinstance(cfg, Config) else Config(cfg))
            )

    def __init__(self, **kwargs: Any) -> None:
        # Loggers are shared by name, and two runs of a sweep may start within one second.
        kwargs['experiment_name'] = kwargs.get('experiment_name') or f'run{next(_RUN_NUMBERS)}'
        kwargs['work_dir'] = str(check_output_directory(kwargs['work_dir'], '--work-dir'))
        kwargs['param_scheduler'] = None  # `StageSchedulerHook` builds them for each stage
        super().__init__(**kwargs)
        model, paper = self.unwrapped_model, convert_to_builtin(self.cfg.get('paper') or {})
        model.set_precision(self.cfg.precision)
        results = Results(seed=self.seed, paper=paper, classes=list(model.classes))
        results.protocol['precision'] = model.precision
        self.run_log = RunLog(results, self.logger)
        self.directory = WorkDir(self.work_dir, self.run_log.add_warning)
        if ignored_keys := self.cfg.get(IGNORED_KEYS):
            self.run_log.add_note(
                f'These inherited settings are not used: {", ".join(ignored_keys)}.'
            )

    @property
    def unwrapped_model(self) -> Model:
        """The model without its distributed wrapper."""
        return self.model.module if is_model_wrapper(self.model) else self.model

    @property
    def results(self) -> Results:
        return self.run_log.results

    @property
    def batches_per_step(self) -> int:
        return self.cfg.optim_wrapper.get('accumulative_counts', 1)

    @property
    def step_size(self) -> int:
        """The samples in an optimizer step, over all processes and accumulated batches."""
        return self.cfg.train_dataloader.batch_size * self.world_size * self.batches_per_step

    @property
    def stage(self) -> Stage:
        return self.train_loop.stage

    @property
    def final_stage_name(self) -> str:
        stages = self.train_loop.stages
        return stages[-1].name if stages else self.results.initial_stage

    @cached_property
    def domain_pair(self) -> DomainPairDataset:
        """The training data, which is read on first use."""
        return self.build_domain_pair()

    @cached_property
    def method(self) -> MethodHook:
        """The method's hook, bound to the model and the training data."""
        method = self.build_method_hook()
        method.bind(self)
        return method

    @cached_property
    def labeled_digests(self) -> set[str]:
        """The digests of the labeled target images of this run and of the checkpoint it loads."""
        paths = self.list_labeled_target_images() if self.is_training else ()
        digests = set(labeled_target.compute_file_digests(paths))
        if state := read_initial_checkpoint(self.cfg):
            digests |= labeled_target.get_labeled_digests(state)
        return digests

    def train(self) -> Model:
        self.is_training = True
        lock = self.directory.acquire_lock() if is_main_process() else nullcontext()
        with lock, closing(self.visualizer), translate_config_errors():
            self.setup = convert_to_builtin(
                {**self.get_task_setup(), 'precision': self.cfg.precision}
            )
            self.setup['model'] = resolve_model_paths(self.setup['model'])
            self.register_hook(self.method)
            if self.labeled_digests:
                self.setup[labeled_target.SETUP_KEY] = sorted(self.labeled_digests)
            for domain, summary in self.method.data.describe().items():
                self.run_log.record_dataset(domain, summary)
            if self.cfg.get('val_dataloader'):
                self.evaluator = self.build_task_evaluator('val')
                self.run_log.record_evaluator(self.evaluator)
            super().train()
        return self.unwrapped_model

    def test(self, out: str | None = None, show_dir: str | None = None) -> dict[str, float]:
        """Score the test data. Save the predictions as the file `out`, and drawn in `show_dir`."""
        if not self.cfg.get('test_dataloader'):
            raise InputError('The config has no labeled data to test on. Set test_dataloader.')
        with translate_config_errors():
            evaluator = self.build_task_evaluator('test')
        self.run_log.record_evaluator(evaluator)
        outputs = EvaluationOutputs(self.directory, evaluator, out, show_dir)
        self.call_hook('before_run')
        load_from = self.cfg.get('load_from')
        name = self.load_checkpoint(load_from)['name'] if load_from else ZERO_SHOT
        metrics = evaluator.evaluate()
        self.call_hook('after_run')
        self.run_log.record_scores(name, metrics)
        if is_main_process():
            self.logger.info(f'Wrote {outputs.write(self.results, Path(self.log_dir))}')
        return metrics

    def load_or_resume(self) -> None:
        if not self.is_training:  # mmengine's `val` calls this too
            return self.load_initial_checkpoint()
        (hook,) = (hook for hook in self.hooks if isinstance(hook, AdapterCheckpointHook))
        hook.load_or_resume(self)

    def load_initial_checkpoint(self) -> None:
        """Load the config's `load_from`, if any, and record it unless it is the base model."""
        load_from = self.cfg.get('load_from')
        if load_from and self.load_checkpoint(load_from)['name'] != ZERO_SHOT:
            self.results.protocol['load_from'] = str(load_from)

    def load_checkpoint(self, filename: str | Path, *args: Any, **kwargs: Any) -> dict[str, Any]:
        state = read_checkpoint(filename)
        self.unwrapped_model.load_adaptation(state['model'], filename)
        self.logger.info(f'Loaded {filename}')
        return state

    def setup_env(self, env_cfg: dict) -> None:
        device_name = self.cfg.get('device')
        is_cpu = get_device_type(device_name) == 'cpu'
        if self.launcher == 'pytorch' and is_cpu and not is_distributed():
            torch.distributed.init_process_group('gloo')  # mmengine's launcher assumes CUDA
        super().setup_env(env_cfg)
        check_shared_device(device_name, self.world_size)
        self.device = select_device(device_name)  # after the launcher has set this rank's GPU

    def build_logger(self, *args: Any, **kwargs: Any) -> logging.Logger:
        logger = super().build_logger(*args, **kwargs)
        if self.cfg.get('quiet'):
            for handler in logger.handlers:
                if not isinstance(handler, logging.FileHandler):
                    handler.setLevel(logging.ERROR)
        return logger

    def build_visualizer(self, visualizer: dict | None = None) -> Visualizer:
        """Name it after the run, since visualizers of one name share their files."""
        named = visualizer and {'type': 'Visualizer', **visualizer, 'name': self.experiment_name}
        return super().build_visualizer(named or None)

    def build_optim_wrapper(self, optim_wrapper: dict) -> OptimWrapper:
        if 'optimizer' not in optim_wrapper:
            raise InputError(
                "The config has no optim_wrapper = dict(optimizer=dict(type='AdamW'))."
            )
        if OPTIMIZERS.get(type_name := optim_wrapper['optimizer'].get('type', '')) is None:
            raise InputError(
                f"Unknown type {type_name!r} in optim_wrapper.optimizer. Use one such as 'AdamW'."
            )
        if optim_wrapper.get('type') == 'AmpOptimWrapper' and self.device.type == 'cpu':
            self.run_log.add_warning('--amp needs a GPU, so this run continues without it.')
            amp_keys = ('type', 'loss_scale', 'dtype')
            optim_wrapper = {k: v for k, v in optim_wrapper.items() if k not in amp_keys}
        return super().build_optim_wrapper(optim_wrapper)

    def wrap_model(self, model_wrapper_cfg: dict | None, model: Model) -> nn.Module:
        device = self.device  # mmengine's own choice may differ, so it gets only the CUDA case
        if not self.distributed:
            return revert_sync_batchnorm(model.to(device))
        if not get_trainable_parameters(model):
            return model.to(device)
        if device.type == 'cpu':
            find_unused = self.cfg.get('find_unused_parameters', False)
            return MMDistributedDataParallel(
                module=model, broadcast_buffers=False, find_unused_parameters=find_unused
            )
        return super().wrap_model(model_wrapper_cfg, model)

    def dump_config(self) -> None:
        """Do nothing: `AdapterCheckpointHook` writes it after validating the work directory."""
