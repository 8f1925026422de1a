"""DaPL's three stages on the toy problem."""

import gc
import json
import shutil
from pathlib import Path

import psutil
import pytest
import torch
from mmengine.hooks import Hook
from PIL import Image

from mmreclip import InputError
from mmreclip.apis import training
from mmreclip.detection.datasets import transforms
from mmreclip.errors import DivergedError
from mmreclip.methods.mean_teacher import MeanTeacher
from mmreclip.storage.checkpoint import read_checkpoint
from tests.toy import are_states_equal, build_toy_config, read_trained_weights

TEACHERS = ['offline', 'ema']


def run_training(toy, work_dir, hook=None, **options):
    runner = training.build_runner(build_toy_config(toy, work_dir, **options))
    if hook:
        runner.register_hook(hook)
    runner.train()
    return runner


@pytest.fixture(scope='module')
def finished_run(toy, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp('finished_run')
    run_training(toy, work_dir, validate=True, dapl__source_steps=20, dapl__joint_steps=80)
    return work_dir


def test_adaptation_learns_and_is_recorded(finished_run):
    results = json.loads((finished_run / 'results.json').read_text())
    stages = results['stages']
    assert results['metric'] == 'AP50'
    assert list(stages) == ['zero_shot', 'source_only', 'adapted']
    assert list(stages['adapted']['per_class']) == ['car', 'person', 'bus']
    assert stages['adapted']['score'] > stages['zero_shot']['score'] + 2
    assert results['protocol']['evaluation']['images'] == 30
    assert 'IoU 0.5' in results['protocol']['rule']
    assert results['pseudo_labels']['offline']['car'] > 0
    assert results['seed'] == 0
    assert results['versions']['torch']
    assert not [path for path in finished_run.rglob('*') if path.suffix in ('.pth', '.pkl')]


def test_testing_a_checkpoint_gives_the_runs_boxes_and_leaves_its_results(finished_run, tmp_path):
    before = (finished_run / 'results.json').read_text()
    for stage in ('source_only', 'adapted'):
        cfg = training.load_config(finished_run / 'config.py', {}, finished_run)
        training.run_test(
            cfg,
            str(finished_run / f'{stage}.safetensors'),
            str(tmp_path / 'out.json'),
            str(tmp_path / 'drawn'),
        )
        actual, expected = (
            json.loads(p.read_text())
            for p in (tmp_path / 'out.json', finished_run / f'predictions/{stage}.json')
        )
        assert actual['annotations'] == expected['annotations'] != []
    assert len(list((tmp_path / 'drawn').iterdir())) == 30
    assert (finished_run / 'results.json').read_text() == before


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (
            {'model.classes': ['bus', 'car', 'person']},
            r"model.classes was \['car', 'person', 'bus'\]",
        ),
        ({'model.target_domain': 'clear'}, "model.target_domain was 'foggy'"),
        ({'model.weights': 'random'}, 'other base weights'),
        ({'model.vfr': False}, 'does not fit'),
    ],
)
def test_a_checkpoint_refuses_another_model(finished_run, tmp_path, options, message):
    cfg = training.load_config(finished_run / 'config.py', options, tmp_path)
    with pytest.raises(InputError, match=message):
        training.run_test(cfg, str(finished_run / 'adapted.safetensors'))


def test_a_finished_run_is_not_overwritten_by_default(toy, tmp_path):
    run_training(toy, tmp_path)
    before = (
        read_trained_weights(tmp_path / 'adapted.safetensors'),
        (tmp_path / 'config.py').read_text(),
    )
    with pytest.raises(InputError, match='already holds a run'):
        run_training(toy, tmp_path, randomness__seed=1)
    assert are_states_equal(before[0], read_trained_weights(tmp_path / 'adapted.safetensors'))
    assert before[1] == (tmp_path / 'config.py').read_text()
    run_training(toy, tmp_path, randomness__seed=1, overwrite=True)
    assert not are_states_equal(before[0], read_trained_weights(tmp_path / 'adapted.safetensors'))


class DomainRecorderHook(Hook):
    priority = 'LOW'

    def __init__(self):
        self.domains = {}

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        for sample in data_batch['data_samples']:
            key = runner.stage.name, Path(sample.img_path).parent.name
            self.domains.setdefault(key, set()).add(sample.domain)


@pytest.mark.parametrize('teacher', TEACHERS)
def test_stage_1_is_agnostic_and_stage_3_names_each_domain(toy, tmp_path, teacher):
    hook = DomainRecorderHook()
    runner = run_training(toy, tmp_path, hook, dapl__teacher=teacher)
    assert hook.domains == {
        ('source_only', 'clear'): {None},
        ('adapted', 'clear'): {'source'},
        ('adapted', 'foggy'): {'target'},
    }
    assert read_checkpoint(tmp_path / 'source_only.safetensors')['model']['domain'] is None
    assert runner.unwrapped_model.domain == 'target'


def test_the_source_only_baseline_takes_as_many_steps_and_no_target_image(toy, tmp_path):
    hook = DomainRecorderHook()
    runner = run_training(toy, tmp_path, hook, validate=True, dapl__target=None)
    assert hook.domains == {('stage_1', 'clear'): {None}, ('source_only', 'clear'): {None}}
    assert runner.iter == 7
    assert list(runner.results.stages) == ['zero_shot', 'source_only']


def test_without_a_source_it_adapts_from_the_class_names(toy, tmp_path):
    hook = DomainRecorderHook()
    run_training(toy, tmp_path, hook, validate=True, train_dataloader__dataset=None)
    assert hook.domains == {('adapted', 'foggy'): {'target'}}


