"""DaPL's rounds of self-training, AaD and POUF on ReCLIP's loop, and ReCLIP's guard."""

import pytest
import torch
import torch.nn.functional as F
from mmengine.hooks import Hook

import mmreclip
from mmreclip import InputError
from mmreclip.apis import training
from mmreclip.classification.engine.benchmark import get_paper_mean
from mmreclip.classification.engine.collapse_check import find_collapse
from mmreclip.classification.models.batch_losses import BATCH_LOSSES, BatchOutputs
from mmreclip.classification.models.dapl import PROMPTS
from mmreclip.errors import DivergedError
from tests.classification.test_methods import CrashHook
from tests.classification.tiny import build_tiny_config
from tests.toy import are_states_equal, read_trained_weights

LOSSES = ['aad', 'pouf']


def run_reclip(tiny, work_dir, **options):
    return training.run_training(build_tiny_config(tiny, 'reclip', work_dir, **options))


class TargetBatchHook(Hook):
    """Records each step's selected count, and checks that its target rows are selected ones."""

    def __init__(self):
        self.selected_counts = []

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        data = runner.domain_pair
        if labels := data.pseudo_labels:
            self.selected_counts.append(int(labels.is_selected.sum()))
            selected = data.frozen_features['target'][labels.is_selected]
            inputs = data_batch['inputs'][data_batch['prompts'] == PROMPTS.index('target')]
            assert (inputs[:, None] == selected).all(2).any(1).all()


@pytest.mark.parametrize(
    ('options', 'fractions'),
    [({}, [0.5, 0.6, 0.7, 0.8, 0.9]), (dict(dapl__selected_fractions=[1]), [1] * 5)],
)
def test_each_round_of_stage_3_trains_on_its_fraction(tiny, tmp_path, options, fractions):
    cfg = build_tiny_config(tiny, 'dapl', tmp_path, dapl__joint_steps=10, **options)
    runner, hook = training.build_runner(cfg), TargetBatchHook()
    runner.register_hook(hook)
    runner.train()
    assert hook.selected_counts[::2] == hook.selected_counts[1::2]
    for count, fraction in zip(hook.selected_counts[::2], fractions, strict=True):
        assert 48 * fraction - 4 < count <= 48 * fraction  # each of 4 classes rounds down


def test_loader_workers_get_each_rounds_pseudo_labels(tiny, tmp_path):
    for worker_count in (0, 1):
        options = dict(
            model__trainable=['towers.clip.visual'],
            dapl=dict(source_steps=0, selected_fractions=[0.2, 1]),
            train_dataloader__num_workers=worker_count,
        )
        cfg = build_tiny_config(tiny, 'dapl', tmp_path / str(worker_count), **options)
        training.run_training(cfg)
    weights = (read_trained_weights(tmp_path / run / 'adapted.safetensors') for run in '01')
    assert are_states_equal(*weights)


@pytest.mark.parametrize('name', LOSSES)
def test_aad_and_pouf_move_misaligned_prototypes_to_their_clusters(name):
    torch.manual_seed(0)
    centers, indices = torch.randn(5, 16), torch.arange(200)
    features = F.normalize(centers[indices % 5] + 0.5 * torch.randn(200, 16), dim=1)
    prototypes = F.normalize(centers + 1.5 * torch.randn(5, 16), dim=1).requires_grad_()

    def compute_outputs(rows):
        similarities = features[rows] @ F.normalize(prototypes, dim=1).T
        return BatchOutputs(rows, features[rows], similarities, 10)

    def compute_accuracy():
        return (compute_outputs(indices).similarities.argmax(1) == indices % 5).float().mean()

    loss, optimizer = BATCH_LOSSES[name](), torch.optim.SGD([prototypes], 0.05, momentum=0.9)
    with torch.no_grad():
        loss.initialize(compute_outputs(indices))
    assert compute_accuracy() < 0.85
    for step in range(100):
        loss.progress = step / 100
        optimizer.zero_grad()
        loss.compute_loss(compute_outputs(torch.randperm(200)[:50])).backward()
        optimizer.step()
    assert compute_accuracy() > 0.95


@pytest.mark.parametrize(('loss', 'loss_options'), [('aad', dict(decay=0)), ('pouf', None)])
def test_a_run_lowers_its_loss_and_passes_the_guard(tiny, tmp_path, loss, loss_options):
    section = dict(loss=loss, loss_options=loss_options, epochs=5, guard=True)
    runner = run_reclip(tiny, tmp_path, reclip=section, train_dataloader__batch_size=48)
    losses = [value for _, value in runner.results.losses['adapted']]  # each of the whole target
    assert losses[-1] < losses[0] - 1e-4
    assert runner.method.batch_loss.progress == pytest.approx(4 / 5)
    assert runner.results.guard == {'adapted': dict(delivered='adapted', faults=[])}
    model = mmreclip.load(tmp_path).model
    torch.testing.assert_close(model.centroids, model.get_frozen_vectors())
    assert model.visual.change.any()
    assert model.text.change.any()


