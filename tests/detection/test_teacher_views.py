import pytest
import torch

from mmreclip.detection.engine.teacher_views import ViewDetections, choose_views, fuse_views
from tests.detection.test_pseudo_labels import build_detections


def build_detector(side, is_detected=lambda scale: True):
    """Return a `detect` function for three images that each show one square object."""

    def detect(view):
        rows = [[0, 0, side, side, 0.8, 0]] * is_detected(view[0])
        return [ViewDetections(build_detections(*rows), view[0] ** 2)] * 3

    return detect


def test_a_view_counts_less_for_an_object_that_is_small_in_it():
    enlarged = build_detections([0, 0, 16, 16, 0.9, 0], [50, 50, 150, 150, 0.8, 0])
    fused = fuse_views([build_detections(), enlarged], area_factors=[1, 4])
    assert fused.scores.tolist() == pytest.approx([0.9 / (1 + 16**2 / 32**2), 0.8 / 2])
    torch.testing.assert_close(fused.bboxes, enlarged.bboxes)


def test_a_box_without_area_is_dropped():
    views = [build_detections([5, 5, 5, 9, 0.9, 0]), build_detections()]
    assert len(fuse_views(views, area_factors=[1, 4])) == 0


@pytest.mark.parametrize(
    ('side', 'expected'), [(20, [1, 1.8]), (60, [0.67, 1, 1.4]), (200, [0.45, 0.67, 1])]
)
def test_the_views_follow_the_size_of_the_objects(side, expected):
    assert [scale for scale, _ in choose_views(build_detector(side))] == expected


def test_a_model_that_works_at_one_size_gets_only_a_flip():
    assert choose_views(build_detector(200, lambda scale: scale == 1)) == [(1, False), (1, True)]


def test_a_scale_at_which_the_model_raises_is_left_out():
    def is_detected(scale):
        torch.nn.Conv2d(1, 1, 5)(torch.zeros(1, round(8 * scale), 8))
        return True

    assert [scale for scale, _ in choose_views(build_detector(200, is_detected))] == [0.67, 1, 1.4]


def test_a_target_without_detections_gets_views():
    assert choose_views(build_detector(200, lambda scale: False))
