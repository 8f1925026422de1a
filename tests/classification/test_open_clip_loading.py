"""Which base model a name and a weights file select, and that none of their files runs code."""

import json
import shutil
import zipfile

import open_clip
import pytest
import torch
from mmengine.logging import HistoryBuffer
from PIL import Image
from safetensors.torch import load_file, save_file

import mmreclip
from mmreclip import InputError
from mmreclip.apis import training
from mmreclip.classification.models.encoders.open_clip_encoder import OpenCLIPEncoder
from mmreclip.classification.models.encoders.open_clip_loading import (
    OPENAI_PREPROCESS,
    resolve_spec,
)
from mmreclip.demo.model import write_bert
from mmreclip.storage.checkpoint import read_checkpoint, write_checkpoint
from tests.classification import record_torchscript
from tests.classification.tiny import SHAPES, TEXT, VIT, build_tiny_config

SIGLIP_PREPROCESS = dict(
    mean=[0.5] * 3, std=[0.5] * 3, interpolation='bicubic', resize_mode='squash'
)


@pytest.fixture
def publish_tags(tiny, tmp_path, monkeypatch):
    """Return a function that registers tags of `tiny-vit`, all with the same tensors."""
    shutil.copy(tiny / 'clip.safetensors', tmp_path / 'published.safetensors')

    def register_tags(**tags):
        entries = {
            tag: {**OPENAI_PREPROCESS, 'file': str(tmp_path / 'published.safetensors'), **settings}
            for tag, settings in tags.items()
        }
        monkeypatch.setitem(open_clip.pretrained._PRETRAINED, 'tiny-vit', entries)

    return register_tags


def remove_resolved_arguments(path):
    """Rewrite a checkpoint as the releases that did not store them wrote it."""
    state = read_checkpoint(path)
    del state['setup']['model']['quick_gelu'], state['setup']['model']['preprocess']
    write_checkpoint(path, state)


def test_a_file_gets_the_preprocessing_of_each_published_tag(tiny):
    file = str(tiny / 'clip.safetensors')
    for architecture, tag in open_clip.list_pretrained():
        expected = open_clip.get_pretrained_cfg(architecture, tag)
        if 'mean' not in expected or architecture not in open_clip.list_models():
            continue  # an audio model, or a tag without an architecture
        specs = [resolve_spec(f'{architecture}:{tag}', file)]
        try:
            specs.append(resolve_spec(architecture, file, expected.get('quick_gelu', False)))
        except InputError as error:
            assert architecture.startswith(('ViT-L-14', 'ViT-H-14')), error
        for spec in specs:
            assert spec.quick_gelu == expected.get('quick_gelu', False)
            assert spec.preprocess == json.loads(
                json.dumps({key: expected[key] for key in OPENAI_PREPROCESS})
            )


def test_a_file_equals_its_tag_and_disagreeing_tags_raise(tiny, publish_tags):
    file = tiny / 'clip.safetensors'
    publish_tags(webli=SIGLIP_PREPROCESS)
    expected = OpenCLIPEncoder('tiny-vit', 'webli')
    image = Image.open(min(tiny.glob('clean/red/*')))
    assert torch.equal(
        OpenCLIPEncoder('tiny-vit', file).preprocess(image), expected.preprocess(image)
    )

    publish_tags(webli=SIGLIP_PREPROCESS, other={})
    with pytest.raises(InputError, match=r'tiny-vit:TAG.*webli, other'):
        OpenCLIPEncoder('tiny-vit', file)
    assert OpenCLIPEncoder('tiny-vit:webli', file).base_hash == expected.base_hash
    assert (
        OpenCLIPEncoder('tiny-vit', file, preprocess=SIGLIP_PREPROCESS).base_hash
        == expected.base_hash
    )


