"""Tiny open_clip models, and a synthetic task on which one of them is partly trained."""

import numpy as np
import open_clip
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw

import mmreclip
from mmreclip.apis import training
from mmreclip.engine.config.overrides import apply_overrides

HUES = dict(blue_thing=240, GreenThing=150, red=330, yellow=60)
TEXT = dict(context_length=77, vocab_size=49408, width=32, heads=2, layers=1)
VIT = dict(image_size=32, layers=1, width=32, head_width=16, patch_size=8)
SHAPES = {
    'tiny-vit': dict(embed_dim=16, vision_cfg=VIT, text_cfg=TEXT),
    'tiny-custom': dict(embed_dim=16, vision_cfg=VIT, text_cfg=TEXT, custom_text=True),
    'tiny-two-way': dict(
        embed_dim=16,
        vision_cfg=VIT,
        text_cfg=dict(TEXT, no_causal_mask=True, pool_type='last'),
        custom_text=True,
    ),
    'tiny-resnet': dict(
        embed_dim=16,
        vision_cfg=dict(image_size=32, layers=[1, 1, 1, 1], width=8, patch_size=None),
        text_cfg=TEXT,
    ),
}


def draw_image(rng, hue, max_hue_offset):
    image = Image.fromarray(rng.integers(110, 140, (36, 48, 3), np.uint8))
    x, y = rng.integers(4, 8, 2).tolist()
    color = f'hsv({int(hue + rng.uniform(-max_hue_offset, max_hue_offset)) % 360},80%,90%)'
    ImageDraw.Draw(image).ellipse((x + 4, y, x + 32, y + 26), color)
    return image


def write_domain(directory, seed, shift=0, per_class=12):
    """A shift of hue moves each class's cluster partly over the model's boundary."""
    rng = np.random.default_rng(seed)
    for name, hue in HUES.items():
        (directory / name).mkdir(parents=True)
        for index in range(per_class):
            draw_image(rng, hue + shift, 14).save(directory / name / f'{name}{index:02d}.png')


def pretrain_model(model):
    rng = np.random.default_rng(2)
    preprocess = open_clip.image_transform(32, is_train=False)
    pixels = torch.stack([preprocess(draw_image(rng, hue, 45)) for hue in list(HUES.values()) * 16])
    texts = open_clip.tokenize(
        [f'a photo of a {name}.' for name in ('blue thing', 'green thing', 'red', 'yellow')]
    )
    model.token_embedding.requires_grad_(False)
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(40):
        logits = 3 * model.encode_image(pixels, True) @ model.encode_text(texts, True).T
        optimizer.zero_grad()
        F.cross_entropy(logits, torch.arange(64) % 4).backward()
        optimizer.step()
    return model


def build_tiny_config(tiny, method, work_dir, **options):
    """`method` is 'dapl' or 'reclip'. Options use `__` for dots."""
    shifted = dict(type='ClassifiedImages', path='shifted')
    settings = {
        'data_root': str(tiny),
        'model.name': 'tiny-vit',
        'model.weights': str(tiny / 'clip.safetensors'),
        f'{method}.target': shifted,
        'val_dataloader': dict(dataset=shifted, num_workers=0),
        'train_dataloader': dict(batch_size=16, num_workers=0),
        'feature_cache': False,
        'quiet': True,
    }
    if method == 'dapl':
        settings['train_dataloader']['dataset'] = dict(type='ClassifiedImages', path='clean')
        settings.update({'dapl.source_steps': 4, 'dapl.joint_steps': 4})
        settings.update({'model.source_domain': 'clean', 'model.target_domain': 'shifted'})
    cfg = training.load_config(mmreclip.config_path(f'_base_/{method}_clip'), settings, work_dir)
    apply_overrides(cfg, {key.replace('__', '.'): value for key, value in options.items()})
    return cfg