@pytest.mark.parametrize('teacher', TEACHERS)
def test_permuting_the_targets_labels_changes_no_weight(toy, tmp_path, teacher):
    data = Path(shutil.copytree(Path(toy['data_root'], 'foggy_val'), tmp_path / 'data'))
    labeled = dict(type='LabelledImages', path=str(data))
    options = dict(
        validate=True,
        dapl__target=labeled,
        val_dataloader__dataset__path=str(data),
        dapl__teacher=teacher,
    )
    first = run_training(toy, tmp_path / 'first', **options)
    content = json.loads((data / 'labels.json').read_text())
    for annotation in content['annotations']:
        annotation.update(
            category_id=annotation['category_id'] % 3 + 1, image_id=annotation['image_id'] % 30 + 1
        )
    (data / 'labels.json').write_text(json.dumps(content))
    second = run_training(toy, tmp_path / 'second', **options)
    assert first.results.stages != second.results.stages
    assert are_states_equal(
        *(
            read_trained_weights(tmp_path / run / 'adapted.safetensors')
            for run in ('first', 'second')
        )
    )


@pytest.mark.parametrize('teacher', TEACHERS)
def test_a_run_without_pseudo_labels_warns_with_the_cause(toy, tmp_path, teacher):
    results = run_training(
        toy, tmp_path, dapl__teacher=teacher, dapl__labeller__threshold=1.0
    ).results
    assert results.pseudo_labels['offline'] == dict(car=0, person=0, bus=0)
    assert (
        'No pseudo-labels (offline): no box reached dapl.labeller.threshold' in results.warnings[0]
    )
    assert (len(results.warnings) > 1) == (teacher == 'ema')


def test_portrait_and_landscape_images_share_batches(toy, tmp_path):
    (tmp_path / 'upright').mkdir()
    for path in sorted(Path(toy['data_root'], 'foggy').iterdir())[:3]:
        Image.open(path).rotate(90, expand=True).save(tmp_path / 'upright' / path.name)
    assert run_training(toy, tmp_path / 'run', dapl__target=str(tmp_path / 'upright')).iter == 7


def test_the_teacher_updates_once_per_optimizer_step(toy, tmp_path, monkeypatch):
    momenta = []
    monkeypatch.setattr(MeanTeacher, 'update', lambda self, momentum: momenta.append(momentum))
    runner = run_training(
        toy, tmp_path, optim_wrapper__accumulative_counts=3, dapl__average_over=1.0
    )
    assert runner.iter == 21
    assert momenta == pytest.approx([1 - 1 / 3] * 3 + [1 - 1 / 4] * 4)


class CrashHook(Hook):
    def __init__(self, crash_index):
        self.crash_index = crash_index

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if batch_idx == self.crash_index:
            raise MemoryError


@pytest.mark.parametrize(
    ('teacher', 'crash_index'), [('ema', 2), ('ema', 3), ('ema', 5), ('offline', 5)]
)
def test_resuming_keeps_the_teacher_and_reads_no_skipped_image(
    toy, tmp_path, monkeypatch, teacher, crash_index
):
    options = dict(save_interval=1, dapl__teacher=teacher, dapl__average_over=1.0)
    run_training(toy, tmp_path / 'uninterrupted', **options)
    with pytest.raises(MemoryError):
        run_training(toy, tmp_path / 'resumed', CrashHook(crash_index), **options)
    reads, read = [], transforms.read_image
    monkeypatch.setattr(transforms, 'read_image', lambda path: reads.append(path) or read(path))
    run_training(toy, tmp_path / 'resumed', resume=True, **options)
    # Stage 2 reads the 30 target images, and so does the sample at the end.
    assert len(reads) == 4 * (7 - crash_index) + (60 if crash_index <= 3 else 30)
    assert are_states_equal(
        *(
            read_trained_weights(tmp_path / run / 'adapted.safetensors')
            for run in ('uninterrupted', 'resumed')
        )
    )


class NaNGradientHook(Hook):
    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if batch_idx == 5:
            runner.unwrapped_model.ptt.bias.register_hook(lambda grad: grad * torch.nan)


def test_a_nan_reaches_neither_the_teacher_nor_a_checkpoint(toy, tmp_path):
    runner = training.build_runner(build_toy_config(toy, tmp_path, save_interval=1))
    runner.register_hook(NaNGradientHook())
    with pytest.raises(DivergedError, match="step 3 of stage 'adapted'"):
        runner.train()
    states = [read_checkpoint(path) for path in tmp_path.glob('*.safetensors')]
    assert max(state['loop']['iter'] for state in states) == 5
    stored = [part for s in states for part in (s['model']['weights'], s['method']['student'])]
    assert all(
        v.isfinite().all()
        for part in [runner.method.teacher.weights, *stored]
        for v in part.values()
    )


class MemoryHook(Hook):
    def __init__(self):
        self.readings = []

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        if batch_idx in (100, 1099):
            gc.collect()
            tensors = sum(issubclass(type(each), torch.Tensor) for each in gc.get_objects())
            self.readings.append((psutil.Process().memory_info().rss / 2**20, tensors))


def test_memory_is_constant_over_a_thousand_steps(toy, tmp_path):
    hook = MemoryHook()
    run_training(toy, tmp_path, hook, dapl__joint_steps=1100, train_dataloader__batch_size=2)
    (early_mb, early_tensors), (late_mb, late_tensors) = hook.readings
    assert late_tensors < early_tensors + 50  # a point of the loss curve holds up to 22
    assert late_mb < early_mb + 20  # keeping each step's images would take 370 MB
