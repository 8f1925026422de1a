"""Record what upstream mmdet with compiled mmcv computes. Imports nothing from mmreclip.

python -m tests.upstream.record [glip-t-a glip-t glip-l small]
"""

import subprocess
import sys

import mmcv._ext  # noqa: F401  a reference without the compiled operations would prove nothing
import mmdet
import numpy as np
import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmengine.registry import init_default_scope
from mmengine.runner import load_checkpoint
from PIL import Image, ImageDraw
from safetensors.torch import save_file

from tests.upstream import cases


def draw_image(path):
    rng = np.random.default_rng(0)
    noise = rng.integers(0, 255, (12, 60, 3), dtype=np.uint8)
    image = Image.fromarray(noise).resize((701, 133), Image.BICUBIC)
    for x, y in rng.integers(0, (640, 90), (12, 2)).tolist():
        ImageDraw.Draw(image).rectangle((x, y, x + 50, y + 35), tuple(rng.integers(0, 255, 3)))
    image.save(path)


@torch.no_grad()
def randomize_parameters(model):
    """Move every tensor off its initial value, so that none can be ignored unnoticed."""
    for name, value in model.named_parameters():
        noise = torch.randn_like(value)
        if value.dim() < 2:
            value += 0.1 * noise
        elif name.startswith('language_model'):
            value += 0.01 * noise
        else:
            # Larger gains in `dyhead_tower` amplify rounding errors beyond the tolerance.
            gain = 0.5 if 'dyhead_tower' in name else 1.0
            value.copy_(gain * noise / value[0].numel() ** 0.5)
    model.bbox_head.head.dot_product_projection_text.weight *= 20
    model.bbox_head.head.bias0.fill_(-1)
    for name, value in model.named_parameters():
        if name.endswith('.offset.bias'):
            value.normal_(std=1.5)  # pixels


def convert_to_model_zoo_layout(state):
    """Match mmdet's converter: a flat dict, each `Scale` of shape (1,), and `position_ids`."""
    state = {name: value[None] if value.dim() == 0 else value for name, value in state.items()}
    position_ids = 'language_model.language_backbone.body.model.embeddings.position_ids'
    return {**state, position_ids: torch.arange(512)[None]}


def build_model(name):
    cfg = cases.load_config(name)
    model = MODELS.build(cfg.model).eval()
    path = cases.REFERENCE_DIRECTORY / f'{name}.pth'
    if name == 'small':
        script = cases.SHARED / 'tools/make_small_glip.py'
        subprocess.run([sys.executable, script, path], check=True)
        model.load_state_dict(torch.load(path)['state_dict'], strict=False)
    else:
        randomize_parameters(model)
        torch.save(convert_to_model_zoo_layout(model.state_dict()), path)
        load_checkpoint(model, str(path), 'cpu')
    return model.requires_grad_(False), cfg


def add_naive_adapters(model):
    """Apply PTT and VFR+ from hooks, written as plainly as possible."""
    dim = model.bbox_head.head.lang_dim
    shapes = {'ptt': dim, **{f'vfr.{level}': 256 for level in range(5)}}
    adapters = {}
    for name, size in shapes.items():
        adapters[f'{name}.weight'] = 0.2 * torch.randn(size, size).double() / size**0.5
        adapters[f'{name}.bias'] = 0.05 * torch.randn(size).double()

    def apply_ptt(module, inputs, text):
        for key in ('embedded', 'hidden'):
            text[key] = text[key] + text[key] @ adapters['ptt.weight'].T + adapters['ptt.bias']

    def apply_vfr(module, inputs, pyramid):
        return [
            x + F.conv2d(x, adapters[f'vfr.{i}.weight'][..., None, None], adapters[f'vfr.{i}.bias'])
            for i, x in enumerate(pyramid)
        ]

    model.language_model.register_forward_hook(apply_ptt)
    model.neck.register_forward_hook(apply_vfr)
    return {name: value.requires_grad_() for name, value in adapters.items()}


def record_case(name):
    torch.manual_seed(0)
    model, cfg = build_model(name)
    tensors = {'inputs': torch.randn(2, 3, *cases.SHAPE)}

    def store_outputs(module, inputs, outputs):
        logits, deltas, centerness = outputs
        tensors['logits'] = torch.cat(logits, 1)
        tensors['deltas'] = torch.cat([x.flatten(2).mT for x in deltas], 1)
        tensors['centerness'] = torch.cat([x.flatten(1) for x in centerness], 1)

    with model.bbox_head.register_forward_hook(store_outputs):
        tensors.update(model.loss(tensors['inputs'], cases.build_samples()))
    predictions = cases.predict_file(model, cfg)
    tensors.update(boxes=predictions.bboxes, scores=predictions.scores, labels=predictions.labels)

    # In fp32, rounding moves a few values across the kinks of ReLU and of bilinear sampling, and
    # each such move changes the gradient by more than the tolerance.
    adapters = add_naive_adapters(model.double())
    sum(model.loss(tensors['inputs'].double(), cases.build_samples()).values()).backward()
    for key, value in adapters.items():
        tensors[key], tensors[f'grad.{key}'] = value.detach(), value.grad
    save_file(
        {k: v.contiguous() for k, v in tensors.items()},
        cases.REFERENCE_DIRECTORY / f'{name}.safetensors',
    )
    print(f'recorded {name}: {len(predictions)} boxes')


if __name__ == '__main__':
    assert mmdet.__version__ == '3.3.0', 'only upstream is a reference; the fork differs'
    init_default_scope('mmdet')
    cases.REFERENCE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    draw_image(cases.REFERENCE_DIRECTORY / 'image.png')
    for case in sys.argv[1:] or ['glip-t-a', 'glip-t'] + ['small'] * cases.SHARED.is_dir():
        record_case(case)
