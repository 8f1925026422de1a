"""DaPL and ReCLIP from a config to a saved result."""

import json
import shutil

import pytest
import torch
from mmengine.hooks import Hook

from mmreclip import InputError
from mmreclip.apis import training
from tests.classification.tiny import build_tiny_config, write_domain
from tests.classification.transformers_models import write_model
from tests.processes import run_ranks, write_config
from tests.toy import are_states_equal, read_trained_weights

METHODS = ['dapl', 'reclip']


def get_scores(runner):
    return {name: stage['score'] for name, stage in runner.results.stages.items()}


@pytest.mark.parametrize('labeler', ['zero_shot', 'stata'])
def test_dapl_learns(tiny, tmp_path, labeler):
    write_domain(tmp_path / 'near', 5, shift=34)
    cfg = build_tiny_config(
        tiny,
        'dapl',
        tmp_path / 'run',
        train_dataloader__dataset__path=str(tmp_path / 'near'),
        dapl=dict(labeller=labeler, source_steps=60, joint_steps=40),
        model__domain_prompts=False,  # the tiny text encoder was trained on four captions
        optim_wrapper__optimizer__lr=0.02,
    )
    scores = get_scores(training.run_training(cfg))
    assert list(scores) == ['zero_shot', 'source_only', 'adapted']
    assert min(scores['source_only'], scores['adapted']) > scores['zero_shot'] + 10


class TrueLabelsHook(Hook):
    """Replaces the pseudo-labels, so that the test does not depend on their accuracy."""

    def before_train_epoch(self, runner):
        labels = runner.domain_pair.pseudo_labels
        labels.labels, labels.is_selected = (
            runner.evaluator.true_labels,
            torch.ones(48, dtype=torch.bool),
        )


@pytest.mark.parametrize('branches', [{}, dict(model__visual=None), dict(model__text=None)])
def test_reclip_and_each_branch_alone_learn(tiny, tmp_path, branches):
    options = dict(reclip=dict(labeller='stata', epochs=8), model__visual_loss_weight=1, **branches)
    runner = training.build_runner(build_tiny_config(tiny, 'reclip', tmp_path, **options))
    runner.register_hook(TrueLabelsHook())
    runner.train()
    assert get_scores(runner)['adapted'] > get_scores(runner)['zero_shot'] + 5


@pytest.mark.parametrize(
    ('method', 'options', 'trained'),
    [
        ('dapl', dict(model__vfr=False, dapl__target=None), {'ptt'}),
        ('dapl', dict(dapl__teacher='ema', model__vfr='linear'), {'ptt', 'vfr'}),
        (
            'dapl',
            dict(model__trainable='all', model__ptt=False, model__vfr=False, dapl__teacher='ema'),
            {'towers'},
        ),
        (
            'reclip',
            dict(model__project_logits=True, model__visual_loss_weight=1),
            {'visual', 'text', 'centroids', 'visual_projection', 'text_projection'},
        ),
        (
            'reclip',
            dict(model__visual='prompts', model__text='token', reclip__labeller='stata'),
            {'visual', 'text', 'centroids'},
        ),
    ],
)
def test_each_option_trains_its_modules_and_reloads_to_the_same_predictions(
    tiny, tmp_path, method, options, trained
):
    runner = training.run_training(build_tiny_config(tiny, method, tmp_path, **options))
    last_stage = list(runner.results.stages)[-1]
    stored = read_trained_weights(tmp_path / f'{last_stage}.safetensors')
    assert {name.split('.')[0] for name in stored} == trained
    cfg = training.load_config(tmp_path / 'config.py', {'quiet': True}, tmp_path / 'test')
    training.run_test(
        cfg,
        str(tmp_path / f'{last_stage}.safetensors'),
        str(tmp_path / 'predictions/again.csv'),
        str(tmp_path / 'drawn'),
    )
    assert (tmp_path / 'predictions/again.csv').read_text() == (
        tmp_path / f'predictions/{last_stage}.csv'
    ).read_text()
    assert len(list((tmp_path / 'drawn').rglob('*.jpg'))) == 48


@pytest.mark.parametrize('method', METHODS)
@pytest.mark.parametrize('name', ['ViT-B-16', 'RN50'])
def test_full_size_models_train_and_reload_to_the_same_logits(tiny, tmp_path, method, name):
    small_target = dict(type='BareImages', path=str(tmp_path / 'target'))
    (tmp_path / 'target').mkdir()
    for directory in ('red', 'yellow'):
        shutil.copy(min(tiny.glob(f'shifted/{directory}/*')), tmp_path / 'target')
    options = {
        'model__name': name,
        'model__weights': 'random',
        'model__classes': ['red', 'yellow'],
        'val_dataloader': None,
    }
    options.update({f'{method}__target': small_target, 'train_dataloader__batch_size': 2})
    options.update(
        dict(train_dataloader__dataset__shots=1)
        if method == 'dapl'
        else dict(reclip__epochs=1, reclip__labeller='zero_shot')
    )
    trained = training.run_training(
        build_tiny_config(tiny, method, tmp_path, **options)
    ).unwrapped_model
    reloaded = training.build_runner(training.load_config(tmp_path / 'config.py', {'quiet': True}))
    pixels = torch.randn(1, 3, 224, 224)
    with torch.no_grad():
        assert not torch.equal(reloaded.unwrapped_model(pixels), trained(pixels))
        reloaded.load_checkpoint(tmp_path / 'adapted.safetensors')
        assert torch.equal(reloaded.unwrapped_model(pixels), trained(pixels))


