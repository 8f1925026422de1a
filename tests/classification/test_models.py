"""The classifiers on open_clip models, compared with open_clip's own results."""

import json

import open_clip
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import save_file

from mmreclip import InputError
from mmreclip.classification import AdaptedCLIP, ReCLIP
from mmreclip.classification.datasets.feature_cache import FeatureStore
from mmreclip.classification.datasets.image_source import ImageSource
from mmreclip.classification.models import base as base_module
from mmreclip.classification.models.encoders.open_clip_encoder import OpenCLIPEncoder
from mmreclip.demo.model import write_bert
from mmreclip.storage.checkpoint import read_checkpoint, write_checkpoint
from tests.classification.tiny import SHAPES, VIT

CLASSES = ['back_pack', 'mug', 'AnnualCrop']


@pytest.fixture(scope='module')
def bert_model_name(tmp_path_factory):
    """The name of a model whose text encoder is Hugging Face's."""
    directory = tmp_path_factory.mktemp('bert')
    write_bert(directory)
    text = dict(
        hf_model_name=str(directory),
        hf_tokenizer_name=str(directory),
        hf_pooler_type='mean_pooler',
        hf_proj_type='linear',
    )
    (directory / 'shapes').mkdir()
    (directory / 'shapes/tiny-bert.json').write_text(
        json.dumps(dict(embed_dim=16, vision_cfg=VIT, text_cfg=text))
    )
    open_clip.add_model_config(directory / 'shapes')
    return 'tiny-bert'


@pytest.mark.parametrize('caption_count', [1, 4, 77])
@pytest.mark.parametrize('name', [*SHAPES, 'tiny-bert'])
def test_text_features_equal_open_clips(bert_model_name, name, caption_count):
    encoder = OpenCLIPEncoder(name, 'random')
    tokens = encoder.tokenize([f'a photo of {"a car " * (n % 5)}!' for n in range(caption_count)])
    torch.testing.assert_close(
        encoder.encode_texts(tokens), encoder.clip.encode_text(tokens['input_ids'], normalize=True)
    )


@pytest.mark.parametrize('model_class', [AdaptedCLIP, ReCLIP])
def test_zero_shot_logits_equal_open_clips_on_the_same_files(
    tiny, tmp_path, model_class, monkeypatch
):
    monkeypatch.setattr(base_module, 'CAPTION_BATCH_SIZE', 3)
    weights = str(tiny / 'clip.safetensors')
    templates, wording = ['a {domain} photo of a {}.', 'art of {}'], {'mug': ['mug', 'cup']}
    model = model_class(
        name='tiny-vit', weights=weights, classes=CLASSES, templates=templates, wording=wording
    )
    image = Image.open(next(tiny.glob('clean/red/*'))).resize((150, 70))
    files = [tmp_path / name for name in ('rgb.jpg', 'rgba.png', 'grey.png', 'cmyk.jpg')]
    for file, mode in zip(files, ('RGB', 'RGBA', 'L', 'CMYK'), strict=True):
        image.convert(mode).save(file)

    clip, _, preprocess = open_clip.create_model_and_transforms('tiny-vit', weights)
    images = clip.encode_image(
        torch.stack([preprocess(Image.open(f).convert('RGB')) for f in files]), True
    )
    texts = [
        clip.encode_text(
            open_clip.tokenize([t for n in names for t in (f'a photo of a {n}.', f'art of {n}')]),
            True,
        ).mean(0)
        for names in (['back pack'], ['mug', 'cup'], ['annual crop'])
    ]
    scale = 100 if model_class is ReCLIP else clip.logit_scale.exp()
    store = FeatureStore(model.towers.preprocess, model.towers.device, None)
    features = [
        store.get_features(ImageSource(map(str, files)), each) for each in model.get_extractors()
    ]
    expected = scale * images @ F.normalize(torch.stack(texts)).T
    torch.testing.assert_close(model.build_head()(*features), expected, atol=1e-4, rtol=0)


def test_openai_weights_get_quick_gelu_and_keep_it_after_saving(tmp_path, monkeypatch, no_network):
    reference = open_clip.create_model('ViT-B-32-quickgelu').eval()
    save_file(reference.state_dict(), tmp_path / 'openai.safetensors')
    downloaded = []

    def download_weights(entry, **kwargs):
        downloaded.append(entry['hf_hub'])
        return str(tmp_path / 'openai.safetensors')

    monkeypatch.setattr(open_clip.factory, 'download_pretrained', download_weights)
    model, pixels = AdaptedCLIP(name='ViT-B/32', classes=CLASSES), torch.randn(1, 3, 224, 224)
    assert 'openai' in downloaded[0]
    torch.testing.assert_close(
        model.towers.encode_images(pixels), reference.encode_image(pixels, True)
    )

    torch.nn.init.normal_(model.ptt.weight, std=0.1)
    write_checkpoint(tmp_path / 'run.safetensors', model.get_adaptation())
    state = read_checkpoint(tmp_path / 'run.safetensors')
    from_file = dict(name='ViT-B-32', weights=tmp_path / 'openai.safetensors', classes=CLASSES)
    with pytest.raises(InputError, match=r'Set model\.quick_gelu'):
        AdaptedCLIP(**from_file)
    with pytest.raises(InputError, match='other base weights'):
        AdaptedCLIP(**from_file, quick_gelu=False).load_adaptation(state, 'run')
    reloaded = AdaptedCLIP(**from_file, quick_gelu=True)
    reloaded.load_adaptation(state, 'run')
    assert torch.equal(reloaded(pixels), model(pixels))


