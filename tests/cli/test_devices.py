"""Multi-process launchers."""

import json
import os
import subprocess
import sys
import time

from tests.paths import ROOT
from tests.processes import ENV, find_free_port, start_ranks, write_config
from tests.toy import build_toy_config

SHELL_ENV = dict(ENV, PYTHON=sys.executable, GLOO_SOCKET_IFNAME='lo')


def test_adapt_takes_a_device_count_and_reports_once(detector_arguments, tmp_path):
    _, arguments = detector_arguments
    names = ','.join(word.removeprefix('--wording=').rpartition('=')[0] for word in arguments[6:9])
    extra_arguments = ['--classes', names, '--devices', '2', '--work-dir', tmp_path]
    command = [sys.executable, '-m', 'mmreclip', *arguments, *extra_arguments]
    process = subprocess.run(command, env=SHELL_ENV, stdout=subprocess.PIPE, text=True, check=True)
    assert process.stdout.count('Report: ') == 1
    assert 'GPU number: 2' in ''.join(log.read_text() for log in tmp_path.glob('*/*.log'))


def test_the_launch_scripts_train_and_test(toy, tmp_path):
    config = write_config(
        build_toy_config(toy, tmp_path / 'run', validate=True), tmp_path / 'toy.py'
    )
    for arguments in (
        ['dist_train.sh', config, '2'],
        ['dist_test.sh', config, tmp_path / 'run/adapted.safetensors', '2', '--out', 'out.json'],
    ):
        command = [ROOT / 'tools' / arguments[0], *arguments[1:]]
        subprocess.run(
            command, env=dict(SHELL_ENV, PORT=str(find_free_port())), cwd=tmp_path, check=True
        )
    actual, expected = (
        json.loads((tmp_path / name).read_text())['annotations']
        for name in ('out.json', 'run/predictions/adapted.json')
    )
    assert actual == expected != []


def test_the_slurm_script_does_not_split_arguments(tmp_path):
    (tmp_path / 'srun').write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / 'srun').chmod(0o755)
    env = dict(SHELL_ENV, PATH=f'{tmp_path}:{os.environ["PATH"]}', GPUS='16')
    command = [ROOT / 'tools/slurm_train.sh', 'gpu', 'fog', 'my config.py', 'my run', '--amp']
    srun_arguments = subprocess.check_output(command, env=env, text=True).splitlines()
    assert srun_arguments[4:8] == ['--ntasks', '16', '--ntasks-per-node', '8']
    assert srun_arguments[-7:] == [
        *('my config.py', '--work-dir', 'my run'),
        *('--launcher', 'slurm', '--resume', '--amp'),
    ]


def test_a_killed_rank_makes_the_other_exit_with_an_error(toy, tmp_path):
    cfg = build_toy_config(toy, tmp_path / 'run', dapl__source_steps=10**5, save_interval=1)
    config = write_config(cfg, tmp_path / 'toy.py')
    rank_0, rank_1 = start_ranks([str(ROOT / 'tools/train.py'), config, '--launcher', 'pytorch'])
    try:
        while rank_0.poll() is None and not (tmp_path / 'run/last_checkpoint').exists():
            time.sleep(0.1)
        assert rank_0.poll() is None
        rank_1.kill()
        assert rank_0.wait(60) != 0
    finally:
        rank_0.kill()
        rank_1.kill()
