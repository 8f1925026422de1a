"""An interrupted run resumes from its last valid checkpoint to the same weights."""

import errno
import os
import signal
from pathlib import Path

import pytest
from mmengine.hooks import Hook

from mmreclip import InputError
from mmreclip.apis import training
from mmreclip.storage import work_dir
from tests.classification.tiny import build_tiny_config
from tests.toy import are_states_equal, read_trained_weights


class IterationCallbackHook(Hook):
    def __init__(self, iteration, action):
        self.iteration, self.action = iteration, action

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if batch_idx == self.iteration:
            self.action()


@pytest.fixture(scope='module')
def uninterrupted_weights(tiny, tmp_path_factory):
    directory = tmp_path_factory.mktemp('uninterrupted')
    training.run_training(build_tiny_config(tiny, 'dapl', directory))
    return read_trained_weights(directory / 'adapted.safetensors')


def interrupt_run(tiny, directory, action, error, **options):
    runner = training.build_runner(build_tiny_config(tiny, 'dapl', directory, **options))
    runner.register_hook(IterationCallbackHook(6, action))
    with pytest.raises(error) as caught:
        runner.train()
    return caught.value


def resume_run(tiny, directory, **options):
    training.run_training(build_tiny_config(tiny, 'dapl', directory, **options), resume='auto')
    return read_trained_weights(directory / 'adapted.safetensors')


@pytest.mark.parametrize('signal_number', [signal.SIGINT, signal.SIGTERM])
def test_a_signal_finishes_the_step_and_saves(tiny, tmp_path, uninterrupted_weights, signal_number):
    stop = interrupt_run(tiny, tmp_path, lambda: os.kill(os.getpid(), signal_number), SystemExit)
    assert stop.code == 128 + signal_number
    assert (tmp_path / 'iter_7.safetensors').exists()
    assert are_states_equal(resume_run(tiny, tmp_path), uninterrupted_weights)


def test_a_full_disk_leaves_the_earlier_checkpoints_intact(
    tiny, tmp_path, uninterrupted_weights, monkeypatch
):
    def write_half(path, content, write=Path.write_bytes):
        write(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, 'No space left on device')

    with monkeypatch.context() as patch:
        interrupt_run(
            tiny,
            tmp_path,
            lambda: patch.setattr(Path, 'write_bytes', write_half),
            OSError,
            save_interval=1,
        )
    assert work_dir.WorkDir(tmp_path).find_latest_checkpoint() == (
        tmp_path / 'iter_6.safetensors',
        [],
    )
    assert are_states_equal(resume_run(tiny, tmp_path), uninterrupted_weights)


def test_a_truncated_latest_checkpoint_is_skipped(tiny, tmp_path, uninterrupted_weights):
    interrupt_run(tiny, tmp_path, lambda: 1 / 0, ZeroDivisionError, save_interval=1)
    newest = tmp_path / 'iter_6.safetensors'
    newest.write_bytes(newest.read_bytes()[:-100])
    assert are_states_equal(resume_run(tiny, tmp_path), uninterrupted_weights)


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(dapl__target__path='clean'), 'other data'),
        (dict(dapl__joint_steps=9), 'other stages'),
        (dict(optim_wrapper__optimizer__lr=0.5), 'other optim_wrapper.optimizer.lr'),
        (dict(train_dataloader__batch_size=8), 'other batch'),
        (dict(model__classes=['red', 'yellow']), r'model\.classes was'),
    ],
)
def test_resuming_another_run_is_refused(tiny, tmp_path, options, message):
    interrupt_run(tiny, tmp_path, lambda: 1 / 0, ZeroDivisionError)
    before = (tmp_path / 'config.py').read_text()
    with pytest.raises(InputError, match=message):
        resume_run(tiny, tmp_path, **options)
    assert (tmp_path / 'config.py').read_text() == before


def test_two_runs_cannot_share_a_directory(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(work_dir, 'LOCK_TIMEOUT_SECONDS', 0)
    error = interrupt_run(tiny, tmp_path, lambda: resume_run(tiny, tmp_path), InputError)
    assert 'Another run is using' in str(error)


def test_a_users_own_config_and_corrected_labels_are_never_replaced(tiny, tmp_path):
    (tmp_path / 'config.py').write_text('mine = 1')
    with pytest.raises(InputError, match='your own'):
        training.run_training(build_tiny_config(tiny, 'dapl', tmp_path))
    (tmp_path / 'config.py').unlink()
    training.run_training(build_tiny_config(tiny, 'dapl', tmp_path))
    labels = str(tmp_path / 'pseudo_labels.csv')
    with pytest.raises(InputError, match='which this run reads'):
        options = dict(train_dataloader__dataset__path=labels, val_dataloader=None)
        training.run_training(build_tiny_config(tiny, 'dapl', tmp_path, overwrite=True, **options))
