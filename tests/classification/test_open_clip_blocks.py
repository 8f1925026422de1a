import json

import open_clip
import pytest
import torch

from mmreclip.classification.models.encoders.open_clip_blocks import ClassTokenBlock
from mmreclip.classification.models.encoders.open_clip_encoder import OpenCLIPEncoder
from mmreclip.classification.models.tuning import VisualPrompts
from tests.classification.tiny import TEXT, VIT


@pytest.mark.parametrize(
    ('options', 'is_replaced'),
    [
        (dict(), True),
        (dict(ls_init_value=0.5), True),
        (dict(pool_type='avg'), False),
        (dict(attentional_pool=True, attn_pooler_heads=2), False),
    ],
)
def test_features_and_gradients_equal_those_of_a_whole_last_block(tmp_path, options, is_replaced):
    config = dict(embed_dim=16, vision_cfg=dict(VIT, layers=3, **options), text_cfg=TEXT)
    (tmp_path / 'tiny-three-blocks.json').write_text(json.dumps(config))
    open_clip.add_model_config(tmp_path)
    encoder = OpenCLIPEncoder('tiny-three-blocks', 'random')
    prompts, pixels = VisualPrompts(encoder), torch.randn(2, 3, 32, 32)
    block = encoder.clip.visual.transformer.resblocks[-1]
    assert isinstance(block, ClassTokenBlock) == is_replaced

    def compute_results():
        features = encoder.encode_images(pixels), prompts(encoder, pixels)
        inputs = [prompts.tokens, *encoder.clip.visual.parameters()]
        return features, torch.autograd.grad(torch.cat(features)[:, 0].sum(), inputs)

    actual = compute_results()
    block.__class__ = open_clip.transformer.ResidualAttentionBlock
    torch.testing.assert_close(actual, compute_results())