@pytest.mark.parametrize(
    'classes',
    [
        ['red', 'yellow'],
        ['red', 'yellow', 'red', 'blue thing', 'unicorn'],
        ['red', 'yellow', *(f'thing {n}' for n in range(998))],
    ],
    ids=['two', 'duplicate and absent', 'a thousand'],
)
def test_reclip_handles_any_class_list(tiny, tmp_path, classes):
    options = dict(model__classes=classes, reclip__epochs=1, reclip__propagate_up_to=None)
    runner = training.run_training(build_tiny_config(tiny, 'reclip', tmp_path, **options))
    assert all(
        value.isfinite().all()
        for value in read_trained_weights(tmp_path / 'adapted.safetensors').values()
    )
    scored_classes = {
        name
        for name, score in runner.results.stages['adapted']['per_class'].items()
        if score is not None
    }
    assert scored_classes == {'red', 'yellow', 'blue thing'} & set(classes)
    assert sum(runner.results.pseudo_labels['epoch 1'].values()) > 0


class BatchSizeHook(Hook):
    def __init__(self):
        self.sizes = []

    def before_train_epoch(self, runner):
        runner.domain_pair.pseudo_labels.is_selected[5:] = False
        runner.domain_pair.pseudo_labels.is_selected[:5] = runner.epoch == 0

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.sizes.append(len(data_batch['labels']))


def test_reclip_trains_only_on_agreed_samples_and_handles_empty_batches(tiny, tmp_path):
    runner, hook = (
        training.build_runner(build_tiny_config(tiny, 'reclip', tmp_path)),
        BatchSizeHook(),
    )
    runner.register_hook(hook, 'LOW')
    runner.train()
    assert (sum(hook.sizes[:3]), hook.sizes[3:]) == (5, [0, 0, 0])


@pytest.mark.parametrize('method', METHODS)
def test_the_targets_labels_change_no_weight(tiny, tmp_path, method):
    files = sorted(tiny.glob('shifted/*/*'))
    for run, shift in (('true', 0), ('scrambled', 17)):
        rows = [
            f'{file},{files[(row + shift) % 48].parent.name}\n' for row, file in enumerate(files)
        ]
        (tmp_path / f'{run}.csv').write_text(''.join(rows))
        data = dict(type='ClassifiedImages', path=str(tmp_path / f'{run}.csv'))
        training.run_training(
            build_tiny_config(
                tiny,
                method,
                tmp_path / run,
                **{f'{method}__target': data, 'val_dataloader__dataset': data},
            )
        )
    assert are_states_equal(
        *(
            read_trained_weights(tmp_path / run / 'adapted.safetensors')
            for run in ('true', 'scrambled')
        )
    )


def test_with_a_frozen_encoder_each_image_is_encoded_once(tiny, tmp_path):
    runner, counts = training.build_runner(build_tiny_config(tiny, 'dapl', tmp_path)), []
    runner.unwrapped_model.towers.clip.visual.register_forward_hook(
        lambda module, inputs, out: counts.append(len(out))
    )
    runner.train()
    assert sum(counts) == 96


def test_mean_per_class_accuracy_ignores_class_sizes(tiny, tmp_path):
    files = [*sorted(tiny.glob('shifted/red/*')), min(tiny.glob('shifted/blue_thing/*'))]
    (tmp_path / 'list.csv').write_text(
        ''.join(f'{file},{"yellow" if row == 12 else "red"}\n' for row, file in enumerate(files))
    )
    options = dict(
        val_dataloader__dataset__path=str(tmp_path / 'list.csv'),
        model__classes=['red', 'yellow', 'blue thing'],
    )
    for average, weight in (('images', 12 / 13), ('classes', 1 / 2)):
        cfg = build_tiny_config(
            tiny, 'dapl', tmp_path / average, val_evaluator=dict(average=average), **options
        )
        stage = training.run_test(cfg).results.stages['zero_shot']
        red, yellow, absent = stage['per_class'].values()
        assert (red != yellow, absent) == (True, None)
        assert stage['score'] == pytest.approx(weight * red + (1 - weight) * yellow)


