import json

import pytest
import torch

import mmreclip
from mmreclip.apis import training
from tests.toy import build_sample, build_toy_config, build_toy_model


def test_restoration_skips_padding_and_is_disabled_at_gain_1(toy):
    model, baseline = build_toy_model(toy, restore_contrast=True), build_toy_model(toy)
    batch = torch.zeros(1, 3, 96, 160)
    batch[..., :90, :150] = 1 + 0.1 * torch.randn(3, 90, 150)
    samples = [build_sample(shape=(90, 150))]
    assert torch.equal(model(batch, samples).logits, baseline(batch, samples).logits)
    model.contrast_gain.fill_(3)
    restored = model.restore_contrast(batch, samples)
    assert not restored[..., 90:, :].any()
    assert restored[..., :90, :150].std() == pytest.approx(0.3, rel=0.1)
    assert torch.equal(model(batch, samples).logits, baseline(restored, samples).logits)


@pytest.mark.parametrize('is_helpful', [True, False])
def test_the_gain_is_stored_only_if_it_gives_more_confident_boxes(
    toy, tmp_path, is_helpful, monkeypatch
):
    def run_network(self, batch, samples, original=mmreclip.detection.AdaptedGLIP._run_network):
        outputs, text = original(self, batch, samples)
        is_suppressed = bool(self.contrast_gain > 1) != is_helpful
        return outputs._replace(logits=outputs.logits - 20 * is_suppressed), text

    monkeypatch.setattr('mmreclip.detection.engine.calibrator.estimate_gain', lambda images: 3.0)
    monkeypatch.setattr('mmreclip.detection.AdaptedGLIP._run_network', run_network)
    training.run_training(
        build_toy_config(toy, tmp_path, dapl__source_steps=0, model__restore_contrast=True)
    )
    recorded = json.loads((tmp_path / 'results.json').read_text())['protocol']['contrast_gain']
    assert recorded == mmreclip.load(tmp_path).model.contrast_gain == (3 if is_helpful else 1)
