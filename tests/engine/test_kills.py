"""kill -9 at random moments, during training, labeling and saving."""

import multiprocessing
import os
import random
import signal
import threading
import time

import open_clip
import pytest
import torch
from mmengine.hooks import Hook

from mmreclip.apis import training
from tests.classification.tiny import build_tiny_config
from tests.detection.small_detectors import build_small_config
from tests.toy import are_states_equal, build_toy_config, read_trained_weights

NUM_KILLS, NUM_STEPS = 10, 12
MMDET_FAMILIES = ('faster-rcnn', 'dino')  # their losses draw random RoIs and queries
MMDET_KILL_STEPS = (3, 9)  # one in each stage


class KillHook(Hook):
    def __init__(self, step, delay):
        self.step = step
        self.timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL))

    def before_run(self, runner):
        if self.step == 0:
            self.timer.start()

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        if batch_idx + 1 >= self.step and not self.timer.is_alive():
            self.timer.start()


def resume_training(cfg, shapes, kill_time):
    torch.set_num_threads(1)
    open_clip.add_model_config(shapes)
    runner = training.build_runner(training.Config(dict(cfg, resume=True)))
    if kill_time:
        runner.register_hook(hook := KillHook(*kill_time))
    runner.train()
    if kill_time:  # the run finished before the timer
        time.sleep(kill_time[1] * hook.timer.is_alive())
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize('method', ['detection', 'dapl', 'reclip', *MMDET_FAMILIES])
def test_kills_change_no_weight(method, toy, tiny, tiny_shapes, tmp_path):
    context = multiprocessing.get_context('forkserver')
    context.set_forkserver_preload(['mmreclip.detection', 'mmreclip.classification', __name__])
    stage_options = dict(
        recipe='robust', dapl__source_steps=NUM_STEPS // 2, dapl__joint_steps=NUM_STEPS // 2
    )

    def run_in_subprocess(name, kill_time=None):
        work_dir, save_options = tmp_path / name, dict(save_interval=1)
        if method == 'detection':
            cfg = build_toy_config(toy, work_dir, **stage_options, **save_options)
        elif method in MMDET_FAMILIES:
            cfg = build_small_config(toy, method, work_dir, **stage_options, **save_options)
        else:
            options = stage_options if method == 'dapl' else dict(reclip__epochs=4)
            cfg = build_tiny_config(tiny, method, work_dir, **options, **save_options)
        process = context.Process(
            target=resume_training, args=(cfg.to_dict(), tiny_shapes, kill_time)
        )
        process.start()
        process.join()
        return process.exitcode

    generator = random.Random(method)
    steps = sorted(generator.randrange(NUM_STEPS) for _ in range(NUM_KILLS))
    for step in MMDET_KILL_STEPS if method in MMDET_FAMILIES else steps:
        assert run_in_subprocess('killed', (step, generator.uniform(0, 0.02))) == -signal.SIGKILL
    assert any((tmp_path / 'killed').glob('iter_*'))
    assert run_in_subprocess('killed') == run_in_subprocess('uninterrupted') == 0
    states = [
        read_trained_weights(tmp_path / name / 'adapted.safetensors')
        for name in ('killed', 'uninterrupted')
    ]
    assert are_states_equal(*states)
    assert sum(bool(value.any()) for value in states[0].values()) > 1
