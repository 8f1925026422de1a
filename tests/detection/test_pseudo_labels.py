import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData
from PIL import Image

from mmreclip.detection.datasets import transforms
from mmreclip.detection.datasets.domain_pair import DetectionDomainPair
from mmreclip.detection.datasets.images import UnlabelledImages
from mmreclip.detection.datasets.pipelines import build_training_pipeline
from mmreclip.detection.engine.pseudo_labeler import BoxPseudoLabeler
from mmreclip.detection.engine.teacher_views import fuse_views
from mmreclip.engine.domain_pair import PseudoLabels
from mmreclip.engine.sampler import SampleSpec
from tests.toy import build_toy_model

BOX = [24, 16, 72, 40]


def build_detections(*rows):
    table = torch.tensor(rows).float().view(-1, 6)
    return InstanceData(bboxes=table[:, :4], scores=table[:, 4], labels=table[:, 5].long())


def find_bright_box(image, threshold=128):
    """Return the exclusive corners of what is bright in a (3, H, W) image."""
    rows, columns = (image[0] > threshold).nonzero().T
    return torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]).float()


@pytest.fixture
def exact_model(toy):
    """A model whose head returns exactly the bright box."""
    model = build_toy_model(toy)

    def predict(inputs, samples, rescale=True):
        for image, sample in zip(inputs, samples, strict=True):
            height, width = sample.img_shape
            box = find_bright_box(image[:, :height, :width], 0)
            scale = torch.tensor(sample.scale_factor * 2) if rescale else 1
            sample.pred_instances = build_detections([*(box / scale), 0.9, 1])
        return samples

    model.predict = predict
    return model


@pytest.mark.parametrize('online', [False, True])
@pytest.mark.parametrize('flip', [0.0, 1.0])
@pytest.mark.parametrize(('width', 'factor'), [(80, 1), (160, 1), (320, 1), (320, 0.5)])
def test_a_teacher_box_maps_to_the_same_pixels(
    exact_model, tmp_path, monkeypatch, online, flip, width, factor
):
    monkeypatch.setattr(transforms, 'SHRINK_FACTORS', [factor])
    pixels = np.zeros((96, 160, 3), np.uint8)
    pixels[BOX[1] : BOX[3], BOX[0] : BOX[2]] = 255
    Image.fromarray(pixels).save(tmp_path / 'a.png')

    def build_pipeline(width, *steps):
        resize = dict(type='Resize', scale=(width, width), keep_ratio=True)
        return [dict(type='LoadImageFromFile'), resize, *steps, dict(type='PackDetInputs')]

    data = DetectionDomainPair(
        dict(target=UnlabelledImages(str(tmp_path), pipeline=build_pipeline(160))),
        dict(
            target=build_training_pipeline(
                build_pipeline(width, dict(type='RandomFlip', prob=flip)),
                [dict(type='RandomShrink')],
            )
        ),
        build_pipeline(160),
    )
    labeler = BoxPseudoLabeler(views=[(1.0, False), (2.0, True)])
    data.is_online, data.pseudo_labels = online, labeler.label_target(exact_model, data)
    assert data.pseudo_labels.bboxes.tolist() == [pytest.approx(BOX)]
    batch = data.build_batch([SampleSpec('target', 0, 0)])
    assert batch['inputs'][0].shape[2] == width * factor
    if online:
        assert labeler.label_batch(exact_model, batch).tolist() == [1]
    instances = exact_model.data_preprocessor(batch, True)['data_samples'][0].gt_instances
    inclusive = find_bright_box(batch['inputs'][0].float()) - torch.tensor([0, 0, 1, 1])
    # As for true labels, mmdet takes the 1 off before resizing, so it is scaled with the box.
    tolerance = 0 if online else max(factor * abs(width / 160 - 1), 1 - factor)
    assert (instances.bboxes[0] - inclusive).abs().max() <= tolerance + 1e-4
    assert instances.labels.tolist() == [1]


@pytest.mark.parametrize(('height', 'expected'), [(40, 40), (100, 64), (200, 80)])
def test_an_image_is_not_shrunk_below_the_minimum_side(monkeypatch, height, expected):
    monkeypatch.setattr(transforms, 'SHRINK_FACTORS', [0.4])
    results = transforms.RandomShrink()(dict(img=np.zeros((height, 300, 3), np.uint8)))
    assert len(results['img']) == expected


@pytest.mark.parametrize(
    ('side', 'is_selected', 'expected_width'), [(60, True, 160), (70, True, 320), (60, False, 320)]
)
def test_images_shrink_only_once_the_pseudo_labels_have_small_objects(
    tmp_path, monkeypatch, side, is_selected, expected_width
):
    monkeypatch.setattr(transforms, 'SHRINK_FACTORS', [0.5])
    Image.new('RGB', (640, 640)).save(tmp_path / 'a.png')
    resize = dict(type='Resize', scale=(320, 320))
    pipeline = [dict(type='LoadImageFromFile'), resize, dict(type='PackDetInputs')]
    data = DetectionDomainPair(
        dict(target=UnlabelledImages(str(tmp_path), pipeline=pipeline)),
        dict(target=build_training_pipeline(pipeline, [dict(type='RandomShrink')])),
        pipeline,
        auto_shrink=True,
    )
    assert data.describe_choices() == dict(shrink_images=False)
    zeros, boxes = torch.zeros(2).long(), torch.tensor([[0.0, 0, side, side], [0, 0, 500, 500]])
    labels = PseudoLabels(zeros, zeros, torch.ones(2), torch.tensor([is_selected, True]), boxes)
    data.load_state_dict(dict(pseudo_labels=labels.state_dict()))  # as when a run resumes
    (image,) = data.build_batch([SampleSpec('target', 0, 0)])['inputs']
    assert image.shape[2] == expected_width
    assert data.describe_choices() == dict(shrink_images=expected_width < 320)


def test_low_score_boxes_are_ignored_and_an_object_gets_one_class():
    detections = build_detections(
        [*BOX, 0.7, 0], [*BOX, 0.6, 1], [90, 0, 99, 9, 0.4, 0], [0, 0, 9, 9, 0.1, 0]
    )
    kept = BoxPseudoLabeler(threshold=0.5, ignore_above=0.3).select_boxes(detections)
    assert kept.is_selected.tolist() == [True, False, False]


def test_fusing_averages_boxes_and_halves_what_one_view_missed():
    first = build_detections([0, 0, 10, 10, 0.6, 0], [50, 50, 60, 60, 0.8, 0])
    fused = fuse_views([first, build_detections([0, 0, 10, 13, 0.3, 0], [50, 50, 60, 60, 0.2, 1])])
    rows = torch.cat([fused.bboxes, fused.scores[:, None], fused.labels[:, None]], 1)
    expected = [[50, 50, 60, 60, 0.4, 0], [0, 0, 10, 11, 0.45, 0], [50, 50, 60, 60, 0.1, 1]]
    torch.testing.assert_close(rows, torch.tensor(expected))
    assert len(fuse_views([build_detections(), build_detections()])) == 0
