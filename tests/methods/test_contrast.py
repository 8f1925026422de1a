import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmreclip.methods import contrast


def generate_image(deviation=0.8):
    return (deviation * torch.randn(3, 60, 100, generator=torch.Generator().manual_seed(0))).clamp(
        -2, 2
    )


def test_a_clear_image_has_gain_1_and_is_unchanged():
    assert contrast.estimate_gain([generate_image()]) == 1
    torch.testing.assert_close(contrast.restore_contrast(generate_image(), 6.0), generate_image())


def test_haze_gain_is_estimated_and_contrast_is_restored():
    clear = generate_image(contrast.REFERENCE_DEVIATION)
    hazy = clear / 4 + 1.2
    assert contrast.estimate_gain([hazy]) == pytest.approx(4, rel=0.05)
    restored = contrast.restore_contrast(hazy, 4.0)
    assert 0.9 < restored.std() / clear.std() < 1.1
    assert restored.mean() < hazy.mean() / 2
    assert torch.corrcoef(torch.stack([restored.flatten(), clear.flatten()]))[0, 1] > 0.95


@given(height=st.integers(1, 40), width=st.integers(1, 90), value=st.sampled_from([0.0, 2.6]))
def test_a_blank_image_of_any_size_stays_finite(height, width, value):
    blank = torch.full((3, height, width), value)
    assert contrast.restore_contrast(blank, contrast.estimate_gain([blank])).isfinite().all()
