import copy

import pytest
import torch
from torch import nn

import mmreclip
from mmreclip.apis import training
from mmreclip.detection.engine import calibrator
from mmreclip.detection.models.target_normalization import TargetNormalization, list_batch_norms
from tests.detection.small_detectors import build_small_config


@pytest.mark.parametrize('fraction', [0.25, 1.0])
@torch.no_grad()
def test_target_rows_get_the_mixed_statistics_and_source_rows_the_stored_ones(fraction):
    torch.manual_seed(0)
    layer, images = nn.BatchNorm2d(3).eval(), 2 + 3 * torch.randn(4, 3, 5, 6)
    for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        tensor.uniform_(0.5, 2)
    stored, mixed = copy.deepcopy(layer), copy.deepcopy(layer)
    mixed.running_mean.lerp_(images.mean((0, 2, 3)), fraction)
    mixed.running_var.lerp_(images.var((0, 2, 3), correction=0), fraction)

    norms = TargetNormalization(list_batch_norms(layer))
    with norms.estimate_affine(fraction):
        for image in images:
            layer(image[None])
    with norms.select_rows([True, True, False, False]):
        torch.testing.assert_close(
            layer(images), torch.cat([mixed(images[:2]), stored(images[2:])])
        )
    torch.testing.assert_close(layer.state_dict(), stored.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(('counts', 'expected'), [([10, 11], 0), ([10, 20, 30, 31], 0.5)])
def test_the_fraction_grows_while_it_adds_boxes_and_reaches_the_predictor(
    toy, tmp_path, monkeypatch, counts, expected
):
    affines = []

    def count_confident_boxes(model, views, threshold):
        affines.append(model.target_norms.affine.clone())
        return counts[len(affines) - 1], 0.5

    monkeypatch.setattr(calibrator, 'count_confident_boxes', count_confident_boxes)
    options = dict(model__calibrate_norms=True, dapl__source_steps=0, dapl__joint_steps=1)
    results = training.run_training(
        build_small_config(toy, 'faster-rcnn', tmp_path, **options)
    ).results
    assert results.protocol['norm_fraction'] == expected
    assert not torch.equal(affines[-2], affines[-1])
    assert torch.equal(mmreclip.load(tmp_path, device='cpu').model.target_norms.affine, affines[-2])
