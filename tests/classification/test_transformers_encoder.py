"""transformers' CLIP and SigLIP in every classification method."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import mmreclip
from mmreclip import InputError
from mmreclip.apis import training
from mmreclip.classification import AdaptedCLIP, OpenCLIPEncoder, ReCLIP, TransformersEncoder
from mmreclip.classification.engine.onnx_export import export_onnx
from mmreclip.classification.models.encoders.builder import build_encoder
from mmreclip.cli import main
from mmreclip.methods.pseudo_labeling.api import METHODS
from mmreclip.storage.checkpoint import read_checkpoint
from mmreclip.utils.images import read_image
from tests.classification.tiny import SHAPES, build_tiny_config
from tests.classification.transformers_models import compute_reference_logits, write_model
from tests.toy import read_trained_weights

MODEL_TYPES = ['clip', 'siglip']
CLASSES = ['mug', 'back pack', 'pen']
OLD_COMMIT, NEW_COMMIT = 'a' * 40, 'b' * 40


@pytest.fixture(scope='module')
def models(tmp_path_factory):
    """A directory with a subdirectory for each of `MODEL_TYPES`."""
    root = tmp_path_factory.mktemp('transformers')
    for model_type in MODEL_TYPES:
        write_model(root / model_type, model_type)
    return root


@pytest.fixture
def model_copy(models, tmp_path):
    return shutil.copytree(models / 'clip', tmp_path / 'model')


def update_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def run_method(tiny, method, name, work_dir, **options):
    options = dict(model__name=str(name), model__weights=None, **options)
    return training.run_training(build_tiny_config(tiny, method, work_dir, **options))


@pytest.mark.parametrize('model_class', [AdaptedCLIP, ReCLIP])
@pytest.mark.parametrize('model_type', MODEL_TYPES)
def test_untrained_logits_equal_transformers(models, tmp_path, model_type, model_class):
    rng = np.random.default_rng(0)
    files = [tmp_path / name for name in ('wide.jpg', 'tall.png', 'gray.png', 'small.png')]
    for file, shape in zip(files, [(41, 90, 3), (77, 50, 3), (40, 40), (3, 9, 3)], strict=True):
        Image.fromarray(rng.integers(0, 256, shape, np.uint8)).save(file)
    captions = [f'a photo of a {name}.' for name in CLASSES]
    expected = compute_reference_logits(models / model_type, [*map(Image.open, files)], captions)
    model = model_class(name=str(models / model_type), classes=CLASSES)
    logits = model([model.towers.preprocess(read_image(file)) for file in files])
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize('model_type', MODEL_TYPES)
def test_a_caption_longer_than_the_context_is_truncated(models, model_type):
    encoder = build_encoder(name=models / model_type)
    first, second = encoder.encode_texts(encoder.tokenize(['mug ' * 50, 'mug ' * 60]))
    torch.testing.assert_close(first, second)


@pytest.mark.parametrize(
    ('method', 'options', 'trained_prefixes'),
    [
        *(('dapl', dict(dapl__labeller=labeler), ('ptt', 'vfr')) for labeler in METHODS),
        (
            'dapl',
            dict(model__trainable='all', model__ptt=False, model__vfr=False, dapl__teacher='ema'),
            ('towers.clip.vision_model', 'towers.clip.text_model'),
        ),
        ('reclip', {}, ('visual.change', 'text.change')),
        # With random weights these two branches agree on no image, so each trains alone.
        ('reclip', dict(model__visual='prompts', model__text=None), ('visual.tokens',)),
        ('reclip', dict(model__visual=None, model__text='token'), ('text.change',)),
    ],
)
@pytest.mark.parametrize('model_type', MODEL_TYPES)
def test_each_method_trains_and_predicts(
    tiny, models, tmp_path, model_type, method, options, trained_prefixes
):
    model = run_method(tiny, method, models / model_type, tmp_path, **options).unwrapped_model
    stored = read_trained_weights(tmp_path / 'adapted.safetensors')
    assert not any('logit' in name for name in stored)
    base_state = build_encoder(name=models / model_type).state_dict(prefix='towers.')
    changed = [name for name, value in stored.items() if (value != base_state.get(name, 0)).any()]
    assert all(any(name.startswith(each) for name in changed) for each in trained_prefixes)
    file = min(tiny.glob('shifted/red/*'))
    expected = model([model.towers.preprocess(read_image(file))]).softmax(1)[0].detach().cpu()
    np.testing.assert_allclose(mmreclip.load(tmp_path)(file).probabilities, expected, atol=1e-6)


@pytest.mark.parametrize('model_type', MODEL_TYPES)
def test_the_text_token_is_the_first_word_and_both_token_modules_have_gradients(models, model_type):
    model = ReCLIP(name=str(models / model_type), classes=CLASSES, visual='prompts', text='token')
    assert model.text.token_index == 1  # after CLIP's start token, or SigLIP's word boundary
    model(torch.randn(2, 3, 32, 32))[:, 0].sum().backward()
    assert model.visual.tokens.grad.any(1).all()
    assert model.text.change.grad.any()


@pytest.mark.parametrize(('model_type', 'method'), [('clip', 'reclip'), ('siglip', 'dapl')])
def test_the_onnx_file_equals_the_predictor(tiny, models, tmp_path, model_type, method):
    onnxruntime = pytest.importorskip('onnxruntime')
    run_method(tiny, method, models / model_type, tmp_path)
    predictor = mmreclip.load(tmp_path, device='cpu')
    images = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
    expected = [result.probabilities for result in predictor(images)]
    export_onnx(predictor, tmp_path / 'model.onnx')
    session = onnxruntime.InferenceSession(tmp_path / 'model.onnx')
    np.testing.assert_allclose(session.run(None, dict(images=images))[0], expected, atol=1e-4)
    resize = json.loads(session.get_modelmeta().custom_metadata_map['resize'])
    mode = dict(clip='shortest', siglip='squash')[model_type]
    assert resize == dict(height=32, width=32, mode=mode, interpolation='bicubic')


def test_the_command_takes_a_relative_directory_that_then_moves(tiny, model_copy, monkeypatch):
    monkeypatch.chdir(model_copy.parent)
    arguments = ['--target', str(tiny / 'shifted'), '--classes', 'red,yellow', '--work-dir', 'run']
    main.main(
        ['adapt', 'classifier', '--model', 'transformers:model', '--recipe=paper', *arguments]
    )
    monkeypatch.chdir(tiny)
    run, file = model_copy.parent / 'run', min(tiny.glob('shifted/red/*'))
    expected = mmreclip.load(run)(file).probabilities.tolist()
    moved = model_copy.rename(model_copy.parent / 'moved')
    with pytest.raises(InputError, match=r'does not exist.*--weights'):
        mmreclip.load(run)
    assert mmreclip.load(run, moved)(file).probabilities.tolist() == expected
    update_json(
        moved / 'config.json', vision_config=dict(read_vision_config(moved), hidden_act='gelu')
    )
    with pytest.raises(InputError, match='other base weights'):
        mmreclip.load(run, moved)


def read_vision_config(directory):
    return json.loads((directory / 'config.json').read_text())['vision_config']


def test_open_clip_reads_a_directory_of_both_formats_unless_transformers_is_named(tiny, model_copy):
    assert type(build_encoder(name=f'local-dir:{model_copy}')) is TransformersEncoder
    config = dict(model_cfg=SHAPES['tiny-vit'])
    (model_copy / 'open_clip_config.json').write_text(json.dumps(config))
    shutil.copy(tiny / 'clip.safetensors', model_copy / 'open_clip_model.safetensors')
    assert type(build_encoder(name=model_copy)) is OpenCLIPEncoder
    assert type(build_encoder(name=f'transformers:{model_copy}')) is TransformersEncoder


@pytest.mark.parametrize('library', ['transformers', 'open_clip'])
def test_prediction_uses_the_stored_revision(tiny, tmp_path, monkeypatch, no_network, library):
    monkeypatch.setattr(huggingface_hub.constants, 'HF_HUB_CACHE', str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, 'HF_HUB_OFFLINE', True)
    repository = tmp_path / 'models--local--model'
    (repository / 'refs').mkdir(parents=True)
    for seed, commit in enumerate([OLD_COMMIT, NEW_COMMIT]):
        snapshot = repository / 'snapshots' / commit
        if library == 'transformers':
            write_model(snapshot, 'clip', seed)
        else:
            snapshot.mkdir(parents=True)
            config = dict(model_cfg=SHAPES['tiny-vit'])
            (snapshot / 'open_clip_config.json').write_text(json.dumps(config))
            state = {k: v + seed for k, v in load_file(tiny / 'clip.safetensors').items()}
            save_file(state, snapshot / 'open_clip_model.safetensors')
    (repository / 'refs/main').write_text(OLD_COMMIT)
    base_hash = run_method(tiny, 'dapl', 'local/model', tmp_path / 'run').unwrapped_model.base_hash
    setup = read_checkpoint(tmp_path / 'run/adapted.safetensors')['setup']
    assert setup['model']['revision'] == OLD_COMMIT
    assert training.load_config(tmp_path / 'run/config.py', {}).model.revision == OLD_COMMIT
    (repository / 'refs/main').write_text(NEW_COMMIT)
    assert build_encoder(name='local/model').base_hash != base_hash
    assert mmreclip.load(tmp_path / 'run').model.base_hash == base_hash


def test_a_weights_file_replaces_the_directorys_and_must_be_complete(models, tmp_path):
    other = write_model(tmp_path / 'other', 'clip', seed=1)
    encoder = build_encoder(name=models / 'clip', weights=other / 'model.safetensors')
    assert encoder.base_hash == build_encoder(name=other).base_hash
    state = load_file(other / 'model.safetensors')
    del state['text_projection.weight']
    save_file(state, tmp_path / 'partial.safetensors')
    with pytest.raises(InputError, match=r'1 tensors are missing.*text_projection'):
        build_encoder(name=other, weights=tmp_path / 'partial.safetensors')


@pytest.mark.parametrize(
    ('changes', 'message'),
    [
        (dict(auto_map=dict(AutoModel='custom.Custom')), 'custom code'),
        (dict(attn_implementation='local/kernel'), 'custom code'),
        (dict(text_config=dict(_attn_implementation='local/kernel')), 'custom code'),
        (dict(quantization_config=dict(quant_method='mxfp4')), 'quantized'),
        (dict(model_type='detr'), "model_type='detr'"),
        (dict(projection_dim=3), 'another shape'),
    ],
)
def test_an_unsupported_config_is_refused(model_copy, no_network, changes, message):
    update_json(model_copy / 'config.json', **changes)
    with pytest.raises(InputError, match=message):
        build_encoder(name=model_copy)


def test_custom_processor_classes_are_not_imported(model_copy, tmp_path, no_network):
    marker = tmp_path / 'marker'
    (model_copy / 'custom.py').write_text(f'open({str(marker)!r}, "w").close()\n')
    expected = build_encoder(name=model_copy).base_hash
    update_json(
        model_copy / 'tokenizer_config.json', auto_map=dict(AutoTokenizer=['custom.Custom'] * 2)
    )
    path = model_copy / 'processor_config.json'
    settings = json.loads(path.read_text())['image_processor']
    update_json(path, image_processor=dict(settings, auto_map=dict(AutoImageProcessor='custom.C')))
    assert build_encoder(name=model_copy).base_hash == expected
    assert not marker.exists()


@pytest.mark.parametrize(
    ('pattern', 'message'),
    [
        ('tokenizer*', 'no tokenizer files'),
        ('*processor_config.json', 'Could not load.*image processor'),
        ('model.safetensors', r'Could not load.*model\.safetensors'),
    ],
)
def test_missing_files_are_named(model_copy, pattern, message):
    for file in model_copy.glob(pattern):
        file.unlink()
    with pytest.raises(InputError, match=message):
        build_encoder(name=model_copy)


def test_open_clips_arguments_are_refused(models):
    with pytest.raises(InputError, match=r"no argument 'quick_gelu'"):
        AdaptedCLIP(name=str(models / 'clip'), classes=CLASSES, quick_gelu=True)
