"""A run replaces and deletes only the files that it wrote and that are unchanged."""

import json
import shutil
from pathlib import Path

import pytest

import mmreclip
from mmreclip import InputError
from mmreclip.apis import training
from mmreclip.report import write_report
from mmreclip.storage.checkpoint import read_checkpoint, write_checkpoint
from mmreclip.storage.manifest import Manifest
from mmreclip.storage.work_dir import MANIFEST
from tests.classification.tiny import build_tiny_config
from tests.engine.test_interruptions import IterationCallbackHook

USER_CONTENT = b'written by the user\n'


@pytest.fixture
def train(tiny):
    def train_in(directory, resume=None, hook=None, **options):
        cfg = build_tiny_config(tiny, 'dapl', directory, **options)
        if hook is None:
            return training.run_training(cfg, resume)
        runner = training.build_runner(cfg)
        runner.register_hook(hook)
        runner.train()
        return runner

    return train_in


@pytest.fixture(scope='module')
def original_run(tiny, tmp_path_factory):
    directory = tmp_path_factory.mktemp('original')
    training.run_training(build_tiny_config(tiny, 'dapl', directory, save_interval=2))
    write_report(directory)
    return directory


@pytest.fixture
def run(original_run, tmp_path):
    return shutil.copytree(original_run, tmp_path / 'run')


@pytest.fixture(params=['with manifest', 'without manifest'])
def any_run(run, request):
    if request.param == 'without manifest':
        (run / MANIFEST).unlink()
    return run


def read_files(directory):
    """Return the content of each file, except for the logs and the lock."""
    paths = [*directory.glob('*'), *directory.glob('evidence/*'), *directory.glob('predictions/*')]
    return {path: path.read_bytes() for path in paths if path.is_file() and path.suffix != '.lock'}


