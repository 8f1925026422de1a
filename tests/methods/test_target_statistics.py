"""Calibration, levels, outlier scores and the ranking of prompts."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from mmreclip.methods.calibration import compute_calibration_error, fit_temperature
from mmreclip.methods.levels import apply_levels, estimate_levels
from mmreclip.methods.outliers import OutlierDetector
from mmreclip.methods.prompt_selection import compute_mutual_information
from mmreclip.methods.statistics import reduce_dimension
from tests.methods.test_labelers import generate_clusters

BLACK, WHITE = torch.zeros(3), torch.ones(3)


def draw_normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@given(accuracy=st.floats(0.3, 0.85))
def test_the_fitted_temperature_gives_the_requested_confidence(accuracy):
    logits = 3 * draw_normal(50, 5)
    scores = (logits / fit_temperature(logits, accuracy)).softmax(1).amax(1)
    assert float(scores.mean()) == pytest.approx(accuracy, abs=1e-3)


def test_the_calibration_error_equals_its_definition():
    scores, is_correct = draw_normal(200).sigmoid(), draw_normal(200, seed=1) > 0
    expected = 0
    for index in range(15):
        rows = (index / 15 <= scores) & (scores < (index + 1) / 15)
        if rows.any():
            expected += (
                rows.float().mean() * (scores[rows].mean() - is_correct[rows].float().mean()).abs()
            )
    assert compute_calibration_error(scores, is_correct) == pytest.approx(float(expected), abs=1e-6)


def test_the_mutual_information_of_certain_and_of_constant_predictions():
    logits = 50 * torch.stack([torch.eye(4), torch.eye(4)[[0, 0, 0, 0]], torch.zeros(4, 4)])
    assert compute_mutual_information(logits).tolist() == pytest.approx(
        [math.log(4), 0, 0], abs=1e-5
    )


@pytest.mark.parametrize('shape', [(6, 10), (20, 10)])
def test_reduced_features_equal_the_truncated_svd(shape):
    features = draw_normal(*shape)
    u, s, _ = torch.linalg.svd(features, full_matrices=False)
    actual, expected = reduce_dimension(features, 4), (u * s)[:, :4]
    torch.testing.assert_close(actual @ actual.T, expected @ expected.T, atol=1e-4, rtol=0)


def test_levels_undo_a_haze_with_a_color_cast():
    clear = torch.rand(8, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    hazy = 0.4 * clear + torch.tensor([0.3, 0.4, 0.6])[:, None, None]
    assert estimate_levels(clear, BLACK, WHITE) is None
    restored = apply_levels(hazy, estimate_levels(hazy, BLACK, WHITE))
    torch.testing.assert_close(restored, clear, atol=0.02, rtol=0)


def test_levels_of_a_constant_image_are_finite():
    pixels = torch.full((1, 3, 4, 4), 0.2)
    assert apply_levels(pixels, estimate_levels(pixels, BLACK, WHITE)).isfinite().all()


def fit_detector(images, texts):
    detector = OutlierDetector(len(texts), images.shape[1], images.shape[1], 3)
    detector.fit(images, 100 * texts, 100 * F.normalize(draw_normal(3, images.shape[1], seed=5)))
    return detector


@pytest.mark.parametrize('seen_count', [0, 30])
def test_new_outliers_are_detected_whether_or_not_the_set_has_any(seen_count):
    images, texts, _ = generate_clusters(4, 100)
    outliers = F.normalize(draw_normal(60, images.shape[1], seed=7))
    detector = fit_detector(torch.cat([images[:200], outliers[:seen_count]]), texts)
    assert (detector(outliers[30:]) > 0.5).float().mean() > 0.9
    assert (detector(images[200:]) > 0.5).float().mean() < 0.03


@given(rows=st.lists(st.integers(0, 7), min_size=1, max_size=12))
def test_at_least_one_image_of_any_set_is_an_inlier(rows):
    images, texts, _ = generate_clusters(4, 2)
    scores = fit_detector(images[rows], texts)(images[rows])
    assert scores.isfinite().all()
    assert scores.min() < 0.5


def test_a_rare_class_beside_a_dominant_one_is_not_flagged():
    images, texts, labels = generate_clusters(2, 100, noise=0.03)
    images = torch.cat([images[labels == 0], images[labels == 1][:15]])
    assert fit_detector(images, texts)(images).max() < 0.5
