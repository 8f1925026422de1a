"""The stage names, scores and settings that a run records."""

import pytest
import torch

from mmreclip import InputError
from mmreclip.apis import training
from mmreclip.report import write_report
from mmreclip.storage import run_identity
from mmreclip.storage.results import Results
from mmreclip.utils.device import get_device
from tests.classification.tiny import build_tiny_config
from tests.engine.test_interruptions import interrupt_run


@pytest.mark.parametrize('method', ['dapl', 'reclip'])
def test_a_loaded_checkpoints_score_is_not_called_zero_shot(tiny, tmp_path, method):
    first = training.run_training(build_tiny_config(tiny, method, tmp_path / 'first')).results
    checkpoint = str(tmp_path / 'first/adapted.safetensors')
    second = training.run_training(
        build_tiny_config(tiny, method, tmp_path / 'second', load_from=checkpoint)
    )
    assert 'zero_shot' not in second.results.stages
    assert second.results.stages['loaded'] == first.stages['adapted']
    page = write_report(tmp_path / 'second').read_text()
    assert 'zero-shot' not in page.lower()
    assert 'Before and after' in page


def test_the_score_table_names_the_data_and_its_image_count(tiny, tmp_path):
    table = training.run_test(build_tiny_config(tiny, 'dapl', tmp_path)).results.format_table()
    assert table.splitlines()[0] == f'Scored on 48 images in {tiny / "shifted"}'


@pytest.mark.parametrize(
    'before', [dict(val_dataloader=None), dict(val_dataloader__dataset__path='clean')]
)
def test_scores_on_other_validation_data_are_not_mixed_after_resuming(tiny, tmp_path, before):
    interrupt_run(tiny, tmp_path, lambda: 1 / 0, ZeroDivisionError, **before)
    results = training.run_training(
        build_tiny_config(tiny, 'dapl', tmp_path), resume='auto'
    ).results
    assert list(results.stages) == ['adapted']
    assert results.protocol['evaluation']['path'] == str(tiny / 'shifted')
    assert 'Only the remaining stages' in results.warnings[-1]


@pytest.mark.parametrize(
    ('scores', 'is_regression'),
    [((78, 66, 70), True), ((78, 66, 78), False), ((78, 90, 77.99), False)],
)
def test_only_a_final_score_below_the_initial_one_is_a_regression(scores, is_regression):
    names = 'zero_shot', 'source_only', 'adapted'
    stages = {name: dict(score=score) for name, score in zip(names, scores, strict=True)}
    message = Results('AP50', stages, finished='adapted').describe_regression()
    assert bool(message) == is_regression


@pytest.mark.parametrize(
    ('version', 'added', 'is_compared'),
    [
        (1, {'optim_wrapper.clip_grad': dict(max_norm=1)}, False),
        (1, {'model.bbox_head': dict(loss_weight=2)}, False),
        (1, {'model.bbox_head.loss_weight': 2}, False),
        (1, {'dapl.teacher': 'ema'}, True),
        (1, {'optim_wrapper.optimizer.eps': 0.1}, True),
        (1, {'model.vfr': False}, True),
        (1, {'seed': 1}, True),
        (run_identity.VERSION, {'optim_wrapper.clip_grad': dict(max_norm=1)}, True),
    ],
)
def test_a_key_is_compared_if_the_checkpoints_release_recorded_it(version, added, is_compared):
    state = dict(run=dict(seed=0), **({} if version == 1 else dict(identity_version=version)))
    changed_key = run_identity.find_changed_key(state, {'seed': 0, **added})
    assert changed_key == (next(iter(added)) if is_compared else None)


def test_a_removed_setting_counts_as_changed():
    assert run_identity.find_changed_key(dict(run={'dapl.guard': True}), {}) == 'dapl.guard'


def test_mmengines_choice_of_mps_is_not_followed(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr('mmengine.device.utils.DEVICE', 'mps')
    monkeypatch.setattr(torch.cuda, 'is_available', lambda: False)
    runner = training.run_training(build_tiny_config(tiny, 'dapl', tmp_path))
    assert {parameter.device.type for parameter in runner.model.parameters()} == {'cpu'}


@pytest.mark.parametrize('name', ['gpu', 'cuda:99'])
def test_an_unavailable_device_is_named(name):
    with pytest.raises(InputError, match=name):
        get_device(name)


def test_the_score_table_keeps_fractions_and_names_the_papers_weights():
    results = Results('AP50', paper=dict(adapted=dict(score=52.2, weights='GLIP-L')))
    results.add_stage('adapted', {'AP50': 0.52, 'mAP': 31.24, 'coco/bbox_mAP': 0.312}, ())
    lines = results.format_table().splitlines()
    rows = [line.replace('│', ' ').replace('|', ' ').split() for line in lines]
    assert ['AP50,', 'all', '0.5', '52.2'] in rows
    assert ['mAP', '31.2', '-'] in rows
    assert ['coco/bbox_mAP', '0.312', '-'] in rows
    assert lines[-1] == "The paper's adapted score is from GLIP-L."