@pytest.mark.parametrize('has_resolved_arguments', [True, False])
def test_a_run_on_the_default_tag_predicts_from_a_file(
    tiny, tmp_path, publish_tags, has_resolved_arguments
):
    publish_tags(openai=dict(SIGLIP_PREPROCESS, quick_gelu=True), other={})
    training.run_training(build_tiny_config(tiny, 'dapl', tmp_path / 'run', model__weights=None))
    checkpoint, image = tmp_path / 'run/adapted.safetensors', min(tiny.glob('shifted/red/*'))
    expected = mmreclip.load(checkpoint)(image).probabilities
    if not has_resolved_arguments:
        remove_resolved_arguments(checkpoint)
    moved = (tmp_path / 'published.safetensors').rename(tmp_path / 'moved: 1.safetensors')
    assert mmreclip.load(checkpoint, moved)(image).probabilities.tolist() == expected.tolist()


def test_a_stored_run_from_a_file_keeps_openais_preprocessing(tiny, tmp_path, publish_tags):
    training.run_training(build_tiny_config(tiny, 'dapl', tmp_path / 'run'))
    checkpoint, image = tmp_path / 'run/adapted.safetensors', min(tiny.glob('shifted/red/*'))
    expected = mmreclip.load(checkpoint)(image).probabilities
    remove_resolved_arguments(checkpoint)
    publish_tags(webli=SIGLIP_PREPROCESS)
    assert mmreclip.load(checkpoint)(image).probabilities.tolist() == expected.tolist()
    with pytest.raises(InputError, match=r'Set model\.preprocess=openai'):
        training.run_training(build_tiny_config(tiny, 'dapl', tmp_path / 'run'), resume='auto')
    cfg = build_tiny_config(tiny, 'dapl', tmp_path / 'run', model__preprocess='openai')
    assert training.run_training(cfg, resume='auto').results.finished == 'adapted'


def test_openais_model_names_resolve():
    spec = resolve_spec('ViT-L/14@336px')
    assert (spec.name, spec.tag, spec.quick_gelu) == ('ViT-L-14-336', 'openai', True)
    with pytest.raises(InputError, match="Did you mean 'ViT-L-14"):
        resolve_spec('ViT-L/14@337px')


def test_openais_torchscript_file_equals_the_openai_tag(tmp_path, publish_tags, monkeypatch):
    monkeypatch.setitem(
        open_clip.factory._MODEL_CONFIGS, 'tiny-vit', record_torchscript.MODEL_CONFIG
    )
    publish_tags(openai=dict(quick_gelu=True), other=SIGLIP_PREPROCESS)
    state = record_torchscript.generate_weights(open_clip.create_model('tiny-vit'))
    save_file(state, tmp_path / 'published.safetensors')
    assert (
        OpenCLIPEncoder('tiny-vit', record_torchscript.PATH).base_hash
        == OpenCLIPEncoder('tiny-vit').base_hash
    )


class CreatesDirectory:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


@pytest.mark.parametrize('file_format', ['pickle', 'torchscript', 'directory'])
def test_objects_in_a_weights_file_are_not_constructed(tmp_path, file_format):
    file, marker = tmp_path / 'open_clip_pytorch_model.bin', tmp_path / 'marker'
    torch.save(CreatesDirectory(marker), file)
    if file_format == 'torchscript':
        with zipfile.ZipFile(file, 'a') as archive:
            archive.writestr(f'{file.stem}/constants.pkl', b'')
    (tmp_path / 'open_clip_config.json').write_text(json.dumps(dict(model_cfg=SHAPES['tiny-vit'])))
    with pytest.raises(InputError):
        OpenCLIPEncoder(tmp_path) if file_format == 'directory' else OpenCLIPEncoder(
            'tiny-vit', file
        )
    assert not marker.exists()


@pytest.mark.parametrize('suffix', ['.safetensors', '.pt'])
def test_a_truncated_file_is_named_as_damaged(tiny, tmp_path, suffix):
    file = tmp_path / f'clip{suffix}'
    (torch.save if suffix == '.pt' else save_file)(load_file(tiny / 'clip.safetensors'), file)
    file.write_bytes(file.read_bytes()[:100_000])
    with pytest.raises(InputError, match=f'{file.name}.*damaged') as raised:
        OpenCLIPEncoder('tiny-vit', file)
    assert 'connection' not in str(raised.value)


