import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmreclip.detection import AP50Metric
from mmreclip.detection.evaluation.average_precision import (
    GroundTruth,
    Predictions,
    compute_average_precision,
)
from mmreclip.detection.evaluation.outputs import Detection, write_detections
from mmreclip.utils.class_map import IGNORE_INDEX
from mmreclip.utils.images import ImageFile

BOX_A, BOX_B, DISJOINT_BOX = [0, 0, 10, 10], [20, 20, 40, 40], [60, 60, 70, 70]


def compute_scores(truth, detections):
    metric = AP50Metric()
    metric.dataset_meta = dict(classes=('car', 'bus', 'tram'))
    instances = [dict(bbox=box, bbox_label=label, ignore_flag=flag) for box, label, flag in truth]
    predicted = dict(
        bboxes=torch.tensor([box for box, _ in detections]),
        labels=torch.tensor([label for _, label in detections]),
        scores=torch.linspace(0.9, 0.5, len(detections)),
    )
    metric.process(None, [dict(instances=instances, pred_instances=predicted)])
    return metric.evaluate(1)


def test_perfect_predictions_score_100_and_absent_classes_do_not_count():
    expected = {'AP50': 100, 'AP50/car': 100, 'AP50/bus': 100, 'mAP': 100}
    assert compute_scores(
        [(BOX_A, 0, 0), (BOX_B, 1, 0)], [(BOX_A, 0), (BOX_B, 1)]
    ) == pytest.approx(expected)


def test_a_false_positive_ranked_first_halves_precision_unless_it_is_in_an_ignored_region():
    detections = [(DISJOINT_BOX, 0), (BOX_A, 0)]
    assert compute_scores([(BOX_A, 0, 0)], detections)['AP50'] == pytest.approx(50)
    assert compute_scores([(BOX_A, 0, 0), ([50, 50, 99, 99], IGNORE_INDEX, 1)], detections)[
        'AP50'
    ] == pytest.approx(100)


def test_no_predictions_score_0():
    assert compute_scores([(BOX_A, 0, 0)], [])['AP50'] == 0


def compute_reference(images, class_count):
    def build_coco(annotations):
        coco = COCO()
        coco.dataset = dict(
            images=[dict(id=index) for index in range(len(images))],
            categories=[dict(id=index) for index in range(class_count)],
            annotations=[dict(each, id=number) for number, each in enumerate(annotations, 1)],
        )
        coco.createIndex()
        return coco

    def build_annotation(image_id, box, label, **fields):
        bbox = [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()]
        return dict(image_id=image_id, category_id=int(label), bbox=bbox, area=1, **fields)

    truths, detections = [], []
    for index, (truth, predictions) in enumerate(images):
        for box, label, is_crowd in zip(*truth, strict=True):
            for each in range(class_count) if label == IGNORE_INDEX else [label]:
                truths.append(build_annotation(index, box, each, iscrowd=int(is_crowd)))
        for box, label, confidence in zip(*predictions, strict=True):
            detections.append(build_annotation(index, box, label, iscrowd=0, score=confidence))
    evaluation = COCOeval(build_coco(truths), build_coco(detections), 'bbox')
    evaluation.params.areaRng, evaluation.params.maxDets = [[0, np.inf]], [100]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval['precision'][..., 0, 0].mean(1)
    return np.where(precision < 0, np.nan, precision)


@pytest.mark.parametrize('seed', range(25))
def test_average_precision_equals_pycocotools(seed):
    rng = np.random.default_rng(seed)

    def sample_boxes(count):  # on a coarse grid, so that IoUs tie and hit the thresholds exactly
        corners = rng.integers(0, 3, (count, 2))
        return np.hstack([corners, corners + rng.integers(3, 6, (count, 2))]).astype(float)

    images = []
    for detection_count in (0, 3, 20, 20, 350):
        labels = rng.integers(IGNORE_INDEX, 2, rng.integers(0, 8))
        is_crowd = (labels == IGNORE_INDEX) | (rng.random(len(labels)) < 0.2)
        predictions = Predictions(
            sample_boxes(detection_count),
            rng.integers(0, 3, detection_count),
            rng.random(detection_count).round(1),
        )
        images.append((GroundTruth(sample_boxes(len(labels)), labels, is_crowd), predictions))
    expected = compute_reference(images, 3)
    np.testing.assert_allclose(compute_average_precision(images, 3), expected, atol=1e-12)


def test_lazy_detections_are_written_as_coco_json(tmp_path):
    files = [ImageFile(tmp_path / f'{index // 2}/{index}.png', 80, 40) for index in range(4)]
    detection = Detection((1, 2, 3, 4.5), 'bus', 0.5)
    predictions = (iter([detection] * count) for count in (0, 2, 0, 1))
    write_detections(tmp_path / 'a.json', files, predictions, ['car', 'bus'])
    coco = COCO(tmp_path / 'a.json')
    assert coco.imgs[3] == dict(id=3, file_name='1/2.png', width=80, height=40)
    fields = dict(category_id=2, bbox=[1, 2, 2, 2.5], area=5, iscrowd=0, segmentation=[], score=0.5)
    assert coco.dataset['annotations'] == [
        dict(id=annotation_id, image_id=image_id, **fields)
        for annotation_id, image_id in enumerate((2, 2, 4), 1)
    ]