@pytest.mark.parametrize(
    'name',
    [
        *('results.json', 'report.html', 'pseudo_labels.csv', 'last_checkpoint', 'predictions'),
        *('evidence/adapted.csv', 'predictions/zero_shot.csv', 'last.safetensors'),
    ],
)
def test_a_users_file_with_an_output_name_is_refused_before_training(train, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(USER_CONTENT)
    with pytest.raises(InputError, match=name):
        train(
            tmp_path, hook=IterationCallbackHook(0, pytest.fail), overwrite=True, dapl__guard=True
        )
    assert read_files(tmp_path) == {tmp_path / name: USER_CONTENT}


def test_overwriting_deletes_the_run_and_keeps_every_other_file(train, any_run):
    names = ('.big.zip.part', '.lock', 'pseudo_labels.json', 'predictions/mine.csv', 'notes.txt')
    for name in (*names, 'damaged.safetensors'):
        (any_run / name).write_bytes(USER_CONTENT)
    shutil.copy(any_run / 'adapted.safetensors', any_run / 'best_so_far.safetensors')
    expected = (any_run / 'best_so_far.safetensors').read_bytes()
    train(any_run, overwrite=True, dapl__source_steps=0, dapl__joint_steps=0)
    assert all((any_run / name).read_bytes() == USER_CONTENT for name in names)
    assert (any_run / 'best_so_far.safetensors').read_bytes() == expected
    checkpoints = sorted(path.stem for path in any_run.glob('*.safetensors'))
    assert checkpoints == ['best_so_far', 'damaged', 'zero_shot']
    assert not any((any_run / name).exists() for name in ('report.html', 'evidence/adapted.csv'))
    assert mmreclip.load(any_run).model.domain is None  # the new run's model, not the copy


def test_an_adapter_whose_first_class_is_named_loop_is_no_checkpoint(train, run):
    state = read_checkpoint(run / 'adapted.safetensors')
    state['model']['prompts']['classes'] = ['loop', 'line']
    adapter = {key: state[key] for key in ('name', 'model', 'setup')}
    write_checkpoint(run / 'adapter.safetensors', adapter)
    train(run, overwrite=True)
    assert (run / 'adapter.safetensors').exists()


def test_edited_pseudo_labels_block_overwriting_but_not_resuming_or_the_report(train, run):
    labels = run / 'pseudo_labels.csv'
    labels.write_text(labels.read_text().replace(',', ';'))
    expected = labels.read_bytes()
    with pytest.raises(InputError, match=r'your own pseudo_labels\.csv'):
        train(run, overwrite=True)
    train(run, resume='auto')
    write_report(run)
    assert labels.read_bytes() == expected


def test_edits_in_a_run_without_a_manifest_survive_in_the_log_directory(train, run):
    (run / MANIFEST).unlink()
    labels = run / 'pseudo_labels.csv'
    labels.write_text(labels.read_text().replace(',red,', ',yellow,'))
    expected = labels.read_bytes()
    write_report(run)
    runner = train(run, overwrite=True)
    assert Path(runner.log_dir, 'previous_pseudo_labels.csv').read_bytes() == expected


def test_the_runs_edited_config_can_resume_it_and_is_kept(run):
    config = run / 'config.py'
    config.write_text(config.read_text() + 'save_interval = 7\n')
    expected = config.read_text()
    runner = training.run_training(
        training.load_config(config, {'quiet': True}, run), resume='auto'
    )
    assert config.read_text() == expected
    assert 'save_interval = 7' in Path(runner.log_dir, 'config.py').read_text()


def test_a_file_that_appears_during_training_is_renamed(train, tmp_path):
    hook = IterationCallbackHook(
        5, lambda: (tmp_path / 'pseudo_labels.csv').write_bytes(USER_CONTENT)
    )
    results = train(tmp_path, hook=hook).results
    assert (tmp_path / 'pseudo_labels_user1.csv').read_bytes() == USER_CONTENT
    assert 'pseudo_labels_user1.csv' in results.warnings[-1]
    assert (tmp_path / 'pseudo_labels.csv').read_text().startswith('image,label')


def test_the_old_run_is_intact_until_the_new_one_saves_a_checkpoint(train, any_run):
    expected = read_files(any_run)
    with pytest.raises(ZeroDivisionError):
        train(
            any_run,
            hook=IterationCallbackHook(2, lambda: 1 / 0),
            overwrite=True,
            randomness__seed=1,
        )
    assert read_files(any_run) == expected


def test_a_refused_config_leaves_the_old_run(train, any_run):
    (any_run / 'config.py').write_text('mine = 1')
    expected = read_files(any_run)
    with pytest.raises(InputError, match=r'your own config\.py'):
        train(any_run, overwrite=True)
    assert read_files(any_run) == expected


def test_overwriting_keeps_the_checkpoint_that_the_new_run_loads(train, run):
    with pytest.raises(InputError, match='which this run reads'):
        train(run, overwrite=True, load_from=str(run / 'adapted.safetensors'))


def test_resuming_another_directorys_checkpoint_leaves_the_run(train, run, tmp_path):
    other = tmp_path / 'other'
    train(other, randomness__seed=1)
    expected = read_files(run)
    with pytest.raises(InputError, match='already holds a run'):
        train(run, resume=str(other / 'source_only.safetensors'), randomness__seed=1)
    assert read_files(run) == expected


@pytest.mark.parametrize('stage', ['source_only', 'adapted'])
def test_resuming_into_an_empty_directory_gives_a_usable_run(train, original_run, tmp_path, stage):
    train(tmp_path, resume=str(original_run / f'{stage}.safetensors'))
    assert mmreclip.load(tmp_path).model.domain == 'target'
    assert 'Source only' in write_report(tmp_path).read_text()


def test_resuming_does_not_restart_over_checkpoints_that_cannot_be_read(train, run, monkeypatch):
    expected = read_files(run)
    monkeypatch.setattr('mmreclip.storage.checkpoint.VERSION', 0)
    with pytest.raises(InputError, match='newer mmreclip'):
        train(run, resume='auto')
    assert read_files(run) == expected


def test_the_report_replaces_only_its_own_page(any_run):
    write_report(any_run)
    (any_run / 'report.html').write_bytes(USER_CONTENT)
    with pytest.raises(InputError, match=r'your own report\.html'):
        write_report(any_run)
    assert (any_run / 'report.html').read_bytes() == USER_CONTENT


def test_a_users_results_file_is_no_run(tmp_path):
    (tmp_path / 'results.json').write_text('{"mine": 1}')
    with pytest.raises(InputError, match=r'no results\.json of mmreclip'):
        write_report(tmp_path)


def test_testing_replaces_only_its_own_outputs(tiny, train, tmp_path):
    def run_evaluation(**paths):
        paths = {key: str(tmp_path / name) for key, name in paths.items()}
        return training.run_test(build_tiny_config(tiny, 'dapl', tmp_path / 'work'), **paths)

    for _ in range(2):
        run_evaluation(out='out.csv', show_dir='drawn')
    results = tmp_path / 'work/results.json'
    assert list(json.loads(results.read_text())['stages']) == ['zero_shot']
    drawn = next(tmp_path.glob('drawn/*/*.jpg'))
    for path in (results, tmp_path / 'out.csv', drawn):
        path.write_bytes(path.read_bytes() + b'\n')
    expected = {path: path.read_bytes() for path in (results, tmp_path / 'out.csv', drawn)}
    assert Path(run_evaluation().log_dir, 'results.json').exists()
    with pytest.raises(InputError, match='--out would replace'):
        run_evaluation(out='out.csv')
    with pytest.raises(InputError, match='--show-dir would replace'):
        run_evaluation(show_dir='drawn')
    with pytest.raises(InputError, match='input directory'):
        run_evaluation(show_dir=tiny / 'shifted/drawn')
    assert {path: path.read_bytes() for path in expected} == expected


def test_training_may_follow_a_test_in_the_same_directory(tiny, train, tmp_path):
    training.run_test(build_tiny_config(tiny, 'dapl', tmp_path))
    assert train(tmp_path).results.finished == 'adapted'


def test_a_crash_between_recording_and_renaming_leaves_the_file_owned(tmp_path, monkeypatch):
    path, temporary = tmp_path / 'output', tmp_path / 'temporary'
    temporary.write_text('first')
    Manifest(tmp_path / MANIFEST).publish(temporary, path)
    monkeypatch.setattr(Path, 'replace', lambda *_: 1 / 0)
    for content in ('second', 'third'):
        temporary.write_text(content)
        with pytest.raises(ZeroDivisionError):
            Manifest(tmp_path / MANIFEST).publish(temporary, path)
    assert Manifest(tmp_path / MANIFEST).is_unchanged(path)
