"""Loading a config, building its runner, and training or testing with it."""

from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.registry import RUNNERS

from mmreclip.engine.config.keys import is_overridden, translate_config_errors
from mmreclip.engine.config.overrides import apply_overrides, get_data_settings
from mmreclip.engine.runner import AdaptationRunner
from mmreclip.errors import InputError
from mmreclip.storage.checkpoint import is_checkpoint
from mmreclip.storage.work_dir import WorkDir
from mmreclip.utils.files import require_path


def load_config(
    path: str | Path, options: dict[str, Any], work_dir: str | Path | None = None
) -> Config:
    """Load a config file, and apply `options` by dotted key and `work_dir`."""
    cfg = Config.fromfile(require_path(path, 'The config'))
    apply_overrides(cfg, options)
    cfg.work_dir = str(work_dir or cfg.get('work_dir') or Path('work_dirs', Path(path).stem))
    return cfg


def build_runner(cfg: Config) -> AdaptationRunner:
    """Build the runner that `cfg.runner_type` names."""
    if 'runner_type' not in cfg:
        raise InputError(
            "This is not an mmreclip config: it has no runner_type, such as 'DetectionRunner'."
        )
    with translate_config_errors():
        return RUNNERS.build(cfg)


def run_training(
    cfg: Config, resume: str | None = None, amp: bool = False, auto_scale_lr: bool = False
) -> AdaptationRunner:
    """Train. `resume` is a checkpoint, or 'auto' for the latest in `cfg.work_dir`."""
    if amp:
        cfg.merge_from_dict(
            {'optim_wrapper.type': 'AmpOptimWrapper', 'optim_wrapper.loss_scale': 'dynamic'}
        )
    if auto_scale_lr:
        if 'base_batch_size' not in (cfg.get('auto_scale_lr') or {}):
            raise InputError(
                '--auto-scale-lr needs auto_scale_lr = dict(base_batch_size=...) in the config.'
            )
        cfg.auto_scale_lr.enable = True
    if resume and (resume != 'auto' or WorkDir(Path(cfg.work_dir).expanduser()).contains_run()):
        cfg.resume, cfg.load_from = True, None if resume == 'auto' else resume
    runner = build_runner(cfg)
    runner.train()
    return runner


def run_test(
    cfg: Config, checkpoint: str | None = None, out: str | None = None, show_dir: str | None = None
) -> AdaptationRunner:
    """Evaluate a model on the test data.

    Args:
        checkpoint: an mmreclip checkpoint or base weights. By default `cfg.model.weights`.
        out: the file for the predictions.
        show_dir: the directory for images with their predictions drawn.
    """
    test_data = get_data_settings(cfg, 'test')
    if is_overridden(cfg, 'val_dataloader.dataset') and test_data not in (
        {},
        get_data_settings(cfg, 'val'),
    ):
        raise InputError(
            '--cfg-options val_dataloader.dataset would change nothing: this config is scored on '
            'its own test_dataloader. Set test_dataloader.dataset instead.'
        )
    cfg.load_from, cfg.resume = None, False
    if checkpoint and is_checkpoint(checkpoint):
        cfg.load_from = checkpoint
    elif checkpoint:
        cfg.model.weights = checkpoint
    cfg.test_only = True
    runner = build_runner(cfg)
    runner.test(out, show_dir)
    return runner
