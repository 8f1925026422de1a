"""The robust recipe's head: what it reads, learns, stores and leaves alone."""

import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import mmreclip
from mmreclip.apis import training
from mmreclip.classification.datasets.soft_labels import build_pseudo_labels, expand_probabilities
from mmreclip.classification.models.dapl import AdaptedCLIP
from mmreclip.classification.models.target_head import TargetHead
from mmreclip.utils.csv_files import read_csv
from tests.classification.color_encoder import ColorEncoder
from tests.classification.tiny import HUES, build_tiny_config, write_domain
from tests.toy import read_trained_weights

CLASSES = list(HUES)


@pytest.fixture(scope='module')
def mixed_run(tiny, tmp_path_factory):
    """A run without a source, on a shifted target that also has 12 images of noise."""
    directory = tmp_path_factory.mktemp('mixed')
    write_domain(directory / 'target', 3, shift=40, per_class=25)
    write_domain(directory / 'unseen', 4, shift=40)
    for index, pixels in enumerate(
        np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)
    ):
        Image.fromarray(pixels).save(directory / f'target/noise{index}.png')
    return directory, adapt_colors(directory / 'target', directory / 'unseen', directory / 'run')


def adapt_colors(target, val, work_dir, recipe='robust', **options):
    options |= {'model.name': None, 'model.encoder': dict(type=ColorEncoder.__name__)}
    flags = dict(target=target, val=val, work_dir=work_dir, recipe=recipe, cfg_options=options)
    return mmreclip.adapt('classifier', **flags)


def test_the_gain_holds_on_unseen_images(mixed_run):
    stages = mixed_run[1].stages
    assert stages['adapted']['score'] > stages['zero_shot']['score'] + 10


def test_outliers_are_not_trained_on_and_get_a_high_score(mixed_run):
    directory, _ = mixed_run
    rows = read_csv(directory / 'run/pseudo_labels.csv')
    assert len(rows) == 112
    for row in rows:
        is_noise = 'noise' in row['image']
        assert (float(row['outlier_score']) > 0.5, row['taught'] == '0') == (is_noise, is_noise)
    predictor = mmreclip.load(directory / 'run')
    assert predictor(directory / 'target/noise0.png').outlier_score > 0.5
    assert max(each.outlier_score for each in predictor(directory / 'unseen')) < 0.5


def test_the_zero_shot_labeler_leaves_outliers_out_too(mixed_run, tmp_path):
    options = {'dapl.labeller': 'zero_shot', 'dapl.selected_fractions': [1], 'dapl.joint_steps': 1}
    training.run_training(training.load_config(mixed_run[0] / 'run/config.py', options, tmp_path))
    for row in read_csv(tmp_path / 'pseudo_labels.csv'):
        assert (row['taught'] == '0') == ('noise' in row['image'])


def test_target_labels_are_pinned_and_left_out_of_the_score(tiny, tmp_path):
    shutil.copytree(tiny / 'shifted', tmp_path / 'target')
    swapped = dict(red='yellow', yellow='red')
    paths = [
        path for name in swapped for path in sorted((tmp_path / 'target' / name).iterdir())[:3]
    ]
    lines = [f'{path.relative_to(tmp_path)},{swapped[path.parent.name]}' for path in paths]
    (tmp_path / 'labels.csv').write_text('\r\n'.join(['image,label', *lines]))
    flags = dict(target=tmp_path / 'target', val=tmp_path / 'target', model='tiny-vit')
    flags |= dict(weights=tiny / 'clip.safetensors', target_labels=tmp_path / 'labels.csv')
    options = {'dapl.joint_steps': 4}
    mmreclip.adapt('classifier', work_dir=tmp_path / 'run', cfg_options=options, **flags)
    rows = {
        row['image'].rpartition('/')[2]: row for row in read_csv(tmp_path / 'run/pseudo_labels.csv')
    }
    assert [rows[path.name]['label'] for path in paths] == ['yellow'] * 3 + ['red'] * 3
    assert len(read_csv(tmp_path / 'run/predictions/adapted.csv')) == 48 - 6
    with pytest.raises(mmreclip.InputError, match='ReCLIP uses no labels'):
        mmreclip.adapt('classifier', work_dir=tmp_path / 'reclip', recipe='paper', **flags)


