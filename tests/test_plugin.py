"""A user's registered components, and mmengine's own settings, work from a config."""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mmreclip
from mmreclip.apis import training
from mmreclip.classification import ClassificationRunner
from mmreclip.detection import DetectionRunner
from mmreclip.engine.config.serialization import format_config
from mmreclip.storage.results import Results
from tests import example_plugin
from tests.classification.tiny import build_tiny_config
from tests.paths import ROOT
from tests.processes import ENV, write_config
from tests.toy import are_states_equal, build_toy_config, read_trained_weights

COSINE = [dict(type='CosineAnnealingLR')]
TENSORBOARD = dict(vis_backends=[dict(type='TensorboardVisBackend')])
PLUGIN_CONFIG = f"""
_base_ = 'base.py'
custom_imports = dict(imports=['mmreclip.detection', 'my_plugin'])
model = dict(type='RegularizedGLIP', penalty=0.1)
dapl = dict(
    labeller=dict(type='TopBoxPseudoLabeler'),
    target_view=[dict(type='RecordPaths', log_path='paths.txt')],
)
train_dataloader = dict(dataset=dict(type='FirstTenImages'))
val_evaluator = [dict(type='CocoMetric', metric='bbox'), dict(type='LabelCount')]
custom_hooks = [dict(type='RecordLearningRates', log_path='rates.txt')]
default_hooks = dict(logger=dict(interval=1))
param_scheduler = {COSINE}
train_cfg = dict(val_interval=2)
visualizer = {TENSORBOARD}
"""


def compute_cosine_rates(base_rate, step_count):
    return [base_rate * (1 + math.cos(math.pi * k / step_count)) / 2 for k in range(step_count)]


def read_scalars(work_dir):
    (path,) = work_dir.rglob('events.out.tfevents.*')
    events = EventAccumulator(str(path)).Reload()
    return {tag: [each.value for each in events.Scalars(tag)] for tag in events.Tags()['scalars']}


@pytest.fixture(scope='module')
def project(toy, tmp_path_factory):
    """A directory outside the package, after `tools/train.py` has run its plugin's config."""
    directory = tmp_path_factory.mktemp('plugin')
    shutil.copy(example_plugin.__file__, directory / 'my_plugin.py')
    cfg = build_toy_config(toy, 'run', validate=True, dapl__teacher='offline')
    write_config(cfg, directory / 'base.py')
    (directory / 'config.py').write_text(PLUGIN_CONFIG)
    environment = dict(ENV, PYTHONPATH=f'{ENV["PYTHONPATH"]}:{directory}')
    command = [sys.executable, ROOT / 'tools/train.py', 'config.py']
    subprocess.run(command, cwd=directory, env=environment, check=True)
    return directory


def test_the_plugins_model_labeler_transform_and_dataset_train(project):
    results = Results.read(project / 'run')
    assert results.protocol['source']['images'] == 10
    assert sum(results.pseudo_labels['offline'].values()) == results.protocol['target']['images']
    paths = (project / 'paths.txt').read_text().split()
    assert [Path(path).parent.name for path in paths] == ['foggy'] * 8
    assert read_scalars(project / 'run')['loss_penalty'][-1] > 0
    assert type(mmreclip.load(project / 'run').model) is example_plugin.RegularizedGLIP


def test_each_stage_follows_the_cosine_schedule(project):
    expected = compute_cosine_rates(3e-3, 3) + compute_cosine_rates(3e-3, 4)
    assert np.loadtxt(project / 'rates.txt').tolist() == pytest.approx(expected)


def test_other_metrics_are_computed_beside_ap50(project, toy):
    scores = Results.read(project / 'run').stages['adapted']
    assert scores['score'] > 0
    assert 100 * scores['coco/bbox_mAP_50'] == pytest.approx(scores['score'], abs=0.1)
    labels = json.loads(Path(toy['data_root'], 'foggy_val/labels.json').read_text())
    assert scores['count/labels'] == len(labels['annotations'])


def test_val_interval_scores_reach_the_results_and_tensorboard(project):
    results = Results.read(project / 'run')
    assert [step for step, _ in results.validation] == [2, 4, 6]
    expected = [score for _, score in results.validation]
    expected += [stage['score'] for stage in results.stages.values()]
    assert sorted(read_scalars(project / 'run')['val/AP50']) == pytest.approx(sorted(expected))


def test_a_classifier_plugin_trains_with_a_metric_and_tensorboard(tiny, tmp_path):
    cfg = build_tiny_config(
        tiny,
        'dapl',
        tmp_path,
        model__type='UniformCLIP',
        dapl__labeller=dict(type='FirstClassPseudoLabeler'),
        train_dataloader__dataset__type='EveryOtherImage',
        val_evaluator=[dict(average='classes'), dict(type='LabelCount')],
        visualizer=TENSORBOARD,
    )
    results = training.run_training(cfg).results
    assert results.protocol['source']['images'] == 24
    assert list(results.pseudo_labels['offline'].values()) == [48, 0, 0, 0]
    assert results.stages['adapted']['count/labels'] == 48
    assert read_scalars(tmp_path)['val/accuracy'] == [25.0] * 3
    assert mmreclip.load(tmp_path)(tiny / 'clean/red/red00.png').score == 0.25


def test_reclips_epochs_share_one_schedule_that_resumes_exactly(tiny, tmp_path):
    def build_config(name):
        hook = dict(type='RecordLearningRates', log_path=str(tmp_path / f'{name}.txt'))
        options = dict(param_scheduler=COSINE, custom_hooks=[hook], save_interval=2)
        return build_tiny_config(tiny, 'reclip', tmp_path / name, **options)

    training.run_training(build_config('whole'))
    training.run_training(
        build_config('resumed'), resume=str(tmp_path / 'whole/iter_5.safetensors')
    )
    expected = compute_cosine_rates(1e-3, 6)
    assert np.loadtxt(tmp_path / 'whole.txt').tolist() == pytest.approx(expected)
    assert float(np.loadtxt(tmp_path / 'resumed.txt')) == pytest.approx(expected[-1])
    paths = (tmp_path / name / 'adapted.safetensors' for name in ('whole', 'resumed'))
    assert are_states_equal(*map(read_trained_weights, paths))


def test_val_interval_does_not_change_the_weights(toy, tmp_path):
    for name, options in (('plain', {}), ('scored', dict(train_cfg__val_interval=1))):
        training.run_training(build_toy_config(toy, tmp_path / name, validate=True, **options))
    paths = (tmp_path / name / 'adapted.safetensors' for name in ('plain', 'scored'))
    assert are_states_equal(*map(read_trained_weights, paths))


def test_resolution_leaves_its_argument_alone_and_is_idempotent(toy, tiny, tmp_path):
    cases = {
        DetectionRunner: build_toy_config(
            toy, tmp_path, True, recipe='robust', image_size=(64, 32)
        ),
        ClassificationRunner: build_tiny_config(tiny, 'dapl', tmp_path, recipe='robust'),
    }
    for runner_class, cfg in cases.items():
        original = format_config(cfg.to_dict())
        resolved = runner_class.resolve_config(cfg)
        assert format_config(cfg.to_dict()) == original != format_config(resolved.to_dict())
        assert runner_class.resolve_config(resolved).to_dict() == resolved.to_dict()
