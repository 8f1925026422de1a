import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

import mmreclip
from mmreclip.apis import training
from mmreclip.detection.models.overlap_decay import apply_overlap_decay
from tests.toy import build_toy_config

corner, side = st.integers(0, 8), st.integers(6, 13)
rows = st.lists(
    st.tuples(corner, corner, side, side, st.integers(1, 100), st.integers(0, 1)),
    max_size=20,
    unique_by=lambda row: row[4],
)


def build_detections(rows):
    table = torch.tensor(rows).double().view(-1, 6)
    boxes = torch.cat([table[:, :2], table[:, :2] + table[:, 2:4]], 1)
    return InstanceData(bboxes=boxes, scores=table[:, 4] / 100, labels=table[:, 5].long())


def list_rows(detections):
    columns = detections.bboxes.numpy(), detections.scores.tolist(), detections.labels.tolist()
    return list(zip(*columns, strict=True))


def compute_overlap(a, b, small_area):
    intersection = np.prod(np.clip(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0, None))
    return intersection / (
        np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - intersection + small_area
    )


@given(rows, st.sampled_from([0, 1]), st.integers(0, 100))
def test_the_decay_equals_a_naive_loop(rows, rate, small_area):
    detections = build_detections(sorted(rows, key=lambda row: -row[4]))
    expected = []
    for box, score, label in list_rows(detections):
        max_overlap = max(
            (compute_overlap(box, b, small_area) for b, _, k in expected if k == label), default=0
        )
        expected.append((box, score * math.exp(-rate * max_overlap**2), label))
    expected.sort(key=lambda row: -row[1])
    for (box, *rest), (expected_box, *others) in zip(
        list_rows(apply_overlap_decay(detections, rate, small_area)), expected, strict=True
    ):
        assert [*box, *rest] == pytest.approx([*expected_box, *others])


@pytest.mark.parametrize(('small_area', 'order'), [(10, [0, 12, 3]), (1024, [0, 3, 12])])
def test_a_box_that_straddles_two_falls_below_both_unless_all_are_small(small_area, order):
    detections = build_detections(
        [(0, 0, 10, 10, 60, 0), (3, 0, 14, 10, 50, 0), (12, 0, 10, 10, 48, 0)]
    )
    assert apply_overlap_decay(detections, 1, small_area).bboxes[:, 0].tolist() == order


def test_the_small_area_is_in_input_pixels(toy, tmp_path):
    model = training.build_runner(
        build_toy_config(toy, tmp_path, model__overlap_decay=True)
    ).unwrapped_model
    model.enable_postprocessing()
    image = torch.randn(1, 3, 96, 160, generator=torch.Generator().manual_seed(0))

    def predict_scores(scale):
        sample = DetDataSample(metainfo=dict(img_shape=(96, 160), scale_factor=(scale, scale)))
        return model.predict(image.to(model.decay), [sample])[0].pred_instances.scores

    model.bbox_head.test_cfg['score_thr'] = 0
    torch.testing.assert_close(predict_scores(0.01), predict_scores(0.001), atol=1e-3, rtol=0)
    decaying = predict_scores(0.01)
    model.decay.zero_()
    assert decaying.sum() < 0.99 * predict_scores(0.01).sum()


def test_the_decay_applies_only_after_zero_shot_evaluation(toy, tmp_path):
    def read_predictions(name, **options):
        cfg = build_toy_config(toy, tmp_path / name, dapl__joint_steps=0, **options)
        training.run_training(cfg)
        return [
            (tmp_path / name / 'evidence' / f'{stage}.json').read_text()
            for stage in ('zero_shot', 'source_only')
        ]

    baseline, decaying = read_predictions('a'), read_predictions('b', model__overlap_decay=True)
    assert baseline[0] == decaying[0]
    assert baseline[1] != decaying[1]
    image = next(Path(toy['data_root'], 'foggy').rglob('*.png'))
    original, decayed = (mmreclip.load(tmp_path / name)(image) for name in 'ab')
    assert len(decayed) == len(original)
    assert decayed.scores.sum() < original.scores.sum()


def test_boxes_without_area_keep_their_scores():
    detections = InstanceData(
        bboxes=torch.tensor([[5.0, 9, 20, 9]] * 2),
        scores=torch.tensor([0.5, 0.25]),
        labels=torch.zeros(2, dtype=torch.long),
    )
    assert apply_overlap_decay(detections, 1.0, 1024.0).scores.tolist() == [0.5, 0.25]
