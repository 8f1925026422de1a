"""LAION's trained ViT-B/32, which the first run downloads (600 MB)."""

import open_clip
import pytest
import torch
from PIL import Image, ImageDraw

import mmreclip
from mmreclip.classification import AdaptedCLIP
from mmreclip.cli import main

MODEL = 'hf-hub:laion/CLIP-ViT-B-32-laion2B-s34B-b79K'
CLASSES = ['circle', 'square', 'triangle']
COLORS = ['red', 'green', 'blue', 'black', 'orange', 'purple', 'brown', 'gray']


def draw_shape(name, color, radius):
    image = Image.new('RGB', (256, 224), 'white')
    draw, center = ImageDraw.Draw(image), (128, 112)
    if name == 'circle':
        draw.circle(center, radius, color)
    else:
        draw.regular_polygon((*center, radius), dict(square=4, triangle=3)[name], fill=color)
    return image


@pytest.fixture(scope='module')
def unseen_images():
    return [draw_shape(name, 'teal', 75) for name in CLASSES]


@torch.no_grad()
def test_zero_shot_logits_equal_open_clips(unseen_images):
    clip, preprocess = open_clip.create_model_from_pretrained(MODEL)
    tokens = open_clip.get_tokenizer(MODEL)([f'a photo of a {name}.' for name in CLASSES])
    expected, _ = clip.eval().get_logits(torch.stack([*map(preprocess, unseen_images)]), tokens)
    model = AdaptedCLIP(name=MODEL, classes=CLASSES)
    logits = model([model.towers.preprocess(image) for image in unseen_images])
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=0)
    assert logits.argmax(1).tolist() == [0, 1, 2]


def test_an_adapted_run_predicts_unseen_images(unseen_images, tmp_path):
    (tmp_path / 'target').mkdir()
    for name in CLASSES:
        for index, color in enumerate(COLORS):
            draw_shape(name, color, 60 + 5 * index).save(tmp_path / f'target/{name}{index}.png')
    arguments = ['--model', MODEL, '--classes', ','.join(CLASSES)]
    paths = ['--target', str(tmp_path / 'target'), '--work-dir', str(tmp_path / 'run')]
    main.main(['adapt', 'classifier', *arguments, *paths])
    predictor = mmreclip.load(tmp_path / 'run')
    assert predictor.model.target_head.weight.any()  # trained, and not rolled back by the guard
    assert [result.label for result in predictor(unseen_images)] == CLASSES
