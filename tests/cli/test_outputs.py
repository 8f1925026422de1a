"""Output paths, skipped files, and the messages at the end of a command."""

import html
import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import mmreclip
from mmreclip.classification.evaluation.accuracy import ClassificationEvaluator
from mmreclip.utils.csv_files import read_csv
from tests.cli.conftest import SPECIAL_CHARACTER_NAMES, run_cli


@pytest.fixture
def images(dapl_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(dapl_run.parent / 'shifted/blue_thing', tmp_path / 'images')


@pytest.fixture
def run_adapt_command(classifier_arguments, tmp_path):
    def run_with_arguments(*arguments, work_dir=tmp_path / 'run', options=()):
        classes = [
            '--classes',
            ','.join([*SPECIAL_CHARACTER_NAMES, 'blue_thing']),
            '--work-dir',
            work_dir,
        ]
        options = ['--cfg-options', 'dapl.joint_steps=2', *options]
        run_cli(*classifier_arguments[1], *classes, *arguments, *options)

    return run_with_arguments


@pytest.mark.parametrize('directory', ['images', 'images/drawn', 'link/drawn'])
def test_drawing_into_the_input_is_refused(dapl_run, images, tmp_path, directory):
    (tmp_path / 'link').symlink_to(images)
    with pytest.raises(SystemExit, match='input directory'):
        run_cli('predict', dapl_run, images, '--out', 'out.csv', '--draw', directory)
    assert len(list(images.iterdir())) == 12
    assert not (tmp_path / 'out.csv').exists()


def test_drawing_beside_an_input_file_is_refused(dapl_run, images):
    with pytest.raises(SystemExit, match='input directory'):
        run_cli(
            'predict', dapl_run, images / 'blue_thing00.png', '--out', 'out.csv', '--draw', images
        )


@pytest.mark.parametrize('path', ['file', 'file/below', 'self_link'])
def test_an_output_directory_that_cannot_be_one_is_refused(
    dapl_run, run_adapt_command, images, tmp_path, path
):
    (tmp_path / 'file').write_text('mine')
    (tmp_path / 'self_link').symlink_to('self_link')
    with pytest.raises(SystemExit, match='--draw needs a directory'):
        run_cli('predict', dapl_run, images, '--out', 'out.csv', '--draw', path)
    with pytest.raises(SystemExit, match='--out needs a directory'):
        run_cli('predict', dapl_run, images, '--out', f'{path}/out.csv')
    with pytest.raises(SystemExit, match='--work-dir needs a directory'):
        run_adapt_command(work_dir=path)
    assert (tmp_path / 'file').read_text() == 'mine'


def test_drawing_expands_a_tilde_and_replaces_only_its_own_images(
    dapl_run, images, tmp_path, monkeypatch
):
    monkeypatch.setenv('HOME', str(tmp_path / 'home'))
    arguments = ['predict', dapl_run, images, '--out', 'out.csv', '--overwrite', '--draw=~/drawn']
    run_cli(*arguments)
    run_cli(*arguments)
    drawn = sorted(tmp_path.glob('home/drawn/*'))
    assert len(drawn) == 12
    Image.open(drawn[0]).rotate(180).save(drawn[0])  # Pillow keeps the JPEG comment
    expected = drawn[0].read_bytes()
    with pytest.raises(SystemExit, match='your own'):
        run_cli(*arguments)
    assert drawn[0].read_bytes() == expected


def test_predict_completes_and_names_each_skipped_file(dapl_run, images, tmp_path, capsys):
    damaged = images / 'blue_thing05_damaged.png'
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)).save(damaged)
    content = damaged.read_bytes()
    damaged.write_bytes(content[:200] + bytes(4000) + content[4200:])
    (images / 'clip.mp4').write_bytes(b'video')
    (images / 'photo.cr2').write_bytes(b'raw')
    run_cli('predict', dapl_run, images, '--out', 'out.csv', '--draw', 'drawn', '--batch-size', 5)
    rows = read_csv(tmp_path / 'out.csv')
    assert [row['image'] for row in rows] == [f'images/blue_thing{n:02}.png' for n in range(12)]
    assert len(list(tmp_path.glob('drawn/*'))) == 12
    output = capsys.readouterr().err
    assert all(name in output for name in (damaged.name, 'clip.mp4', 'photo.cr2'))


