import pytest
import torch

from mmreclip.apis import training
from mmreclip.ops.int8 import supports_int8
from tests.classification.tiny import build_tiny_config


@pytest.mark.skipif(not supports_int8(torch.device('cpu')), reason='int8 needs an x86 CPU')
def test_a_run_in_int8_has_nearly_the_features_of_fp32(tiny, tmp_path, monkeypatch):
    monkeypatch.delenv('MMRECLIP_PRECISION', raising=False)
    options = dict(precision='int8', device='cpu', dapl__source_steps=2, dapl__joint_steps=2)
    runner = training.run_training(build_tiny_config(tiny, 'dapl', tmp_path, **options))
    assert runner.results.protocol['precision'] == 'int8'
    model, pixels = runner.unwrapped_model, torch.randn(4, 3, 32, 32)
    with torch.no_grad():
        features = model.towers.encode_images(pixels)
        model.set_precision('fp32')
        assert 0 < (features - model.towers.encode_images(pixels)).norm(dim=1).max() < 0.05
