"""`mmreclip adapt detector --model DIRECTORY` for each transformers family."""

import json
import signal

import numpy as np
import pytest
from PIL import Image

from mmreclip.detection.models.transformers_detector import TransformersDetector
from mmreclip.detection.models.transformers_detector.families import FAMILIES
from tests.cli.conftest import run_cli
from tests.detection.transformers_models import CLASSES, get_model_directory
from tests.toy import are_states_equal, read_trained_weights

IMAGE_SIZES = [(120, 80), (70, 110), (90, 90)]


@pytest.fixture
def target_directory(tmp_path):
    generator = np.random.default_rng(0)
    (tmp_path / 'target').mkdir()
    for index, size in enumerate(IMAGE_SIZES):
        pixels = generator.integers(0, 256, (6, 6, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize(size).save(tmp_path / f'target/{index}.png')
    return tmp_path / 'target'


@pytest.fixture(autouse=True)
def skip_config_formatting(monkeypatch):
    """mmengine's formatting of the config, for its log, takes a third of these runs' time."""
    monkeypatch.setattr('yapf.yapflib.yapf_api.FormatCode', lambda text, **_: (text, False))


@pytest.mark.parametrize('model_type', FAMILIES)
def test_a_run_adapts_resumes_and_predicts(
    model_type, target_directory, tmp_path, tmp_path_factory, monkeypatch
):
    def run_adaptation(name, *flags):
        run_cli(
            *('adapt', 'detector', '--model', get_model_directory(model_type, tmp_path_factory)),
            *('--target', target_directory, '--classes', 'bus,car', '--target-domain', 'big'),
            *('--work-dir', tmp_path / name, *flags, '--cfg-options', 'dapl.joint_steps=2'),
            *('dapl.guard=False', 'train_dataloader.num_workers=0'),
        )
        return read_trained_weights(tmp_path / name / 'adapted.safetensors')

    def interrupt_loss(*args, loss=TransformersDetector.loss):
        losses = loss(*args)
        if losses['loss'].requires_grad:
            signal.raise_signal(signal.SIGTERM)
        return losses

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(TransformersDetector, 'loss', interrupt_loss)
        run_adaptation('resumed')
    assert (tmp_path / 'resumed/iter_1.safetensors').exists()
    weights = run_adaptation('resumed', '--resume')
    assert weights['vfr.0.weight'].any()
    is_trained = [bool(value.any()) for name, value in weights.items() if name.endswith('.up')]
    assert any(is_trained) == FAMILIES[model_type].adapts_backbone
    if model_type in ('detr', 'owlvit'):  # a closed head, and a cached text encoder
        assert are_states_equal(weights, run_adaptation('uninterrupted'))

    run_cli('predict', tmp_path / 'resumed', target_directory, '--out', tmp_path / 'boxes.json')
    output = json.loads((tmp_path / 'boxes.json').read_text())
    assert len({each['image_id'] for each in output['annotations']}) == len(IMAGE_SIZES)
    expected_names = ('bus', 'car') if FAMILIES[model_type].has_text else CLASSES
    assert {each['name'] for each in output['categories']} == set(expected_names)
