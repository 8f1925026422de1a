import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.structures import InstanceData

from mmreclip.detection.engine.score_thresholds import compute_otsu_threshold, estimate_thresholds


def build_detections(rows):
    """`rows` are (score, label) pairs."""
    table = torch.tensor(rows).view(-1, 2)
    return InstanceData(scores=table[:, 0], labels=table[:, 1].long())


@given(st.lists(st.integers(0, 1000), min_size=2, max_size=30, unique=True))
def test_the_threshold_minimizes_the_within_group_variance(values):
    scores = torch.tensor(values).double() / 1000

    def compute_squared_error(threshold):
        groups = scores[scores < threshold], scores[scores >= threshold]
        return sum(float((group - group.mean()).square().sum()) for group in groups)

    expected = min(map(compute_squared_error, scores.tolist()))
    assert compute_squared_error(compute_otsu_threshold(scores)) == pytest.approx(expected)


@pytest.mark.parametrize('scale', [1.0, 0.3])
def test_each_class_is_split_between_its_own_modes_at_any_score_scale(scale):
    rows = [(0.95, 0), (0.65, 0), (0.6, 1), (0.3, 1), (0.3, 2), (0.25, 2), *[(0.01, 0)] * 90]
    images = [build_detections([(scale * score, label) for score, label in rows])] * 100
    strong, weak, absent, unseen = estimate_thresholds(images, torch.zeros(4)) / scale
    assert 0.3 < weak < 0.6
    assert weak + 0.1 < strong < 0.95
    assert strong == pytest.approx(1.25 * unseen)  # its own split, 0.8, is limited
    assert absent > 0.3  # it has false positives only


def test_images_without_detections_keep_the_defaults():
    defaults = torch.tensor([0.5, 0.4])
    assert torch.equal(estimate_thresholds([build_detections([])], defaults), defaults)
    assert estimate_thresholds([build_detections([(0.75, 0)])], defaults).tolist() == [0.75, 0.75]
