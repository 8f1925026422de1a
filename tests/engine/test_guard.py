"""A stage that fails its checks is rolled back with a warning. A valid stage is kept."""

import pytest

import mmreclip
from mmreclip.apis import training
from tests.classification.tiny import build_tiny_config, write_domain
from tests.toy import are_states_equal, build_toy_config, read_trained_weights


def train_robust(tiny, directory, **options):
    defaults = dict(dapl__source_steps=20, dapl__joint_steps=20, model__target_domain=None)
    options = {**defaults, **options}
    return training.run_training(
        build_tiny_config(tiny, 'dapl', directory, recipe='robust', **options)
    ).results


def test_a_valid_stage_is_kept_and_improves_accuracy(tiny, tmp_path):
    write_domain(tmp_path / 'target', 2, shift=38, per_class=40)
    options = dict(train_dataloader__dataset=None, dapl__target__path=str(tmp_path / 'target'))
    results = train_robust(tiny, tmp_path / 'run', optim_wrapper__optimizer__lr=0.01, **options)
    assert results.guard == {'adapted': dict(delivered='adapted', faults=[])}
    assert list(results.stages) == ['zero_shot', 'adapted']
    assert results.stages['adapted']['score'] > results.stages['zero_shot']['score'] + 5


def test_a_small_target_restores_stage_1_and_saves_the_rejected_model(tiny, tmp_path):
    small_target = dict(_delete_=True, type='BareImages', path='shifted/red')
    results = train_robust(tiny, tmp_path, dapl__target=small_target)
    assert 'only 12 images' in results.warnings[-1]
    assert list(results.stages) == ['zero_shot', 'source_only', 'last', 'adapted']
    assert results.stages['adapted'] == results.stages['source_only']
    source_only, last, delivered = (
        read_trained_weights(tmp_path / f'{name}.safetensors')
        for name in ('source_only', 'last', 'adapted')
    )
    assert are_states_equal(delivered, source_only)
    assert not are_states_equal(delivered, last)
    assert mmreclip.load(tmp_path).model.domain is None
    assert mmreclip.load(tmp_path / 'last.safetensors').model.domain == 'target'
    train_robust(tiny, tmp_path, overwrite=True)
    assert not (tmp_path / 'last.safetensors').exists()


def test_a_target_with_few_of_the_classes_gives_the_zero_shot_model(tiny, tmp_path):
    names = ['blue_thing', 'GreenThing', 'red', 'yellow', *(f'thing {n}' for n in range(60))]
    results = train_robust(tiny, tmp_path, model__classes=names, train_dataloader__dataset=None)
    assert 'of the 64 classes' in results.warnings[-1]
    assert results.guard['adapted']['delivered'] == 'zero_shot'


@pytest.mark.parametrize(
    ('learning_rate', 'fault'), [(1.0, 'rose from'), (1e30, 'stopped being finite')]
)
def test_an_excessive_learning_rate_restores_the_zero_shot_detector(
    toy, tmp_path, learning_rate, fault
):
    cfg = build_toy_config(
        toy, tmp_path, recipe='robust', optim_wrapper__optimizer__lr=learning_rate
    )
    results = training.run_training(cfg).results
    assert [each['delivered'] for each in results.guard.values()] == ['zero_shot'] * 2
    assert fault in results.guard['source_only']['faults'][0]
    delivered = read_trained_weights(tmp_path / 'adapted.safetensors')
    assert delivered.pop('contrast_gain') == 1
    assert not any(value.any() for name, value in delivered.items() if not name.endswith('.down'))


def test_adapters_with_a_large_relative_norm_give_a_warning(tiny, tmp_path):
    options = dict(train_dataloader__dataset=None, optim_wrapper__optimizer__lr=3.0)
    write_domain(tmp_path / 'target', 2, shift=38, per_class=40)
    options |= dict(dapl__target__path=str(tmp_path / 'target'), model__target_head=False)
    results = train_robust(tiny, tmp_path / 'run', dapl__joint_steps=100, **options)
    assert 'outweigh the base model' in results.warnings[-1]
    assert results.stages['adapted']['score'] > results.stages['zero_shot']['score']


def test_a_domain_word_that_corrupts_the_pseudo_labels_is_detected(tiny, tmp_path):
    """The tiny CLIP was trained on only one template."""
    results = train_robust(
        tiny, tmp_path, train_dataloader__dataset=None, model__target_domain='shifted'
    )
    assert 'agree with only' in results.warnings[-1]
    assert results.stages['adapted'] == results.stages['zero_shot']