def test_a_hazy_target_is_stretched_in_the_stored_model(tiny, tmp_path):
    write_domain(tmp_path / 'hazy', 3)
    for path in (tmp_path / 'hazy').rglob('*.png'):
        with Image.open(path) as image:
            hazy = Image.blend(image, Image.new('RGB', image.size, (230, 200, 150)), 0.7)
        hazy.save(path)
    dataset = dict(type='ClassifiedImages', path=str(tmp_path / 'hazy'))
    options = dict(recipe='robust', dapl__target=dataset, val_dataloader__dataset=dataset)
    runner = training.run_training(build_tiny_config(tiny, 'dapl', tmp_path / 'run', **options))
    assert runner.unwrapped_model.target_head.levels[0].min() > 2
    stages = runner.results.stages
    assert stages['adapted']['score'] > stages['source_only']['score'] + 10
    expected = [float(row['score']) for row in read_csv(tmp_path / 'run/predictions/adapted.csv')]
    actual = [each.score for each in mmreclip.load(tmp_path / 'run')(tmp_path / 'hazy')]
    assert sorted(actual) == pytest.approx(sorted(expected), abs=1e-3)


def test_a_trainable_encoder_disables_the_head(tiny, tmp_path):
    options = dict(recipe='robust', model__trainable=['towers.clip.visual.ln_post'])
    training.run_training(build_tiny_config(tiny, 'dapl', tmp_path, **options))
    stored = read_trained_weights(tmp_path / 'adapted.safetensors')
    assert {name.split('.')[0] for name in stored} == {'ptt', 'vfr', 'towers'}


def test_the_head_does_not_change_images_far_from_the_target():
    generator = torch.Generator().manual_seed(0)
    features = F.normalize(1 + 0.1 * torch.randn(100, 8, generator=generator))
    head, texts = TargetHead(3, 8, 8), torch.eye(8)[:3]
    head.outliers.fit(features, texts, -features[: len(head.outliers.generic_mask)])
    head.activate(features, texts)
    head.bias.data[0] = 1
    logits = torch.zeros(100, 3)
    assert head(features, logits)[:, 0].min() > 9
    assert head(-features, logits).abs().max() < 1e-3


@pytest.mark.parametrize(
    ('name', 'module_name'), [('ViT-S-32', 'transformer.resblocks.7'), ('tiny-resnet', 'layer3')]
)
@pytest.mark.usefixtures('tiny_shapes')
@torch.no_grad()
def test_the_intermediate_features_are_the_mean_of_a_blocks_patches(name, module_name):
    encoder = AdaptedCLIP(classes=CLASSES, name=name, weights='random').towers
    pixels = torch.randn(2, 3, *encoder.get_image_format()[:2])
    outputs = []
    module = encoder.clip.visual.get_submodule(module_name)
    with module.register_forward_hook(lambda module, inputs, output: outputs.append(output)):
        embedding = encoder.encode_images(pixels)
    mean = outputs[0].mean((2, 3)) if name == 'tiny-resnet' else outputs[0][:, 1:].mean(1)
    expected = torch.cat([embedding, F.normalize(mean - mean.mean(1, keepdim=True))], 1)
    torch.testing.assert_close(encoder.encode_with_intermediate(pixels), expected)


@pytest.mark.parametrize('class_count', [3, 20])
def test_stored_probabilities_keep_the_top_ones_and_their_sum(class_count):
    generator = torch.Generator().manual_seed(0)
    probabilities = torch.randn(5, class_count, generator=generator).softmax(1)
    rows = build_pseudo_labels(probabilities)
    actual = expand_probabilities(rows.top_labels, rows.top_scores, class_count)
    torch.testing.assert_close(actual.topk(3), probabilities.topk(3))
    torch.testing.assert_close(actual.sum(1), torch.ones(5))


def test_a_checkpoint_with_a_head_loads_under_another_recipe(mixed_run, tmp_path):
    directory, results = mixed_run
    unseen, path = directory / 'unseen', str(directory / 'run/adapted.safetensors')
    loaded = adapt_colors(unseen, unseen, tmp_path, 'zero-shot', load_from=path)
    assert loaded.stages['loaded']['score'] == results.stages['adapted']['score']


def test_the_prior_per_dataset_is_far_tighter_on_a_small_target():
    head, penalties = TargetHead(3, 8, 8), []
    head.weight.data.fill_(1)
    for image_count in (30, 1000, 3000):
        head.image_count.fill_(image_count)
        penalties.append(image_count * float(head.compute_penalty().detach()))
    assert penalties[0] > 100 * penalties[1]
    assert penalties[1] == pytest.approx(penalties[2], rel=1e-3)
