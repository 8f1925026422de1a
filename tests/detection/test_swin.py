from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmreclip.detection.models.glip import swin


@pytest.mark.parametrize('chunk_size', [500, swin.CPU_CHUNK])
@pytest.mark.parametrize('use_autocast', [False, True])
@given(height=st.integers(1, 11), width=st.integers(1, 11), shift=st.booleans())
def test_a_block_equals_mmdets(chunk_size, use_autocast, height, width, shift):
    torch.manual_seed(0)
    layer = swin.SwinBlock(8, 2, 32, window_size=4, shift=shift).eval()
    torch.nn.init.normal_(layer.attn.w_msa.relative_position_bias_table)
    pixels = torch.randn(2, height * width, 8)
    expected = layer(pixels, (height, width))
    swin.use_fast_windows(layer)
    with torch.autocast('cpu', enabled=use_autocast), patch.object(swin, 'CPU_CHUNK', chunk_size):
        actual = layer(pixels, (height, width)).float()
    assert (type(layer.attn), type(layer.ffn)) == (swin.WindowAttention, swin.ChunkedFFN)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0.03 if use_autocast else 1e-5)
