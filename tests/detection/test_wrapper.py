"""`DomainAdaptiveDetector`: classes, ignored regions, prompts, configs and stored files."""

import copy
import re
import shutil
from pathlib import Path

import pytest
import torch
from mmdet.models.layers.transformer import coordinate_to_encoding
from mmdet.registry import MODELS
from mmengine import Config

import mmreclip
from benchmarks.small_detectors.configs import build_mmdet_config
from mmreclip import InputError
from mmreclip.apis import training
from mmreclip.demo.scenes import CLASSES
from mmreclip.detection import DetectionRunner
from mmreclip.storage.checkpoint import read_checkpoint, write_checkpoint
from tests.detection.small_detectors import build_small_config, write_detector
from tests.paths import ROOT
from tests.toy import build_sample, build_toy_config

BOX = [20, 30, 70, 60]
EXAMPLE = re.findall(r'```python\n(.*?)```', (ROOT / 'docs/detectors.md').read_text(), re.DOTALL)[0]


@pytest.fixture
def images():
    return torch.randn(1, 3, 96, 160, generator=torch.Generator().manual_seed(0))


def build_model(toy, family='faster-rcnn', **arguments):
    config_path, weights = write_detector(family, toy['data_root'])
    detector = Config.fromfile(config_path).model
    defaults = dict(type='DomainAdaptiveDetector', detector=detector, weights=weights)
    return MODELS.build(defaults | arguments).eval()


def record_loss_inputs(model, images, sample):
    """Return the image and the sample that the inner detector's loss receives."""
    model.detector.loss = lambda inputs, samples: (inputs[0], samples[0])
    return model.loss(images, [sample])


def test_named_classes_get_the_heads_outputs_of_the_same_name(toy, images):
    (full,) = build_model(toy).predict(images, [build_sample()])
    model = build_model(toy, classes=['coach', 'Car'], wording=dict(coach='bus'))
    (subset,) = model.predict(images, [build_sample()])
    expected = full.pred_instances[full.pred_instances.labels != CLASSES.index('person')]
    assert 0 < len(expected) < len(full.pred_instances)
    assert torch.equal(subset.pred_instances.bboxes, expected.bboxes)
    names = dict(bus='coach', car='Car')
    assert subset.pred_instances.label_names == [names[name] for name in expected.label_names]
    assert model.enable_other_classes() == ('coach', 'Car', 'person')
    (restored,) = model.predict(images, [build_sample()])
    assert torch.equal(restored.pred_instances.bboxes, full.pred_instances.bboxes)


def test_the_base_models_boxes_of_other_classes_are_trained_as_objects(toy, images):
    (base,) = build_model(toy).predict(images, [build_sample()])
    person = base.pred_instances[base.pred_instances.labels == CLASSES.index('person')]
    model = build_model(toy, classes=['bus', 'car'])
    model.score_thresholds.zero_()
    torch.nn.init.normal_(model.vfr[0].weight)
    _, sample = record_loss_inputs(model, images, build_sample([BOX], [0]))
    labeled, others = sample.gt_instances[0], sample.gt_instances[1:]
    assert labeled.labels.tolist() == [CLASSES.index('bus')]
    assert set(others.labels.tolist()) == {CLASSES.index('person')}
    assert all(box in person.bboxes.tolist() for box in others.bboxes.tolist())


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (dict(classes=['car', 'van']), "no class 'van'. Its classes are: car, person, bus"),
        (dict(classes=['car', 'van'], wording=dict(van='car')), 'both the class'),
        (dict(head_classes=['car']), 'has 3 classes.*model.head_classes'),
        (dict(weights='random'), 'has 3 classes.*model.head_classes'),
        (dict(weights=None), 'Set model.weights'),
        (dict(detector=dict(type='FPN')), 'must name a registered detector'),
        (dict(detector=dict(type='GLIP', language_model={})), 'AdaptedGLIP'),
        (dict(detector=dict(type='LAD', teacher_ckpt='a.pth')), 'LAD is not supported'),
    ],
)
def test_bad_arguments_are_refused_by_name(toy, arguments, message):
    with pytest.raises(InputError, match=message):
        build_model(toy, **arguments)