@pytest.mark.parametrize('learning_rate', [0.01, 1e30])
def test_resuming_restores_the_memory_bank_and_the_guard(tiny, tmp_path, learning_rate):
    options = dict(
        reclip=dict(loss='aad', epochs=4, guard=True), optim_wrapper__optimizer__lr=learning_rate
    )
    expected = run_reclip(tiny, tmp_path / 'whole', **options).results
    cfg = build_tiny_config(tiny, 'reclip', tmp_path / 'parts', save_interval=1, **options)
    runner = training.build_runner(cfg)
    runner.register_hook(CrashHook() if learning_rate < 1 else LastEpochCrashHook())
    with pytest.raises(MemoryError):
        runner.train()
    assert training.run_training(cfg, resume='auto').results.guard == expected.guard
    weights = (
        read_trained_weights(tmp_path / f'{n}/adapted.safetensors') for n in ('whole', 'parts')
    )
    assert are_states_equal(*weights)


class LastEpochCrashHook(Hook):
    def before_train_epoch(self, runner):
        if runner.stage.name:
            raise MemoryError


@pytest.mark.parametrize(
    ('options', 'reason'),
    [
        (dict(optim_wrapper__optimizer__lr=1e30), 'stopped being finite'),
        (dict(optim_wrapper__optimizer__lr=1e30, train_dataloader__batch_size=48), 'being finite'),
        (dict(optim_wrapper__optimizer__lr=1e3, reclip__loss='aad'), 'predictions collapsed'),
        (dict(reclip__target=dict(_delete_=True, type='BareImages', path='shifted/red')), '12'),
    ],
)
def test_the_guard_delivers_the_zero_shot_model_and_says_why(tiny, tmp_path, options, reason):
    results = run_reclip(tiny, tmp_path, reclip__guard=True, **options).results
    assert reason in results.guard['adapted']['faults'][0]
    assert reason in results.warnings[-1]
    assert list(results.stages) == ['zero_shot', 'last', 'adapted']
    predictions = (tmp_path / f'predictions/{name}.csv' for name in ('zero_shot', 'adapted'))
    assert len({path.read_text() for path in predictions}) == 1
    model = mmreclip.load(tmp_path).model
    assert model.visual.is_identity()
    torch.testing.assert_close(model.centroids, model.get_frozen_vectors())
    assert (tmp_path / 'last.safetensors').exists()


def test_the_guard_does_not_change_a_valid_run_and_is_off_by_default(tiny, tmp_path):
    assert not run_reclip(tiny, tmp_path / 'off').results.guard
    assert not run_reclip(tiny, tmp_path / 'on', reclip__guard=True).results.warnings
    weights = (read_trained_weights(tmp_path / f'{n}/adapted.safetensors') for n in ('off', 'on'))
    assert are_states_equal(*weights)
    with pytest.raises(DivergedError):
        run_reclip(tiny, tmp_path / 'diverged', optim_wrapper__optimizer__lr=1e30)


def test_collapse_is_relative_to_the_zero_shot_predictions():
    two_classes, ten_classes = torch.arange(100) % 2, torch.arange(100) % 10
    assert find_collapse(two_classes, two_classes, 50) is None
    assert find_collapse(ten_classes.clamp(max=7), ten_classes, 10) is None
    assert 'collapsed' in find_collapse(two_classes * 0, two_classes, 2)
    assert 'collapsed' in find_collapse(ten_classes % 3, ten_classes, 10)
    assert 'agrees with only 0%' in find_collapse(ten_classes.roll(1), ten_classes, 10)


@pytest.mark.parametrize('loss', LOSSES)
def test_reclips_published_mean_is_not_shown_for_another_loss(loss):
    assert get_paper_mean(training.load_config(mmreclip.config_path('reclip_clip_benchmarks'), {}))
    cfg = training.load_config(mmreclip.config_path(f'{loss}_clip_benchmarks'), {})
    assert (cfg.reclip.loss, get_paper_mean(cfg)) == (loss, None)


@pytest.mark.parametrize(
    ('method', 'section', 'message'),
    [
        ('dapl', dict(selected_fractions=[]), 'dapl.selected_fractions cannot be'),
        ('dapl', dict(selected_fractions=[0.5, 0]), 'greater than 0'),
        ('dapl', dict(selected_fractions=[0.5], teacher='ema'), "needs dapl.teacher='offline'"),
        ('reclip', dict(loss='shot'), "'aad' or 'pouf'"),
        ('reclip', dict(loss='aad', loss_options=dict(neighbors=3)), "mean 'neighbor_count'"),
        ('reclip', dict(loss_options=dict(decay=1)), 'needs reclip.loss'),
        ('reclip', dict(loss='pouf', labeller='stata'), 'uses no pseudo-labels'),
    ],
)
def test_bad_settings_stop_before_training(tiny, tmp_path, method, section, message):
    with pytest.raises(InputError, match=message):
        training.run_training(build_tiny_config(tiny, method, tmp_path, **{method: section}))
