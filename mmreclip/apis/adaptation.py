"""`mmreclip.adapt`: from the flags of `mmreclip adapt` to a finished run."""

import importlib
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, Literal

import torch
from mmengine.dist import is_main_process
from pydantic import StrictInt

from mmreclip.apis import training
from mmreclip.apis.launcher import launch_ranks
from mmreclip.apis.process_state import preserve_process_state
from mmreclip.apis.request import AdaptRequest
from mmreclip.apis.results import RunResults
from mmreclip.apis.video_target import resolve_target
from mmreclip.engine.config.overrides import apply_overrides
from mmreclip.engine.hooks.console import ConsoleHook
from mmreclip.errors import InputError, check_number
from mmreclip.report import write_report
from mmreclip.storage.results import Results
from mmreclip.storage.work_dir import WorkDir
from mmreclip.utils.device import check_shared_device, get_device_type
from mmreclip.utils.files import check_output_directory, require_path, resolve_path
from mmreclip.utils.settings import DeviceArgument, NamePairs, PathArgument, validate_settings

MAX_CPU_PROCESSES = 256


@validate_settings('adapt')
def adapt(
    task: Literal['detector', 'classifier'],
    *,
    target: PathArgument,
    work_dir: PathArgument,
    target_labels: PathArgument | Sequence[PathArgument] | None = None,
    source: PathArgument | None = None,
    val: PathArgument | None = None,
    source_images: PathArgument | None = None,
    val_images: PathArgument | None = None,
    label_column: str | None = None,
    min_score: float | None = None,
    classes: str | Sequence[str] | os.PathLike | None = None,
    wording: Mapping[str, str | Sequence[str]] | NamePairs = (),
    merge: NamePairs = (),
    source_domain: str | None = None,
    target_domain: str | None = None,
    model: PathArgument | None = None,
    weights: PathArgument | None = None,
    size: tuple[StrictInt, StrictInt] | str | None = None,
    recipe: Literal['zero-shot', 'paper', 'robust'] = 'robust',
    seed: StrictInt = 0,
    device: DeviceArgument | None = None,
    devices: StrictInt = 1,
    resume: bool = False,
    overwrite: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
) -> RunResults:
    """Adapt a model to the images in `target`, and write the run and its report to `work_dir`.

    Each keyword is the flag of `mmreclip adapt` with that name. These also take Python values:

    Args:
        target_labels: one file or several.
        classes: a list of names, a comma-separated string, or a file of names.
        wording: the prompt's words by class name. A classifier also takes a list of synonyms.
        merge: the class by label name, such as `dict(van='car')`.
        size: (width, height) in pixels, or 'WxH'.
        cfg_options: config overrides by dotted key, such as `{'dapl.joint_steps': 100}`.

    Returns:
        The run's results, which `load`, `evaluate` and `select` accept as their `run`.

    Raises:
        InputError: if an argument or the data cannot be used.
        KeyboardInterrupt: on Ctrl-C. During training the current step is saved first.
    """
    flags = dict(locals())
    request = AdaptRequest.from_flags(task, flags)
    if resume and overwrite:
        raise InputError('--resume continues the run that --overwrite discards. Give only one.')
    options = {'overwrite': overwrite, **(cfg_options or {})}
    directory = _validate_paths(request, bool(options['overwrite'])).path.absolute()
    max_count = (
        torch.cuda.device_count()
        if get_device_type(request.device) == 'cuda'
        else MAX_CPU_PROCESSES
    )
    check_number(devices, '--devices', 1, max_count, is_integer=True)
    check_shared_device(request.device, devices)
    with preserve_process_state():
        if devices > 1 and 'LOCAL_RANK' not in os.environ:
            launch_ranks(devices, {**flags, 'classes': request.classes or None})
            return RunResults.from_results(Results.read(directory), directory)
        results = _train(task, request, options, 'pytorch' if devices > 1 else 'none')
        if is_main_process():
            write_report(directory)
        return RunResults.from_results(results, directory)


def _validate_paths(request: AdaptRequest, overwrite: bool) -> WorkDir:
    """Check that the data exists and that the run may use its directory, and return the latter."""
    for role in ('target', 'source', 'val'):
        if (path := getattr(request, role)) is not None:
            require_path(path, f'--{role}')
    for path in request.list_target_labels():
        require_path(path, '--target-labels')
    work_dir = WorkDir(check_output_directory(request.work_dir, '--work-dir'))
    if not (request.resume or overwrite) and work_dir.contains_run():
        raise InputError(
            f'{work_dir.path} already holds a run. Add --resume to continue it, choose another '
            '--work-dir, or discard it with --overwrite.'
        )
    return work_dir


def _train(task: str, request: AdaptRequest, options: dict[str, Any], launcher: str) -> Results:
    """Build the config of `request`, and train with progress on the console.

    Args:
        options: config overrides by dotted key. `overwrite=True` replaces an existing run.
        launcher: mmengine's launcher, such as 'pytorch' under torchrun.
    """
    work_dir = WorkDir(resolve_path(request.work_dir))
    request = replace(request, target=resolve_target(request.target, work_dir.path))
    options = {'quiet': True, 'resume': request.resume and work_dir.contains_run(), **options}
    if options['resume']:  # `load_from` initialized the run, and is not one of its checkpoints
        options.pop('load_from', None)
    # Import only the dependencies of `task`.
    module = importlib.import_module(f'mmreclip.apis.{task}_config')
    cfg = getattr(module, f'build_{task}_config')(request)
    apply_overrides(cfg, options)
    cfg.launcher = launcher
    runner = training.build_runner(cfg)
    with closing(ConsoleHook()) as console:
        runner.register_hook(console)
        try:
            runner.train()
        except SystemExit as stop:  # Ctrl-C must not end an interactive interpreter
            if stop.code == 128 + signal.SIGINT:
                raise KeyboardInterrupt from None
            raise
    return runner.results