def test_a_mask_head_is_dropped_or_refused(toy, images):
    detector = build_mmdet_config('faster-rcnn', Path()).model
    detector.roi_head.mask_head = dict(type='FCNMaskHead')
    assert 'loss_cls' in build_model(toy, detector=detector).loss(images, [build_sample([BOX])])
    detector = build_mmdet_config('rtmdet', Path()).model
    detector.bbox_head.type = 'RTMDetInsSepBNHead'
    del detector.bbox_head.exp_on_reg
    model = build_model(toy, detector=detector, weights='random', head_classes=CLASSES)
    with pytest.raises(InputError, match='RTMDet is not supported'):
        model.check_loss()


@pytest.mark.parametrize('is_supported', [False, True])
def test_ignored_regions_are_erased_unless_the_detector_supports_them(toy, images, is_supported):
    model = build_model(toy)
    model.detector.supports_ignored_regions = is_supported
    duplicate = [18, 28, 70, 60]
    sample = build_sample([BOX], ignored=[[60, 0, 160, 48], duplicate])
    image, inner_sample = record_loss_inputs(model, images, sample)
    expected = torch.zeros(96, 160, dtype=torch.bool)
    if not is_supported:
        expected[:48, 60:] = True
        expected[30:60, 20:70] = False
    assert torch.equal((image != images[0]).any(0), expected)
    assert len(inner_sample.ignored_instances) == 2 * is_supported


def test_contrast_restoration_does_not_depend_on_the_preprocessors_units(toy, images):
    pixels, restored = 150 + 5 * images, []
    for mean, std in [(120.0, 58.0), (100.0, 1.0)]:
        detector = build_mmdet_config('faster-rcnn', Path()).model
        detector.data_preprocessor.update(mean=[mean] * 3, std=[std] * 3)
        model = build_model(toy, detector=detector, restore_contrast=True)
        model.contrast_gain.fill_(3)
        restored.append(
            model.restore_contrast((pixels - mean) / std, [build_sample()]) * std + mean
        )
    torch.testing.assert_close(*restored, atol=1e-2, rtol=0)
    assert restored[0].std() == pytest.approx(15, rel=0.1)


def test_overlap_decay_starts_with_training(toy, images):
    model = build_model(toy, overlap_decay=True)
    before = model.predict(images, [build_sample()])[0].pred_instances.scores
    model.enable_postprocessing()
    after = model.predict(images, [build_sample()])[0].pred_instances.scores
    assert after[0] == before[0]
    assert after.sum() < before.sum()


def test_bf16_applies_to_the_backbone_and_boxes_stay_in_fp32(toy, images):
    model, dtypes = build_model(toy, 'dino'), []
    model.precision = 'bf16'
    for module in (model.detector.backbone.conv1, model.detector.bbox_head.reg_branches[0]):
        module.register_forward_hook(lambda module, inputs, output: dtypes.append(output.dtype))
    model.predict(images, [build_sample()])
    assert dtypes[:2] == [torch.bfloat16, torch.float32]


def test_grounding_dino_gets_each_domains_prompt_and_the_span_of_each_class(toy, images):
    model = build_model(
        toy,
        'grounding-dino',
        classes=['car', 'van'],
        wording=dict(van='bus'),
        target_domain='foggy',
    )
    for domain, expected in [(None, 'car. bus.'), ('target', 'a foggy photo of car. bus.')]:
        _, sample = record_loss_inputs(model, images, build_sample([BOX], domain=domain))
        assert sample.text == expected
        assert [sample.text[start:end] for ((start, end),) in sample.tokens_positive] == [
            'car',
            'bus',
        ]