@pytest.mark.parametrize(
    ('method', 'options', 'message'),
    [
        ('dapl', dict(model__classes=['red', 'yelow']), "no class 'yelow'. Did you mean 'yellow'"),
        ('dapl', dict(dapl__teacher='ema', dapl__labeller='stata'), 'needs the whole target'),
        ('dapl', dict(model__templates=['a photo']), 'where the class goes'),
        ('dapl', dict(model__name='ViT-B-61'), "Did you mean 'ViT-B-16'"),
        ('dapl', dict(model__vrf=False), "Did you mean 'vfr'"),
        ('dapl', dict(reclip__epochs=3), "reads the section 'dapl'"),
        ('reclip', dict(reclip__epoch=3), "Did you mean 'epochs'"),
        ('reclip', dict(val_dataloader=None), 'needs a list of 2'),
        (
            'reclip',
            dict(model__name='tiny-resnet', model__weights='random', model__visual='prompts'),
            "Use 'norms'",
        ),
    ],
)
def test_bad_input_stops_before_training(tiny, tmp_path, method, options, message):
    with pytest.raises(InputError, match=message):
        training.run_training(build_tiny_config(tiny, method, tmp_path, **options))
    assert not list(tmp_path.glob('*.safetensors'))


class CrashHook(Hook):
    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if batch_idx == 5:
            raise MemoryError


def build_encoder_options(model_type, directory):
    """Return the options for a shrunk transformers model, or for None the tiny open_clip model."""
    if model_type is None:
        return {}
    return dict(model__name=str(write_model(directory, model_type)), model__weights=None)


@pytest.mark.parametrize('model_type', [None, 'clip', 'siglip'])
@pytest.mark.parametrize(
    ('method', 'recipe'), [('dapl', 'paper'), ('dapl', 'robust'), ('reclip', 'paper')]
)
def test_a_resumed_run_equals_an_uninterrupted_run(tiny, tmp_path, method, recipe, model_type):
    options = dict(build_encoder_options(model_type, tmp_path / 'model'), recipe=recipe)
    training.run_training(build_tiny_config(tiny, method, tmp_path / 'uninterrupted', **options))
    runner = training.build_runner(
        build_tiny_config(tiny, method, tmp_path / 'interrupted', save_interval=1, **options)
    )
    runner.register_hook(CrashHook())
    with pytest.raises(MemoryError):
        runner.train()
    training.run_training(
        build_tiny_config(tiny, method, tmp_path / 'interrupted', **options), resume='auto'
    )
    torch.testing.assert_close(
        *(
            read_trained_weights(tmp_path / run / 'adapted.safetensors')
            for run in ('uninterrupted', 'interrupted')
        ),
        atol=0,
        rtol=0,
    )


SCRIPT = """
import pathlib, sys
sys.modules.update(mmdet=None, mmcv=None, mmpretrain=None)  # importing any of them now fails
import open_clip
from mmreclip.apis import training
open_clip.add_model_config(pathlib.Path(sys.argv[1]))
for config in sys.argv[2:]:
    training.run_training(training.load_config(config, {'launcher': 'pytorch'}, config + '.run'))
"""


def test_two_processes_without_mmdet_equal_one(tiny, tiny_shapes, tmp_path):
    (tmp_path / 'odd.txt').write_text(
        ''.join(f'{f} {f.parent.name}\n' for f in sorted(tiny.glob('shifted/*/*'))[1:])
    )
    odd_sized_set = dict(type='ClassifiedImages', path=str(tmp_path / 'odd.txt'))

    model_options = {
        model_type: build_encoder_options(model_type, tmp_path / f'{model_type}_model')
        for model_type in (None, 'clip', 'siglip')
    }
    cases = {
        'dapl': ('dapl', None),
        'reclip': ('reclip', None),
        'dapl_clip': ('dapl', 'clip'),
        'reclip_siglip': ('reclip', 'siglip'),
        'aad': ('reclip', None),
        'robust': ('dapl', None),
    }

    def build_config(case, batch_size):
        method, model_type = cases[case]
        options = {
            **model_options[model_type],
            f'{method}__target': odd_sized_set,
            'val_dataloader__dataset': odd_sized_set,
            'train_dataloader__batch_size': batch_size,
        }
        if case == 'aad':
            options['reclip__loss'] = case
        if case == 'robust':
            options['recipe'] = case
        sgd = dict(_delete_=True, type='SGD', lr=0.01)
        return build_tiny_config(
            tiny, method, tmp_path / case, optim_wrapper__optimizer=sgd, **options
        )

    files = [write_config(build_config(case, 8), tmp_path / f'{case}.py') for case in cases]
    run_ranks(['-c', SCRIPT, str(tiny_shapes), *files])
    for case in cases:
        single_process, two_processes = (
            training.run_training(build_config(case, 16)).results,
            json.loads((tmp_path / f'{case}.py.run/results.json').read_text()),
        )
        assert (two_processes['stages'], two_processes['pseudo_labels']) == (
            single_process.stages,
            single_process.pseudo_labels,
        )
        weights = (
            read_trained_weights(tmp_path / run / 'adapted.safetensors')
            for run in (case, f'{case}.py.run')
        )
        torch.testing.assert_close(*weights, atol=1e-5, rtol=1e-3)
