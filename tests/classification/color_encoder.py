"""An encoder with closed-form features, for the images of `tiny.write_domain`."""

import torch
from mmengine.registry import MODELS
from PIL import ImageColor
from torch import nn
from torchvision import transforms

from mmreclip.classification import ImageTextEncoder

HUE_BY_WORD = dict(blue=240, green=150, red=330, yellow=60)


def encode_caption(caption):
    hues = [hue for word, hue in HUE_BY_WORD.items() if f' {word}' in f' {caption}']
    color = ImageColor.getrgb(f'hsv({hues[0]},80%,90%)') if hues else (128, 128, 128)
    return [*(value / 255 - 0.5 for value in color), 0, 1]


@MODELS.register_module()
class ColorEncoder(ImageTextEncoder):
    """The features are the center's color, the strength of its texture, and a constant."""

    base_hash = 'color'

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(50.0))
        self.preprocess = transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor()])

    def tokenize(self, captions):
        return dict(input_ids=torch.tensor(list(map(encode_caption, captions))))

    def compute_text_features(self, tokens):
        return tokens['input_ids']

    def compute_image_features(self, pixels):
        center = pixels[..., 12:20, 12:20]
        texture = 10 * center.diff().abs().mean((1, 2, 3))[:, None]
        return torch.cat([center.mean((2, 3)) - 0.5, texture, torch.ones_like(texture)], 1)

    def get_image_modules(self):
        return []

    def get_logit_scale(self):
        return self.scale