def test_a_directory_without_weights_is_refused(tmp_path):
    (tmp_path / 'open_clip_config.json').write_text(json.dumps(dict(model_cfg=SHAPES['tiny-vit'])))
    with pytest.raises(InputError, match='Could not load'):
        OpenCLIPEncoder(str(tmp_path))


@pytest.mark.parametrize('name', ['tiny-vit', 'tiny-bert'])
@pytest.mark.parametrize(
    ('visual', 'text'), [('norms', None), ('prompts', None), (None, 'norms'), (None, 'token')]
)
def test_each_learnable_module_changes_its_branch_and_not_the_shared_encoder(
    bert_model_name, name, visual, text
):
    model = ReCLIP(name=name, weights='random', classes=['car', 'bus'], visual=visual, text=text)
    pixels = torch.randn(3, 3, 32, 32)
    before, frozen = model(pixels), model.towers.encode_images(pixels)
    base_state = {key: value.clone() for key, value in model.towers.state_dict().items()}
    (parameter,) = (value for value in model.parameters() if value.requires_grad)
    sum(model.loss(pixels, frozen, torch.tensor([0, 1, 0])).values()).backward()
    assert parameter.grad.any()
    parameter.data -= parameter.grad / parameter.grad.norm()
    assert not torch.allclose(model(pixels), before)
    assert torch.equal(model.towers.encode_images(pixels), frozen)
    assert all(
        torch.equal(value, base_state[key]) for key, value in model.towers.state_dict().items()
    )


def test_tuned_norms_equal_a_second_model_with_those_norms():
    model = ReCLIP(name='tiny-resnet', weights='random', classes=CLASSES)
    reference = open_clip.create_model('tiny-resnet').eval()
    reference.load_state_dict(model.towers.clip.state_dict())
    torch.nn.init.constant_(model.visual.change, 0.1)
    torch.nn.init.constant_(model.text.change, 0.1)
    for module in reference.modules():
        if isinstance(module, torch.nn.BatchNorm2d | torch.nn.LayerNorm):
            module.weight.data += 0.1
            module.bias.data += 0.1
    pixels, tokens = torch.randn(2, 3, 32, 32), open_clip.tokenize(['a mug'])
    torch.testing.assert_close(
        model.visual(model.towers, pixels), reference.encode_image(pixels, True)
    )
    torch.testing.assert_close(
        model.text(model.towers, dict(input_ids=tokens)), reference.encode_text(tokens, True)
    )


@pytest.mark.parametrize('method', ['dapl', 'reclip'])
def test_a_step_under_autocast_keeps_fp32_parameters_and_batch_norm_statistics(method, device):
    arguments = dict(name='tiny-resnet', weights='random', classes=CLASSES)
    model = (
        (ReCLIP(**arguments) if method == 'reclip' else AdaptedCLIP(trainable='all', **arguments))
        .to(device)
        .train()
    )
    statistics = {
        key: value.clone() for key, value in model.state_dict().items() if 'running' in key
    }
    pixels, labels = torch.randn(3, 3, 32, 32, device=device), torch.arange(3, device=device)
    batch = (
        dict(frozen=model.towers.encode_images(pixels))
        if method == 'reclip'
        else dict(prompts=labels)
    )
    trained = [value for value in model.parameters() if value.requires_grad]
    with torch.autocast(device):
        loss = sum(model(pixels, mode='loss', labels=labels, **batch).values())
    loss.backward()
    torch.optim.AdamW(trained).step()
    assert all(
        value.dtype == torch.float32 and value.isfinite().all() and value.grad is not None
        for value in trained
    )
    assert statistics
    assert all(torch.equal(model.state_dict()[key], value) for key, value in statistics.items())


def test_each_sample_gets_its_own_domains_caption(monkeypatch):
    model = AdaptedCLIP(
        name='tiny-vit',
        weights='random',
        classes=CLASSES,
        source_domain='clipart',
        target_domain='real',
    )
    loss_arguments = []
    monkeypatch.setattr(
        'mmreclip.classification.models.dapl.compute_contrastive_loss',
        lambda *a: loss_arguments.extend(a) or a[0].sum(),
    )
    model.loss(torch.randn(4, 16), torch.tensor([1, 1, 1, 0]), torch.tensor([1, 2, 2, 0]))
    captions = [
        'a clipart photo of a mug.',
        'a real photo of a mug.',
        'a real photo of a mug.',
        'a photo of a back pack.',
    ]
    torch.testing.assert_close(
        loss_arguments[1], model.towers.encode_texts(model.towers.tokenize(captions))
    )
    assert (loss_arguments[2][:, None] == loss_arguments[2]).tolist() == [
        [a == b for a in captions] for b in captions
    ]
