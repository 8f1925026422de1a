"""`mmreclip evaluate` and `mmreclip.evaluate`."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch
from scipy import stats

import mmreclip
from mmreclip.demo.scenes import write_scenes
from mmreclip.storage.checkpoint import read_checkpoint
from mmreclip.storage.results import Results
from mmreclip.storage.run_checkpoint import Checkpoint
from mmreclip.utils.csv_files import read_csv
from tests.cli.conftest import SPECIAL_CHARACTER_NAMES, run_cli
from tests.detection.transformers_models import get_model_directory
from tests.paths import ROOT


def assert_stages_equal(actual, run, names):
    expected = Results.read(run).stages
    assert list(actual) == list(names)
    for name in names:
        for key, value in expected[name].items():
            assert actual[name][key] == pytest.approx(value), (name, key)


def test_a_detectors_scores_equal_those_of_its_run(detector_run, tmp_path, capsys):
    out = tmp_path / 'scores.json'
    run_cli('evaluate', detector_run, detector_run.parent / 'foggy_val', '--out', out)
    content = json.loads(out.read_text())
    assert content.keys() > json.loads((detector_run / 'results.json').read_text()).keys()
    assert_stages_equal(content['stages'], detector_run, ['zero_shot', 'adapted'])
    output = capsys.readouterr().out
    for metric, key in (('AP50', 'score'), ('mAP', 'mAP')):
        before, after = (stage[key] for stage in content['stages'].values())
        difference = content['differences'][metric]
        assert difference['value'] == pytest.approx(after - before)
        assert difference['lower'] < difference['value'] < difference['upper']
        assert f'{metric}: {after - before:+.1f} points, 95% interval' in output


def test_loader_workers_give_the_same_scores(detector_run, monkeypatch):
    monkeypatch.setattr('mmreclip.apis.evaluation.count_loader_workers', lambda device: 1)
    results = mmreclip.evaluate(detector_run, detector_run.parent / 'foggy_val')
    assert_stages_equal(results.stages, detector_run, ['zero_shot', 'adapted'])


def test_a_closed_head_is_scored_on_the_adapted_classes_as_in_its_run(tmp_path, tmp_path_factory):
    write_scenes(tmp_path / 'images', 3, seed=0)
    (tmp_path / 'images/labels.json').unlink(missing_ok=True)
    keywords = dict(
        target=tmp_path / 'images',
        model=get_model_directory('detr', tmp_path_factory),
        classes=['bus', 'car'],
    )
    # The weights are random, so only the model's own boxes give a score above 0.
    base = mmreclip.adapt('detector', work_dir=tmp_path / 'base', recipe='zero-shot', **keywords)
    run_cli('predict', base.work_dir, tmp_path / 'images', '--out', tmp_path / 'boxes.json')
    data = dict(val=tmp_path / 'boxes.json', min_score=0)
    options = {'dapl.joint_steps': 2, 'dapl.guard': False}
    run = mmreclip.adapt(
        'detector', work_dir=tmp_path / 'run', cfg_options=options, **keywords, **data
    )
    results = mmreclip.evaluate(run, data['val'], min_score=0)
    assert_stages_equal(results.stages, run.work_dir, ['zero_shot', 'adapted'])
    assert results.differences['mAP'].value < 0 < results.score


def test_an_adapters_interval_is_that_of_its_predictions(dapl_run, tmp_path):
    state = read_checkpoint(dapl_run / 'source_only.safetensors')
    weight = state['model']['weights']['ptt.weight']
    weight += 0.1 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    adapter, data = tmp_path / 'adapter.safetensors', dapl_run.parent / 'shifted'
    Checkpoint(adapter, state).export_adapter(adapter)
    results = mmreclip.evaluate(adapter, data)
    rows = read_csv(dapl_run / 'predictions/zero_shot.csv')
    predictions = mmreclip.load(adapter)([dapl_run / 'predictions' / row['image'] for row in rows])
    before = np.array([row['label'] == row['truth'] for row in rows], float)
    after = np.array([each.label == each.path.parent.name for each in predictions], float)
    assert (results.zero_shot_score, results.score) == pytest.approx(
        (100 * before.mean(), 100 * after.mean())
    )
    assert (before != after).any()
    expected = stats.bootstrap([100 * (after - before)], np.mean, method='percentile', rng=0)
    actual = results.differences['accuracy']
    assert actual.value == pytest.approx(results.score - results.zero_shot_score)
    assert (actual.lower, actual.upper) == pytest.approx(
        expected.confidence_interval, abs=101 / len(before)
    )


@pytest.mark.parametrize('name', ['source_only', 'adapted'])
def test_a_checkpoint_is_scored_under_its_own_name(dapl_run, name):
    results = mmreclip.evaluate(dapl_run / f'{name}.safetensors', dapl_run.parent / 'shifted')
    assert_stages_equal(results.stages, dapl_run, ['zero_shot', name])


def test_reclips_zero_shot_score_is_the_base_models(reclip_run, dapl_run):
    results = mmreclip.evaluate(reclip_run, dapl_run.parent / 'shifted')
    predictions = mmreclip.load(reclip_run)(dapl_run.parent / 'shifted')
    expected = 100 * np.mean([each.label == each.path.parent.name for each in predictions])
    assert results.score == pytest.approx(expected)
    assert results.zero_shot_score == Results.read(dapl_run).stages['zero_shot']['score']


@pytest.mark.parametrize('is_loaded', [False, True])
def test_a_run_without_training_is_compared_only_if_it_loaded_a_checkpoint(
    classifier_arguments, dapl_run, tmp_path, monkeypatch, is_loaded
):
    monkeypatch.chdir(dapl_run)
    flags = ['--source', '../clean', '--work-dir', tmp_path, '--cfg-options']
    options = ['dapl.source_steps=0', 'dapl.joint_steps=0']
    options += ['load_from=adapted.safetensors'] * is_loaded
    run_cli(*classifier_arguments[1], *flags, *options)
    results = mmreclip.evaluate(tmp_path, '../shifted')
    expected = Results.read(dapl_run).stages['adapted' if is_loaded else 'zero_shot']['score']
    assert list(results.stages) == ['zero_shot', 'loaded'][: 1 + is_loaded]
    assert (results.score, bool(results.differences)) == (expected, is_loaded)


def test_the_data_flags_select_the_images_the_column_and_the_merged_class(dapl_run, tmp_path):
    images = dapl_run.parent / 'shifted'
    with (tmp_path / 'labels.csv').open('w', newline='') as file:
        rows = [
            (path.relative_to(images), 'x', path.parent.name.replace('blue_thing', 'navy'))
            for path in images.glob('*/*.png')
        ]
        csv.writer(file).writerows([('image', 'label', 'verified'), *rows])
    flags = ['--images', images, '--label-column', 'verified', '--merge', 'navy=blue_thing']
    run_cli('evaluate', dapl_run, tmp_path / 'labels.csv', *flags, '--out', tmp_path / 'out.json')
    stages = json.loads((tmp_path / 'out.json').read_text())['stages']
    assert_stages_equal(stages, dapl_run, ['zero_shot', 'adapted'])


def test_scored_boxes_are_labels_only_from_min_score_on(detector_run, tmp_path):
    path = shutil.copytree(detector_run.parent / 'foggy_val', tmp_path / 'data') / 'labels.json'
    content = json.loads(path.read_text())
    for index, annotation in enumerate(content['annotations']):
        annotation['score'] = 0.9 if index < 5 else 0.1
    path.write_text(json.dumps(content))
    with pytest.raises(mmreclip.InputError, match='--min-score'):
        mmreclip.evaluate(detector_run, path)
    results = mmreclip.evaluate(detector_run, path, min_score=0.5)
    assert sum(results.protocol['evaluation']['per_class'].values()) == 5


def test_images_given_as_target_labels_are_left_out_even_as_renamed_copies(
    detector_arguments, tmp_path
):
    directory, arguments = detector_arguments
    content = json.loads((directory / 'foggy_val/labels.json').read_text())

    def write_dataset(name, images, prefix=''):
        (tmp_path / name).mkdir()
        for image in images:
            source = directory / 'foggy_val' / image['file_name']
            shutil.copy(source, tmp_path / name / f'{prefix}{source.name}')
        ids = {image['id'] for image in images}
        subset = dict(
            content,
            images=[dict(each, file_name=prefix + each['file_name']) for each in images],
            annotations=[each for each in content['annotations'] if each['image_id'] in ids],
        )
        (tmp_path / name / 'labels.json').write_text(json.dumps(subset))
        return tmp_path / name

    target = write_dataset('target', content['images'][:3])
    flags = ['--target', target, '--target-labels', target / 'labels.json']
    classes = ','.join(SPECIAL_CHARACTER_NAMES)
    run_cli(*arguments, *flags, '--classes', classes, '--work-dir', tmp_path / 'run')
    run_cli('export', tmp_path / 'run', '--out', adapter := tmp_path / 'adapter.safetensors')
    actual = mmreclip.evaluate(adapter, write_dataset('all', content['images'][:8], 'copy_'))
    expected = mmreclip.evaluate(adapter, write_dataset('others', content['images'][3:8]))
    assert (actual.stages, actual.differences) == (expected.stages, expected.differences)
    assert '3 of the 8 images were trained on through --target-labels' in repr(actual)
    with pytest.raises(mmreclip.InputError, match=r'All 3 images .* were trained on'):
        mmreclip.evaluate(adapter, target)


def test_scores_on_the_source_and_on_few_images_have_warnings(dapl_run, tmp_path):
    assert "is the run's source" in repr(mmreclip.evaluate(dapl_run, dapl_run.parent / 'clean'))
    for name in SPECIAL_CHARACTER_NAMES[:2]:
        shutil.copytree(dapl_run.parent / 'shifted' / name, tmp_path / name)
    (warning,) = mmreclip.evaluate(dapl_run, tmp_path).warnings
    assert warning.endswith('too narrow, and this data has 24.')


@pytest.mark.parametrize(
    ('flags', 'message'),
    [
        (['--out', 'scores.csv'], 'must name a .json file'),
        (['--out', ROOT / 'tests/formats/v1/runs/scores.json'], 'exists already'),
        (['--out', 'results.json', '--overwrite'], 'belongs to the data or to the run'),
        (['--min-score', '0.5'], 'applies to a detector'),
        (['--label-column', 'kind'], 'table'),
        (['--merge', 'blue_thing=blue_thin'], "Did you mean 'blue_thing'"),
        (['--device', 'gpu'], "--device cannot be 'gpu'"),
        (['--device', 'cuda:99'], 'is not available'),
    ],
)
def test_bad_flags_give_one_message(dapl_run, monkeypatch, flags, message):
    monkeypatch.chdir(dapl_run)
    with pytest.raises(SystemExit, match=f'^error: .*{message}'):
        run_cli('evaluate', '.', '../shifted', *flags)