def test_a_dino_checkpoint_of_upstream_mmdet_gets_upstreams_position_encoding(toy, tmp_path):
    content = torch.load(write_detector('dino', toy['data_root'])[1])
    weight = content['state_dict']['decoder.ref_point_head.layers.0.weight'] = torch.randn(64, 128)
    torch.save(content, tmp_path / 'upstream.pth')
    model = build_model(toy, 'dino', weights=tmp_path / 'upstream.pth')
    layer, boxes = model.detector.decoder.ref_point_head.layers[0], torch.rand(1, 5, 4)
    expected = coordinate_to_encoding(boxes, num_feats=32) @ weight.T + layer.bias
    actual = layer(coordinate_to_encoding(boxes, num_feats=64))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_glip_refuses_estimated_thresholds(toy, tmp_path):
    with pytest.raises(InputError, match='Give GLIP a number'):
        training.run_training(build_toy_config(toy, tmp_path, dapl__labeller__threshold='auto'))


def test_the_documented_lines_adapt_an_mmdet_config(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config_path, weights = write_detector('rtmdet', toy['data_root'])
    shutil.copy(config_path, 'my_rtmdet.py')
    shutil.copy(weights, 'epoch_300.pth')
    shutil.copytree(Path(weights).with_name('target'), 'foggy')
    Path('adapt.py').write_text(EXAMPLE)
    options = {'dapl.source_steps': 1, 'dapl.joint_steps': 1, 'image_size': (100, 60)}
    cfg = training.load_config('adapt.py', {**options, 'quiet': True}, 'run')
    cfg.train_dataloader.batch_size = 2
    results = training.run_training(cfg).results
    assert results.classes == list(results.thresholds) == ['car', 'bus']
    assert mmreclip.load('run').classes == ['car', 'bus', 'person']


def test_mmdets_rtmdet_config_loses_its_mosaic_and_hooks(toy, tmp_path):
    text = EXAMPLE.replace('my_rtmdet.py', 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py')
    (tmp_path / 'adapt.py').write_text(text)
    options = {'model.weights': 'random', 'dapl.target': toy['data_root']}
    cfg = DetectionRunner.resolve_config(training.load_config(tmp_path / 'adapt.py', options))
    assert len(cfg.model.head_classes) == 80
    assert not cfg.custom_hooks
    assert 'train_dataloader.dataset.pipeline (CachedMosaic)' in cfg.ignored_keys
    assert not re.search('Mosaic|MixUp|GLIP', str(cfg.effective_pipelines))


def test_a_run_that_predict_would_refuse_warns_before_training(toy, tmp_path):
    runner = training.build_runner(build_small_config(toy, 'faster-rcnn', tmp_path))
    runner.get_task_setup()
    assert not runner.results.warnings
    runner.test_pipeline.insert(1, dict(type='RandAugment'))
    runner.get_task_setup()
    assert re.search("predict will refuse.*'RandAugment'", runner.results.warnings[0])


def test_a_stored_detector_cannot_build_a_class_that_reads_files(toy, tmp_path):
    options = dict(dapl__source_steps=0, dapl__joint_steps=0)
    training.run_training(build_small_config(toy, 'faster-rcnn', tmp_path, **options))
    original = read_checkpoint(tmp_path / 'zero_shot.safetensors')
    for type_name in (
        *('KnowledgeDistillationSingleStageDetector', 'LAD', 'Detectron2Wrapper', 'GLIP'),
        *('BertModel', 'ATSSVLFusionHead', 'DomainAdaptiveDetector', 'os.makedirs'),
    ):
        state = copy.deepcopy(original)
        state['setup']['model']['detector']['neck'] = dict(type=type_name)
        write_checkpoint(tmp_path / 'edited.safetensors', state)
        with pytest.raises(InputError, match='a stored file may not build'):
            mmreclip.load(tmp_path / 'edited.safetensors')
