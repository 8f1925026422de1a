"""Write `openai_clip.pt`: a minimal CLIP, traced to TorchScript with OpenAI's attribute names.

`torch.jit.trace` needs an older torch, such as 2.10:
`python -m tests.classification.record_torchscript`
"""

import io
import zipfile
import zlib
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from torch import nn

PATH = Path(__file__).with_name('openai_clip.pt')
WIDTH = 4
MODEL_CONFIG = dict(
    embed_dim=WIDTH,
    vision_cfg=dict(image_size=4, layers=1, width=WIDTH, head_width=WIDTH, patch_size=2),
    text_cfg=dict(context_length=5, vocab_size=6, width=WIDTH, heads=1, layers=1),
)


def generate_weights(model):
    """Return an fp16 state dict that depends only on the parameters' names and shapes."""
    return {
        name: torch.tensor(
            np.random.RandomState(zlib.crc32(name.encode())).standard_normal(value.shape)
        ).half()
        for name, value in model.named_parameters()
    }


class QuickGELU(nn.Module):
    def forward(self, x):
        return x * torch.sigmoid(1.702 * x)


class Container(nn.Module):
    def __init__(self, **attributes):
        super().__init__()
        for name, value in attributes.items():
            setattr(self, name, nn.Parameter(torch.empty(value)) if type(value) is tuple else value)


class CLIP(Container):
    def forward(self, x):
        return self.transformer.resblocks[0].mlp(x)


def build_transformer():
    mlp = OrderedDict(
        c_fc=nn.Linear(WIDTH, 4 * WIDTH), gelu=QuickGELU(), c_proj=nn.Linear(4 * WIDTH, WIDTH)
    )
    block = Container(
        attn=nn.MultiheadAttention(WIDTH, 1),
        ln_1=nn.LayerNorm(WIDTH),
        mlp=nn.Sequential(mlp),
        ln_2=nn.LayerNorm(WIDTH),
    )
    return Container(resblocks=nn.Sequential(block))


def write_archive():
    visual = Container(
        conv1=nn.Conv2d(3, WIDTH, 2, 2, bias=False),
        class_embedding=(WIDTH,),
        positional_embedding=(5, WIDTH),
        ln_pre=nn.LayerNorm(WIDTH),
        transformer=build_transformer(),
        ln_post=nn.LayerNorm(WIDTH),
        proj=(WIDTH, WIDTH),
    )
    model = CLIP(
        visual=visual,
        transformer=build_transformer(),
        token_embedding=nn.Embedding(6, WIDTH),
        positional_embedding=(5, WIDTH),
        ln_final=nn.LayerNorm(WIDTH),
        text_projection=(WIDTH, WIDTH),
        logit_scale=(),
    )
    model.load_state_dict(generate_weights(model))
    for name, value in dict(input_resolution=4, context_length=5, vocab_size=6).items():
        model.register_buffer(name, torch.tensor(value))
    buffer = io.BytesIO()
    torch.jit.save(torch.jit.trace(model.eval(), torch.zeros(1, WIDTH)).half(), buffer)
    with zipfile.ZipFile(buffer) as traced, zipfile.ZipFile(PATH, 'w') as archive:
        for entry in traced.infolist():
            if not entry.filename.endswith('.debug_pkl'):  # these hold local source paths
                archive.writestr(entry, traced.read(entry))


if __name__ == '__main__':
    write_archive()
