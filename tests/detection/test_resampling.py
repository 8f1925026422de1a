import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmreclip.detection.evaluation.average_precision import (
    GroundTruth,
    Predictions,
    compute_average_precision,
)
from mmreclip.detection.evaluation.resampling import ResampledAveragePrecision
from mmreclip.utils.class_map import IGNORE_INDEX

CLASS_COUNT = 3


def draw_image(rng, min_box_count=0):
    """Return labels with crowds, and noisy detections that miss, repeat and mislabel them."""
    corners = rng.uniform(0, 60, (rng.integers(min_box_count, 5), 2))
    boxes = np.hstack([corners, corners + rng.uniform(15, 40, corners.shape)])
    labels = rng.integers(0, CLASS_COUNT, len(boxes))
    is_crowd = (rng.random(len(boxes)) < 0.2) & (np.arange(len(boxes)) >= min_box_count)
    rows = rng.integers(0, len(boxes) + 1, rng.integers(0, 9))
    detected_labels = (np.append(labels, 0)[rows] + (rng.random(len(rows)) < 0.2)) % CLASS_COUNT
    detected = np.vstack([boxes, [0, 0, 30, 30]])[rows] + rng.uniform(-4, 4, (len(rows), 4))
    labels[is_crowd & (labels == 0)] = IGNORE_INDEX
    return (
        GroundTruth(boxes, labels, is_crowd),
        Predictions(detected, detected_labels, rng.random(len(rows))),
    )


@given(st.integers(0, 10**6), st.integers(1, 8))
def test_weights_give_the_scores_of_matching_each_resample_again(seed, image_count):
    rng = np.random.default_rng(seed)
    images = [draw_image(rng, 1), *(draw_image(rng) for _ in range(image_count - 1))]
    counts = rng.integers(0, 4, (4, image_count))
    counts[:, 0] += 1
    actual = ResampledAveragePrecision(images)(torch.tensor(counts).double())
    for row, scores in zip(counts, actual.tolist(), strict=True):
        resample = [images[index] for index in np.repeat(np.arange(image_count), row)]
        expected = 100 * compute_average_precision(resample, CLASS_COUNT)
        assert scores == pytest.approx([np.nanmean(expected[0]), np.nanmean(expected)])


def test_a_resample_without_boxes_has_no_score():
    truth, predictions = draw_image(np.random.default_rng(0), 1)
    empty = GroundTruth(*(column[:0] for column in truth))
    statistic = ResampledAveragePrecision([(truth, predictions), (empty, predictions)])
    scores = statistic(torch.tensor([[0.0, 2.0], [1.0, 1.0]]).double())
    assert scores.isnan().tolist() == [[True, True], [False, False]]
