import numpy as np
import pytest
import torch
from scipy import stats

from mmreclip.methods.bootstrap import estimate_differences


def build_mean(values):
    return lambda counts: counts @ torch.tensor(values, dtype=torch.float64)[:, None] / len(values)


def test_the_interval_agrees_with_scipys_paired_percentile_bootstrap():
    rng = np.random.default_rng(0)
    before = rng.normal(0, 10, 200)  # an unpaired interval would be 14 times as wide
    after = before + rng.normal(0.5, 1, 200)
    (actual,) = estimate_differences(build_mean(before), build_mean(after), 200)
    expected = stats.bootstrap([after - before], np.mean, method='percentile', rng=0)
    assert actual.value == pytest.approx((after - before).mean())
    assert (actual.lower, actual.upper) == pytest.approx(expected.confidence_interval, abs=0.015)


def test_the_interval_covers_the_true_difference_in_accuracy_at_about_its_confidence():
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(200):
        before = rng.random(80) < 0.6
        after = np.where(before, rng.random(80) < 0.9, rng.random(80) < 0.4)
        (difference,) = estimate_differences(build_mean(before), build_mean(after), 80)
        covered_count += difference.lower - 1e-9 <= 0.1 <= difference.upper + 1e-9
    assert 182 <= covered_count <= 197


def test_the_batch_size_does_not_change_the_result():
    statistics = build_mean([0, 1, 0, 4, 2, 0, 1]), build_mean([1, 3, 0, 2, 7, 1, 1])
    assert estimate_differences(*statistics, 7) == estimate_differences(*statistics, 7, 10**5)


def test_resamples_in_which_a_metric_is_undefined_are_left_out():
    def compute_baseline(counts):
        return counts[:, :1] / counts[:, :1]  # NaN without the first image

    (difference,) = estimate_differences(compute_baseline, build_mean([3, 3, 3]), 3)
    assert (difference.value, difference.lower, difference.upper) == (2, 2, 2)
