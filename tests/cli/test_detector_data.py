"""What `mmreclip adapt detector` does with its three datasets before it trains."""

import json
import shutil
from unittest import mock

import pytest

from mmreclip.detection.datasets import images
from tests.cli.conftest import run_cli


def test_labels_are_read_once_and_a_target_that_is_scored_is_transductive(
    detector_arguments, tmp_path
):
    directory, arguments = detector_arguments
    data = ['--val', directory / 'foggy_val', '--target', directory / 'foggy_val']
    arguments = arguments[: arguments.index('--cfg-options')]
    with mock.patch.object(images, 'read_labels', wraps=images.read_labels) as read_labels:
        run_cli(*arguments, *data, '--recipe', 'zero-shot', '--work-dir', tmp_path)
    assert read_labels.call_count == 1
    results = json.loads((tmp_path / 'results.json').read_text())
    assert 'transductive' in results['protocol']['evaluation']['notes'][-1]

    with pytest.raises(SystemExit, match='--min-score'):
        run_cli(
            *arguments,
            '--source',
            tmp_path / 'predictions/zero_shot.json',
            '--work-dir',
            tmp_path / 'b',
        )


def test_validation_images_that_are_in_the_source_are_refused(detector_arguments, tmp_path):
    directory, arguments = detector_arguments
    copy = shutil.copy(directory / 'clear/labels.json', tmp_path / 'copy.json')
    data = ['--source', directory / 'clear', '--val', copy, '--val-images', directory / 'clear']
    with pytest.raises(SystemExit, match='are also source images'):
        run_cli(*arguments, *data, '--work-dir', tmp_path / 'run')