def test_each_takes_a_directory_or_one_path_and_can_skip_unreadable_files(dapl_run, images):
    predictor, paths = mmreclip.load(dapl_run), sorted(images.iterdir())
    assert [result.path.name for result in predictor.each('images/')] == [p.name for p in paths]
    assert [result.path for result in predictor.each(str(paths[0]))] == paths[:1]
    paths[3].write_bytes(b'damaged')
    with pytest.raises(mmreclip.InputError, match=paths[3].name):
        predictor(paths)
    errors = []
    results = list(predictor.each(paths, on_error=errors.append))
    assert [result.path for result in results] == paths[:3] + paths[4:]
    assert len(errors) == 1


def test_missing_images_are_named_by_the_report_and_the_export(run_adapt_command, images, tmp_path):
    run_adapt_command('--target', images)
    images.rename(tmp_path / 'renamed')
    run_cli('report', tmp_path / 'run')
    assert f'no longer in {images}' in (tmp_path / 'run/report.html').read_text()
    with pytest.raises(SystemExit, match=f'no longer in {images}'):
        run_cli('export', tmp_path / 'run', '--out', 'labels.csv')


def test_notes_skipped_files_and_a_regression_are_shown(
    run_adapt_command, classifier_arguments, tmp_path, monkeypatch, capsys
):
    note, names = 'no <val> split, so test is used', [f'{n}.mp4' for n in range(300)]
    describe, score, scores = (
        ClassificationEvaluator.describe,
        ClassificationEvaluator.evaluate,
        iter([78.0, 70.0]),
    )
    extra = dict(notes=[note], skipped={'videos left out': names})
    monkeypatch.setattr(ClassificationEvaluator, 'describe', lambda self: describe(self) | extra)
    monkeypatch.setattr(
        ClassificationEvaluator, 'evaluate', lambda self: score(self) | dict(accuracy=next(scores))
    )
    run_adapt_command('--val', classifier_arguments[0] / 'shifted', options=['dapl.guard=False'])
    output, page = capsys.readouterr().out, (tmp_path / 'run/report.html').read_text()
    assert output.splitlines().count(f'note: evaluation: {note}') == 1
    assert note in next(tmp_path.glob('run/*/*.log')).read_text()
    assert html.escape(note) in page
    assert '(300): 0.mp4, 1.mp4, 2.mp4, 3.mp4, 4.mp4 and 295 more' in output
    results = json.loads((tmp_path / 'run/results.json').read_text())
    assert results['protocol']['evaluation']['skipped']['videos left out'] == names
    regression = 'worse than zero-shot on the validation data: accuracy fell from 78.0 to 70.0'
    assert output.index(regression) < output.index('Scored on')
    assert page.index(regression) < page.index('id="stages"')
    assert 'mmreclip predict' not in output


def test_the_same_command_resumes_a_run_that_loaded_a_checkpoint(run_adapt_command, tmp_path):
    run_adapt_command(work_dir=tmp_path / 'first')
    checkpoint = tmp_path / 'first/adapted.safetensors'
    for _ in range(2):
        run_adapt_command('--resume', options=[f'load_from={checkpoint}'])
        results = json.loads((tmp_path / 'run/results.json').read_text())
        assert results['protocol']['load_from'] == str(checkpoint)
        assert str(checkpoint) in (tmp_path / 'run/config.py').read_text()


def test_contrast_restoration_gets_one_console_line(
    detector_arguments, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr('mmreclip.detection.engine.calibrator.choose_gain', lambda *_: 2.5)
    run_cli(
        *detector_arguments[1],
        '--classes',
        ','.join(SPECIAL_CHARACTER_NAMES),
        '--work-dir',
        tmp_path,
    )
    assert capsys.readouterr().out.count('contrast restoration is on, with a gain of 2.5') == 1


def test_long_and_non_utf8_file_names_do_not_lose_the_output(run_adapt_command, images, tmp_path):
    names = {f'{"a" * 240}.png', os.fsdecode(b'caf\xe9.png')}
    for name in names:
        shutil.copy(images / 'blue_thing00.png', images / name)
    run_adapt_command('--target', images)
    run_cli('predict', tmp_path / 'run', images, '--out', 'out.csv', '--draw', 'drawn')
    assert names <= {row['image'].removeprefix('images/') for row in read_csv(tmp_path / 'out.csv')}
    assert len(list(tmp_path.glob('drawn/*'))) == 14
