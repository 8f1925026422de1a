"""A user's registered encoder: the example of docs/encoders.md, from a config and a stored run."""

import re
import sys
from types import SimpleNamespace

import pytest
import torch
from mmengine.registry import MODELS
from safetensors.torch import save_file
from torch import nn

import mmreclip
from mmreclip import InputError
from mmreclip.apis import training
from mmreclip.classification.engine.onnx_export import export_onnx
from mmreclip.storage.checkpoint import read_checkpoint, write_checkpoint
from mmreclip.utils.images import read_image
from tests.classification.tiny import build_tiny_config
from tests.paths import ROOT


class MyModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.image_model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 8), nn.LayerNorm(8))
        self.text_model = nn.Sequential(nn.EmbeddingBag(128, 8), nn.LayerNorm(8))
        self.log_scale = nn.Parameter(torch.tensor(2.0))


def tokenize_captions(captions):
    return torch.tensor([list(caption.ljust(40).encode()) for caption in captions])


@pytest.fixture
def run_example(tiny, tmp_path, monkeypatch):
    """Return a function that trains with the page's encoder and config, and further options."""
    module = SimpleNamespace(MyModel=MyModel, tokenize_captions=tokenize_captions)
    monkeypatch.setitem(sys.modules, 'my_model', module)
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    save_file(MyModel().state_dict(), 'my_model.safetensors')
    page, namespace = (ROOT / 'docs/encoders.md').read_text(), dict(__name__='my_encoder')
    for source in re.findall(r'```python\n(.*?)```', page, re.DOTALL):
        exec(source, namespace)

    def run_method(method='dapl', **options):
        options = {f'model__{key}': value for key, value in namespace['model'].items()} | options
        return training.run_training(build_tiny_config(tiny, method, tmp_path / 'run', **options))

    yield run_method
    del MODELS.module_dict['MyEncoder']


@pytest.mark.parametrize(
    ('method', 'options'), [('dapl', {}), ('dapl', dict(model__trainable='all')), ('reclip', {})]
)
def test_a_registered_encoder_trains_and_predicts(
    run_example, tiny, tmp_path, monkeypatch, method, options
):
    model = run_example(method, **options).unwrapped_model
    assert type(model.towers).__name__ == 'MyEncoder'
    assert model.towers.model.log_scale == 2
    monkeypatch.chdir(tiny)
    file = min(tiny.glob('shifted/red/*'))
    expected = model([model.towers.preprocess(read_image(file))]).softmax(1)[0].tolist()
    predictor = mmreclip.load(tmp_path / 'run')
    assert predictor(file).probabilities.tolist() == pytest.approx(expected)
    with pytest.raises(InputError, match='ONNX export requires'):
        export_onnx(predictor, tmp_path / 'model.onnx')


@pytest.mark.parametrize(
    ('method', 'options', 'message'),
    [
        ('dapl', dict(model__name='ViT-B-16'), r'Set model\.name=None'),
        ('dapl', dict(model__encoder__sizes=3), r'Remove model\.encoder\.sizes'),
        ('dapl', dict(model__encoder__weights='a.pth'), r'Set model\.weights'),
        ('dapl', dict(model__encoder__type='ReCLIP'), 'subclass of ImageTextEncoder'),
        ('reclip', dict(model__visual='prompts'), "visual='prompts' is not supported"),
        ('reclip', dict(model__text='token'), "text='token' is not supported"),
    ],
)
def test_unsupported_settings_are_refused_by_name(run_example, method, options, message):
    with pytest.raises(InputError, match=message):
        run_example(method, **options)


def test_a_stored_run_builds_only_registered_encoders(run_example, tmp_path):
    run_example()
    path, marker = tmp_path / 'run/adapted.safetensors', tmp_path / 'marker'
    call = dict(type='os.makedirs', name=str(marker))
    state = read_checkpoint(path)
    for encoder in (call, dict(type='ReCLIP'), dict(type='MyEncoder', size=call)):
        state['setup']['model']['encoder'] = encoder
        write_checkpoint(path, state)
        with pytest.raises(InputError, match='may not build'):
            mmreclip.load(path)
    assert not marker.exists()
