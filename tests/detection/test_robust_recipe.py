"""What the robust recipe adds for a detector, and how it treats runs of other recipe values."""

from types import SimpleNamespace

import pytest
import torch
from mmengine.dataset import pseudo_collate

import mmreclip
from mmreclip.apis import training
from mmreclip.detection.engine import pseudo_labeler
from mmreclip.detection.engine.confidence_check import ConfidenceCheck
from mmreclip.detection.engine.config import resolve_config
from mmreclip.engine.domain_pair import PseudoLabels
from mmreclip.errors import InputError
from mmreclip.storage.checkpoint import read_checkpoint, write_checkpoint
from tests.toy import build_sample, build_toy_config, build_toy_model

OPTIONS = dict(recipe='robust', dapl__guard=False, dapl__teacher='offline')


@pytest.fixture(scope='module')
def runner(toy, tmp_path_factory):
    options = dict(OPTIONS, dapl__labeller__views='auto', dapl__labeller__threshold=0.2)
    return training.run_training(build_toy_config(toy, tmp_path_factory.mktemp('run'), **options))


def test_the_backbone_trains_through_adapters_and_keeps_its_weights(runner, toy):
    model = runner.unwrapped_model
    assert model.lora and all(residual.up.any() for residual in model.lora)
    expected = build_toy_model(toy).backbone.state_dict()
    torch.testing.assert_close(model.backbone.state_dict(), expected, rtol=0, atol=0)
    assert len(runner.results.protocol['teacher_views']) > 1


def test_the_predictor_merges_the_adapters_and_gives_the_runs_scores(runner):
    data, predictor = runner.domain_pair, mmreclip.load(runner.work_dir, device='cpu')
    with torch.no_grad():
        (sample,) = runner.unwrapped_model.test_step(pseudo_collate([data.load_test_view(0)]))
    scores = predictor(data.get_target_info(0)['img_path']).scores
    assert not predictor.model.lora and len(scores)
    assert scores[:5] == pytest.approx(sample.pred_instances.scores[:5].tolist(), abs=0.01)


@torch.no_grad()
def test_reusing_the_probe_images_detections_changes_no_pseudo_label(runner, monkeypatch):
    model, data = runner.unwrapped_model, runner.domain_pair
    labeler, results = pseudo_labeler.BoxPseudoLabeler(0.1, 0.1, 'auto'), []
    monkeypatch.setattr(pseudo_labeler, 'choose_views', lambda _: [(0.5, True), (1.0, False)])
    for image_count in (2, 5):
        monkeypatch.setattr(pseudo_labeler, 'NUM_PROBE_IMAGES', image_count)
        results.append(vars(labeler.label_target(model, data)))
    assert results[0]['is_selected'].any()
    torch.testing.assert_close(*results)


@torch.no_grad()
def test_a_probe_image_is_predicted_again_after_the_target_is_labeled(runner):
    model, data = runner.unwrapped_model, runner.domain_pair
    labeler = pseudo_labeler.BoxPseudoLabeler(0.1, 0.1, 'auto')
    labeler.label_target(model, data)
    views = [data.load_test_view(0)]
    actual = labeler.label_image(model, views)
    expected = pseudo_labeler.BoxPseudoLabeler(0.1, 0.1, 'auto').label_image(model, views)
    assert len(expected)
    torch.testing.assert_close(actual.scores, expected.scores)


def test_the_run_records_that_it_shrank_its_images_for_small_objects(runner):
    assert runner.results.protocol['shrink_images'] is True


def test_the_run_restyles_only_its_source_and_reports_that(runner):
    pipelines = runner.cfg.effective_pipelines
    assert [key for key in pipelines if dict(type='RandomRestyle') in pipelines[key]] == ['source']
    assert any('restyled' in note for note in runner.results.notes)


@pytest.mark.parametrize('key', ['shrink_images', 'restyle_source'])
def test_an_unknown_value_of_an_augmentation_setting_is_refused(toy, tmp_path, key):
    with pytest.raises(InputError, match=f'{key} must be True.*, not 2'):
        resolve_config(build_toy_config(toy, tmp_path, **{f'dapl__{key}': 2}))


def test_a_checkpoint_supplies_the_recipes_values_but_no_transform(runner, toy, tmp_path):
    state = read_checkpoint(f'{runner.work_dir}/adapted.safetensors')
    del state['setup']['model']['backbone_rank'], state['run']['model.backbone_rank']
    del state['run']['dapl.shrink_images'], state['run']['dapl.restyle_source']
    state['run'] |= {'dapl.average_over': 0.9, 'dapl.source_view': [dict(type='os.makedirs')]}
    write_checkpoint(path := tmp_path / 'edited.safetensors', state)
    cfg = build_toy_config(toy, tmp_path, load_from=str(path), **OPTIONS)
    del cfg.dapl['source_view']
    loaded = resolve_config(cfg)
    cfg.resume = True
    resumed = resolve_config(cfg)
    assert 'backbone_rank' not in {*loaded.model, *resumed.model}
    assert 'shrink_images' not in resumed.dapl and loaded.dapl.shrink_images == 'auto'
    assert 'restyle_source' not in resumed.dapl and loaded.dapl.restyle_source
    assert resumed.dapl.average_over == 0.9 != loaded.dapl.average_over
    assert resumed.dapl.source_view[0].type == 'StrongColour'


@pytest.mark.parametrize('separate_images', [False, True])
@torch.no_grad()
def test_a_padded_image_has_its_own_loss_only_if_it_runs_separately(toy, separate_images):
    model = build_toy_model(toy, separate_images=separate_images, target_domain='foggy')
    images = torch.randn(2, 3, 96, 160, generator=torch.Generator().manual_seed(0))
    small = build_sample([[8, 8, 40, 30]], shape=(64, 96), pad_shape=(64, 96))
    # Its ignored region leaves it no loss, except that it counts as one positive.
    large = build_sample(ignored=[[0, 0, 160, 96]], pad_shape=(96, 160), domain='target')
    alone = model.loss(images[:1, :, :64, :96], [small])
    batched = model.loss(images, [small, large])
    ratios = {name: float(batched[name] / alone[name]) for name in alone}
    assert (ratios['loss_bbox'] == pytest.approx(1, rel=1e-4)) == separate_images
    assert (ratios['loss_cls'] == pytest.approx(ratios['loss_centerness'], 1e-4)) == separate_images


@pytest.mark.parametrize(
    ('image_count', 'score', 'is_valid'),
    [(100, 0.1, False), (100, 0.3, True), (1000, 0.3, False), (1000, 0.6, True)],
)
@pytest.mark.parametrize('scale', [1, 0.2])
def test_the_guard_rejects_rare_and_weak_pseudo_labels(scale, image_count, score, is_valid):
    scores, model = torch.full((30,), scale * score), SimpleNamespace(score_scale=scale)
    labels = PseudoLabels(torch.arange(30), torch.zeros(30).long(), scores, scores > 0)
    data = SimpleNamespace(pseudo_labels=labels, pinned=None, sizes=dict(target=image_count))
    assert (ConfidenceCheck().find_failure(model, data) is None) == is_valid
