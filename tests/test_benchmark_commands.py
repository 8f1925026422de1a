import subprocess
import sys

import pytest
import torch

from benchmarks.speed.__main__ import parse_arguments
from benchmarks.speed.counting import count_as_one_operation, count_operations
from benchmarks.speed.upstream_ops import apply_deform_conv
from tests.paths import ROOT, SHARED, needs_shared
from tests.processes import ENV


def run_module(*arguments):
    command = [sys.executable, '-m', *map(str, arguments)]
    return subprocess.run(
        command, cwd=ROOT, env=ENV, capture_output=True, text=True, check=True
    ).stdout


def test_the_speed_command_prints_the_baseline_and_the_native_program():
    options = '--images', 2, '--rounds', 1, '--runtimes'
    output = run_module('benchmarks.speed', '--rows', 'zero-shot', *options)
    rows = [line.split(' | ') for line in output.splitlines() if line.startswith('| zero-shot')]
    assert [row[1] for row in rows] == ['an open_clip loop', 'default precision', 'int8']
    assert all(float(row[3]) > 0.5 for row in rows)  # each process holds the model


@needs_shared
def test_the_accuracy_command_skips_runs_outside_only(tmp_path):
    for name in ('small_glip.pth', 'dense/images/train', 'dense/images/val'):
        (tmp_path / name).mkdir(parents=True)
    output = run_module(
        'benchmarks.accuracy', SHARED, '--work-dir', tmp_path, '--tables', 'detection', '--only'
    )
    assert '| robust |' + ' - |' * 8 in output


def test_the_baseline_programs_do_not_import_the_package():
    script = 'import sys, benchmarks.speed.upstream_glip; sys.exit("mmreclip" in sys.modules)'
    subprocess.run([sys.executable, '-c', script], cwd=ROOT, env=ENV, check=True)


def test_a_missing_baseline_interpreter_is_named(tmp_path, monkeypatch, capsys):
    arguments = ['speed', '--baseline-python', str(tmp_path / 'python')]
    monkeypatch.setattr(sys, 'argv', arguments)
    assert {'glip-t', 'adapt', 'zero-shot'} & set(parse_arguments().rows) == {'zero-shot'}
    assert 'Skipping the row adapt' in capsys.readouterr().err
    monkeypatch.setattr(sys, 'argv', [*arguments, '--rows', 'glip-t'])
    with pytest.raises(SystemExit):
        parse_arguments()
    assert f'{tmp_path / "python"} is not an executable' in capsys.readouterr().err


def test_operation_counts_omit_views_and_the_inside_of_an_extension():
    x = torch.ones(2, 2)
    with count_operations() as counts:
        (x + x).view(4)[:2].sum()
        count_as_one_operation(lambda: x.exp().sin().cos())()
    assert counts.operations == 3


def test_the_baselines_deformable_convolution_reads_offsets_from_the_start_of_their_buffer():
    conv = torch.nn.Conv2d(4, 4, 3, stride=2, padding=1)
    offset, mask = torch.randn(2, 18, 9, 7), torch.rand(2, 9, 9, 7)
    offset.flatten(1)[:, : 18 * 5 * 4] = 0
    mask.flatten(1)[:, : 9 * 5 * 4] = 1
    x = torch.randn(2, 4, 9, 7)
    torch.testing.assert_close(apply_deform_conv(conv, x, offset, mask), conv(x))
