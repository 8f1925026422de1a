"""Saving and resuming a run, in safetensors files that hold only what was trained."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmengine.dist import barrier, is_main_process
from mmengine.registry import HOOKS

from mmreclip.engine.config.serialization import format_config, get_training_settings
from mmreclip.engine.hooks.base import AdaptationHook
from mmreclip.engine.target_labels import TARGET_LABELS
from mmreclip.errors import InputError
from mmreclip.storage import run_identity
from mmreclip.storage.checkpoint import SUFFIX, read_checkpoint, write_checkpoint
from mmreclip.storage.results import Results
from mmreclip.storage.run_files import CONFIG, CONFIG_MARK, list_outputs
from mmreclip.utils.files import write_text

if TYPE_CHECKING:
    from mmreclip.engine.runner import AdaptationRunner

# These are left out of the saved config.
TRANSIENT_KEYS = ('resume', 'overwrite', 'launcher', 'quiet', 'device')


@HOOKS.register_module()
class AdapterCheckpointHook(AdaptationHook):
    """Saves after each stage, every `save_interval` steps, and on a stop signal."""

    priority = 'VERY_LOW'

    def load_or_resume(self, runner: 'AdaptationRunner') -> None:
        """Resume if the config asks to, then validate the work directory and write the config."""
        self._last_save_time = time.monotonic()
        self.identity = dict(
            data=runner.method.data.compute_fingerprint(),
            stages=[[stage.name, stage.steps] for stage in runner.train_loop.stages],
            seed=runner.seed,
            batch=runner.step_size,
            **get_training_settings(runner.cfg),
        )
        if pinned := runner.method.data.pinned:
            self.identity[TARGET_LABELS] = pinned.compute_fingerprint()
        if path := self._find_resume_checkpoint(runner):
            self._resume(runner, path)
        else:
            runner.load_initial_checkpoint()
        barrier()
        if is_main_process():
            self._prepare_work_dir(runner, path)

    def after_step(self, runner: 'AdaptationRunner') -> None:
        loop = runner.train_loop
        is_due = loop.step % runner.cfg.save_interval == 0 and loop.step < loop.stage.steps
        if is_due or loop.is_stopping:
            self.on_checkpoint(runner, '')

    def on_rejection(self, runner: 'AdaptationRunner', name: str) -> None:
        """Save the model as an adapter, from which no run resumes."""
        if is_main_process():
            state = dict(
                name=name, model=runner.unwrapped_model.get_adaptation(), setup=runner.setup
            )
            write_checkpoint(runner.directory.path / f'{name}{SUFFIX}', state)

    def on_checkpoint(self, runner: 'AdaptationRunner', name: str) -> None:
        if not is_main_process():
            return
        now = time.monotonic()
        runner.results.seconds += now - self._last_save_time
        self._last_save_time = now
        name = name or f'iter_{runner.iter}'
        with runner.method.use_final_weights():
            adaptation = runner.unwrapped_model.get_adaptation()
        state = dict(
            name=name,
            model=adaptation,
            setup=runner.setup,
            run=self.identity,
            identity_version=run_identity.VERSION,
            loop=runner.train_loop.state_dict(),
            optimizer=runner.optim_wrapper.state_dict(),
            method=runner.method.state_dict(),
            results=asdict(runner.results),
        )
        runner.directory.save_checkpoint(name, state)

    def _find_resume_checkpoint(self, runner: 'AdaptationRunner') -> Path | None:
        if not runner.cfg.get('resume'):
            return None
        if load_from := runner.cfg.get('load_from'):
            return Path(load_from).expanduser()
        path, errors = runner.directory.find_latest_checkpoint()
        if errors and not path and not runner.cfg.get('overwrite'):
            raise InputError(
                f'No checkpoint can be resumed. {" ".join(errors)} Choose another --work-dir, or '
                'discard the run with --cfg-options overwrite=True.'
            )
        for error in errors:
            runner.logger.warning(f'Skipped a checkpoint: {error}')
        return path

    def _resume(self, runner: 'AdaptationRunner', path: Path) -> None:
        state: dict[str, Any] = runner.load_checkpoint(path)
        if 'run' not in state:
            raise InputError(f'{path} holds weights alone, so no run can resume from it.')
        if key := run_identity.find_changed_key(state, self.identity):
            stored, current = state['run'].get(key), self.identity.get(key)
            raise InputError(
                f'Cannot resume {path} with other {key} ({stored} then, {current} now). Restore '
                'the setting, or start a new run in another --work-dir.'
            )
        runner.train_loop.load_state_dict(state['loop'])
        runner.optim_wrapper.load_state_dict(state['optimizer'])
        runner.method.load_state_dict(state['method'])
        runner.setup = {**state['setup'], **runner.setup}
        current_results, runner.run_log.results = runner.results, Results(**state['results'])
        if message := runner.results.continue_with(current_results):
            runner.run_log.add_warning(message)

    def _prepare_work_dir(self, runner: 'AdaptationRunner', resumed_path: Path | None) -> None:
        """Validate the work directory before anything in it changes, then write the config."""
        directory, cfg = runner.directory, runner.cfg
        is_new = not (resumed_path and self._continues_work_dir(runner, resumed_path))
        if is_new and directory.contains_run() and not cfg.get('overwrite'):
            raise InputError(
                f'{directory.path} already holds a run. Add --resume, without a path, to continue '
                'it, choose another --work-dir, or discard it with --cfg-options overwrite=True.'
            )
        outputs, config_path = self._list_outputs(runner), directory.path / CONFIG
        is_input = cfg.filename and Path(cfg.filename).resolve() == config_path.resolve()
        if is_input and directory.is_foreign(config_path):
            outputs.remove(config_path)
            config_path = Path(runner.log_dir, CONFIG)
            runner.run_log.add_note(
                f'Your edited {CONFIG} is kept. The config that ran is {config_path}.'
            )
        directory.check_outputs(outputs, ', or choose another --work-dir')
        summaries = runner.results.protocol.values()
        inputs = [each['path'] for each in summaries if isinstance(each, dict) and 'path' in each]
        inputs += runner.results.protocol.get(TARGET_LABELS, {}).get('files', ())
        if cfg.get('load_from'):
            inputs.append(Path(cfg.load_from).expanduser())
        directory.begin_run(is_new, inputs, Path(runner.log_dir))
        settings = {key: value for key, value in cfg.items() if key not in TRANSIENT_KEYS}
        if cfg.get('resume'):  # `load_from` is then the checkpoint to resume from
            settings['load_from'] = runner.results.protocol.get('load_from')
        write_text(config_path, f'{CONFIG_MARK}\n{format_config(settings)}')
        if is_new and resumed_path and runner.results.finished:  # no stage is left to save one
            self.on_checkpoint(runner, runner.results.finished)

    @staticmethod
    def _list_outputs(runner: 'AdaptationRunner') -> list[Path]:
        loop = runner.train_loop
        names = [stage.name for stage in loop.stages[loop.epoch :] if stage.name]
        names += runner.method.list_rejected_stages()[loop.epoch :]
        initial_names = [runner.results.initial_stage] if loop.iter == 0 else []
        return list_outputs(
            runner.directory.path,
            runner.setup['task'],
            stages=initial_names + names,
            checkpoints=names if loop.stages else initial_names,
            iterations=range(loop.iter + 1, loop.max_iters + 1),
        )

    def _continues_work_dir(self, runner: 'AdaptationRunner', path: Path) -> bool:
        """Return whether the resumed checkpoint `path` belongs to the run in the work directory."""
        if path.absolute().parent.resolve() != runner.directory.path.resolve():
            return False
        latest = runner.cfg.get('load_from') and runner.directory.find_latest_checkpoint()[0]
        return not (
            latest and run_identity.find_changed_key(read_checkpoint(latest), self.identity)
        )
