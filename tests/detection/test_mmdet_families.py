"""Faster R-CNN, RTMDet, DINO and Grounding DINO inside `DomainAdaptiveDetector`."""

import json

import pytest
import torch
from mmcv.transforms import Compose
from mmdet.models.layers.transformer import dino_layers
from mmengine import Config
from mmengine.dataset import pseudo_collate
from mmengine.hooks import Hook
from transformers import BertModel, PreTrainedTokenizerBase

import mmreclip
from benchmarks.small_detectors.configs import FAMILIES
from mmreclip.apis import training
from mmreclip.cli.main import main
from mmreclip.demo.scenes import CLASSES, write_scenes
from tests.detection.small_detectors import (
    build_small_config,
    build_upstream_detector,
    write_detector,
)
from tests.toy import are_states_equal, read_trained_weights


def use_upstream_encoding(monkeypatch, feature_count):
    """Make the DINO decoder call `coordinate_to_encoding` as upstream mmdet does."""
    encode = dino_layers.coordinate_to_encoding
    monkeypatch.setattr(
        dino_layers, 'coordinate_to_encoding', lambda boxes, **_: encode(boxes, feature_count)
    )


def restore_transformers_4_interface(monkeypatch):
    """Provide the tokenizer method and the (B, T, T) attention mask that mmdet's BERT uses."""
    encode, forward = PreTrainedTokenizerBase.__call__, BertModel.forward
    monkeypatch.setattr(PreTrainedTokenizerBase, 'batch_encode_plus', encode, raising=False)
    monkeypatch.setattr(
        BertModel,
        'forward',
        lambda self, attention_mask, **inputs: forward(
            self, attention_mask=attention_mask[:, None], **inputs
        ),
    )


def predict_upstream(toy, family, image_path):
    config_path, weights = write_detector(family, toy['data_root'])
    cfg = Config.fromfile(config_path)
    detector = build_upstream_detector(cfg)
    detector.load_state_dict(torch.load(weights)['state_dict'])
    pipeline = Compose(cfg.test_dataloader.dataset.pipeline)
    batch = pseudo_collate([pipeline(dict(img_path=str(image_path)))])
    batch['data_samples'][0].set_metainfo(dict(text=CLASSES, custom_entities=True))
    detector.eval()
    with torch.no_grad():
        return detector.test_step(batch)[0].pred_instances


@pytest.mark.parametrize('family', FAMILIES)
def test_zero_adapters_give_the_boxes_of_mmdets_detector(toy, tmp_path, monkeypatch, family):
    write_scenes(tmp_path / 'images', 1, seed=3)
    image_path = tmp_path / 'images/0000.png'
    request = dict(target=str(image_path.parent), source=None, classes=list(CLASSES))
    training.run_training(
        build_small_config(
            toy, family, tmp_path / 'run', request, dapl__source_steps=0, dapl__joint_steps=0
        )
    )
    actual = mmreclip.load(tmp_path / 'run', device='cpu')(image_path)
    if family == 'grounding-dino':  # the fork's own fails without upstream's encoding
        use_upstream_encoding(monkeypatch, 128)
        restore_transformers_4_interface(monkeypatch)
    expected = predict_upstream(toy, family, image_path)
    assert len(expected.scores.unique()) > 5
    assert actual.labels == [CLASSES[label] for label in expected.labels]
    torch.testing.assert_close(torch.tensor(actual.scores), expected.scores, rtol=0, atol=1e-4)
    torch.testing.assert_close(torch.tensor(actual.boxes), expected.bboxes, rtol=1e-4, atol=1e-4)


class CrashHook(Hook):
    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if batch_idx == 3:
            raise MemoryError


@pytest.mark.parametrize('family', FAMILIES)
def test_a_resumed_run_equals_an_uninterrupted_one_and_predicts(toy, tmp_path, family):
    def build_runner(name, **options):
        options |= dict(save_interval=1, dapl__teacher='ema')
        return training.build_runner(build_small_config(toy, family, tmp_path / name, **options))

    runner = build_runner('uninterrupted')
    base_state = {k: v.clone() for k, v in runner.unwrapped_model.detector.state_dict().items()}
    runner.train()
    assert are_states_equal(base_state, runner.unwrapped_model.detector.state_dict())
    assert sum(runner.results.pseudo_labels['offline'].values())

    runner = build_runner('resumed')
    runner.register_hook(CrashHook())
    with pytest.raises(MemoryError):
        runner.train()
    torch.manual_seed(1)
    build_runner('resumed', resume=True).train()
    expected, actual = (
        read_trained_weights(tmp_path / name / 'adapted.safetensors')
        for name in ('uninterrupted', 'resumed')
    )
    assert are_states_equal(expected, actual)
    assert all(value.any() for value in actual.values())
    assert ('ptt.0.weight' in actual) == (family == 'grounding-dino')

    image_path, out = f'{toy["data_root"]}/{family}/target/0000.png', tmp_path / 'out.json'
    main(['predict', str(tmp_path / 'resumed'), image_path, '--out', str(out)])
    assert json.loads(out.read_text())['annotations']