def test_a_file_of_another_architecture_is_named(tiny):
    with pytest.raises(InputError, match=r'clip\.safetensors does not fit'):
        OpenCLIPEncoder('tiny-resnet', tiny / 'clip.safetensors')


def test_an_mmengine_checkpoint_loads(tiny, tmp_path):
    state = load_file(tiny / 'clip.safetensors')
    message_hub = dict(log_scalars={'train/loss': HistoryBuffer([1.0], [1])})
    torch.save(dict(state_dict=state, message_hub=message_hub), tmp_path / 'epoch_1.pth')
    expected = OpenCLIPEncoder('tiny-vit', tiny / 'clip.safetensors').base_hash
    assert OpenCLIPEncoder('tiny-vit', tmp_path / 'epoch_1.pth').base_hash == expected


def test_a_directory_takes_a_weights_file_from_elsewhere(tiny, tmp_path):
    config = dict(model_cfg=SHAPES['tiny-vit'], preprocess_cfg=SIGLIP_PREPROCESS)
    (tmp_path / 'open_clip_config.json').write_text(json.dumps(config))
    from_file = OpenCLIPEncoder(tmp_path, tiny / 'clip.safetensors')
    shutil.copy(tiny / 'clip.safetensors', tmp_path)
    assert from_file.base_hash == OpenCLIPEncoder(tmp_path).base_hash


CUSTOM_CLASS = 'custom.Custom'
KERNEL = 'local/kernel'


@pytest.mark.parametrize(
    ('text_cfg', 'file_name', 'changes'),
    [
        ({}, 'config.json', dict(model_type='custom', auto_map=dict(AutoConfig=CUSTOM_CLASS))),
        ({}, 'config.json', dict(attn_implementation=KERNEL)),
        (dict(hf_model_config=dict(_attn_implementation={'': KERNEL})), 'config.json', {}),
        (
            dict(TEXT, hf_model_name=None, tokenizer_kwargs=dict(trust_remote_code=True)),
            'tokenizer_config.json',
            dict(tokenizer_class='Custom', auto_map=dict(AutoTokenizer=[CUSTOM_CLASS] * 2)),
        ),
    ],
    ids=['config class', 'kernel', 'kernel override', 'tokenizer class'],
)
def test_custom_code_of_a_model_directory_is_refused(
    tiny, tmp_path, monkeypatch, no_network, text_cfg, file_name, changes
):
    write_bert(tmp_path)
    marker = tmp_path / 'marker'
    (tmp_path / 'custom.py').write_text(f'open({str(marker)!r}, "w").close()\n')
    file = tmp_path / file_name
    file.write_text(
        json.dumps({**(json.loads(file.read_text()) if file.exists() else {}), **changes})
    )
    if file_name == 'tokenizer_config.json':
        (tmp_path / 'config.json').write_text(json.dumps(dict(model_type='custom')))
    text_cfg = {'hf_model_name': str(tmp_path), 'hf_tokenizer_name': str(tmp_path), **text_cfg}
    text_cfg = {key: value for key, value in text_cfg.items() if value is not None}
    config = dict(model_cfg=dict(embed_dim=16, vision_cfg=VIT, text_cfg=text_cfg))
    (tmp_path / 'open_clip_config.json').write_text(json.dumps(config))
    shutil.copy(tiny / 'clip.safetensors', tmp_path / 'open_clip_model.safetensors')
    monkeypatch.setattr('builtins.input', lambda prompt: 'y')
    with pytest.raises(InputError, match='custom code'):
        OpenCLIPEncoder(tmp_path)
    assert not marker.exists()


def test_an_audio_model_is_refused(tmp_path):
    config = dict(model_cfg=dict(embed_dim=16, audio_cfg={}, text_cfg=TEXT))
    (tmp_path / 'open_clip_config.json').write_text(json.dumps(config))
    with pytest.raises(InputError, match='not an image-text model'):
        OpenCLIPEncoder(tmp_path)
