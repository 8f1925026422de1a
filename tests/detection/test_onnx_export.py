"""The ONNX detector against the Python predictor, on sizes other than the traced one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.registry import MODELS, TRANSFORMS
from mmengine.dataset import Compose, pseudo_collate
from PIL import Image

from mmreclip import InputError
from mmreclip.demo.model import export_base_weights
from mmreclip.detection.datasets.pipelines import convert_pipeline
from mmreclip.detection.deployment import preprocessing
from mmreclip.detection.deployment.onnx_export import check_family, export_onnx
from mmreclip.detection.engine.predictor import Detector
from mmreclip.detection.models.transformers_detector.preprocessing import build_test_pipeline
from mmreclip.engine.onnx_graph import trace_module
from mmreclip.methods import contrast
from mmreclip.storage.run_checkpoint import Checkpoint
from tests.cli.test_docs import extract_blocks
from tests.detection.transformers_models import get_model_directory
from tests.paths import ROOT
from tests.toy import build_toy_config, build_toy_model

onnxruntime = pytest.importorskip('onnxruntime')
is_slow = pytest.mark.skipif(
    not os.environ.get('MMRECLIP_SLOW_TESTS'), reason='takes 20 s; set MMRECLIP_SLOW_TESTS=1'
)

IMAGE_SIZES = [(200, 130), (61, 95), (400, 9)]  # reduced, enlarged, and padded as a thin image
SIDES = st.integers(1, 300)
SWIN = dict(
    type='SwinTransformer',
    embed_dims=12,
    depths=(1, 2, 1),
    num_heads=(1, 2, 2),
    strides=(4, 2, 2),
    window_size=5,
    out_indices=(1, 2),
)


def build_image(size):
    """Return smooth noise of low contrast."""
    pixels = np.random.default_rng(0).integers(100, 150, (9, 9, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize(size)


def build_detector(model_config, pipeline):
    """Return a predictor with random adapters, contrast restoration and overlap decay."""
    model_config = dict(model_config, restore_contrast=True, overlap_decay=True, backbone_rank=2)
    model = MODELS.build(model_config)
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if name.startswith(('ptt.', 'vfr.', 'lora.')):
            torch.nn.init.normal_(parameter, std=0.05)
    model.enable_postprocessing()
    model.domain = 'target'
    model.contrast_gain.fill_(3)
    setup = dict(model=model_config, pipeline=pipeline, thresholds=[0.09, 0.095])
    state = dict(setup=setup, model=model.get_adaptation())
    return Detector(Checkpoint(Path('adapter'), state), device='cpu')


def build_glip_config(toy, directory, **arguments):
    """Return GLIP-T's structure with random weights: Swin, early fusion and nonzero offsets."""
    config = build_toy_config(toy, 'unused').model.to_dict()
    config['bbox_head']['early_fuse'] = True
    config.update({'backbone': SWIN, 'test_cfg': dict(score_thr=0.01, nms_pre=150), **arguments})
    torch.manual_seed(0)
    model = build_toy_model(toy, **{**config, 'weights': 'random', 'ptt': False, 'vfr': False})
    torch.nn.init.normal_(model.bbox_head.head.dyhead_tower[-1].offset.weight, std=0.1)
    export_base_weights(model, directory / 'base.pth')
    return dict(config, weights=str(directory / 'base.pth'))


def assert_export_equals_predictor(detector, path, tolerance):
    images = list(map(build_image, IMAGE_SIZES))
    predictions = detector(images)
    export_onnx(detector, path)
    session = onnxruntime.InferenceSession(path)
    metadata = session.get_modelmeta().custom_metadata_map
    classes = json.loads(metadata['classes'])
    thresholds = dict(zip(classes, json.loads(metadata['thresholds']), strict=True))
    assert thresholds == detector.thresholds
    for image, expected in zip(images, predictions, strict=True):
        boxes, scores, labels = session.run(None, dict(image=np.asarray(image)))
        assert len(expected) > 0
        np.testing.assert_allclose(scores, expected.scores, atol=tolerance)
        # Detections with nearly equal scores may swap.
        is_match = (
            (np.abs(expected.boxes[:, None] - boxes).max(2) < tolerance * max(image.size))
            & (np.abs(expected.scores[:, None] - scores) < tolerance)
            & (np.array(expected.labels)[:, None] == np.array(classes)[labels])
        )
        assert is_match.any(1).all()


def test_glip_with_swin_and_early_fusion_equals_the_predictor(toy, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    pipeline = build_toy_config(toy, 'unused').test_pipeline
    detector = build_detector(build_glip_config(toy, tmp_path), pipeline)
    build_image(IMAGE_SIZES[0]).save('street.png')
    expected = detector('street.png').rows(sure_only=True)
    capfd.readouterr()
    assert_export_equals_predictor(detector, tmp_path / 'fog.onnx', 1e-4)
    assert capfd.readouterr() == ('', '')

    # The manual's snippet, in a process that cannot import torch or this package.
    code = extract_blocks(ROOT / 'docs/deployment.md', 'python')[0]
    code = f'import sys; sys.modules.update(torch=None, mmreclip=None)\n{code}'
    lines = subprocess.check_output([sys.executable, '-c', code], text=True).splitlines()
    assert 0 < len(expected) < 100
    assert sorted(line.split()[0] for line in lines) == sorted(row.label for row in expected)


@pytest.mark.parametrize(
    'model_type',
    ['detr', *(pytest.param(name, marks=is_slow) for name in ('rt_detr', 'd_fine', 'owlvit'))],
)
def test_a_transformers_detector_equals_the_predictor(model_type, tmp_path, tmp_path_factory):
    name = str(get_model_directory(model_type, tmp_path_factory))
    config = dict(
        type='DomainAdaptiveDetector',
        detector=dict(type='TransformersDetector', name=name),
        classes=['bus', 'car'],
        target_domain='big',
    )
    check_family(config)
    detector = build_detector(config, build_test_pipeline(name))
    # Antialiased resizing differs by one level in a few pixels. OWL-ViT's is bicubic.
    tolerance = 2e-2 if model_type == 'owlvit' else 5e-3
    assert_export_equals_predictor(detector, tmp_path / 'model.onnx', tolerance)


def test_pillow_resizing_and_padding_equal_the_pipeline(toy):
    load, _, pack = build_toy_config(toy, 'unused').test_pipeline
    resize = dict(type='FixScaleResize', scale=(133, 80), keep_ratio=True, backend='pillow')
    pad = dict(type='Pad', pad_to_square=True, pad_val=dict(img=(10, 114, 250)))
    model = build_toy_model(toy)
    steps = list(map(TRANSFORMS.build, convert_pipeline([load, resize, pad, pack], False)))
    graph = trace_module(
        preprocessing.Preprocessing(model, steps),
        dict(image=torch.zeros(48, 64, 3, dtype=torch.uint8)),
        preprocessing.NetworkInputs._fields,
        dict(image={0: torch.export.Dim('height'), 1: torch.export.Dim('width')}),
    )
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    for image in map(build_image, IMAGE_SIZES):
        batch = model.data_preprocessor(pseudo_collate([Compose(steps)(dict(image=image))]))
        pixels, input_size, _, scale_factor = session.run(None, dict(image=np.asarray(image)))
        errors = np.abs(pixels - batch['inputs'].numpy()) * model.data_preprocessor.std.numpy()
        assert errors.max() < 1.01 and errors.mean() < 0.02  # in 8-bit levels
        assert tuple(input_size[::-1]) == batch['data_samples'][0].img_shape
        np.testing.assert_allclose(scale_factor, batch['data_samples'][0].scale_factor, rtol=1e-6)


def test_unsupported_families_are_refused_by_name(tmp_path_factory):
    directory = get_model_directory('grounding-dino', tmp_path_factory)
    for name, detector in {
        'FasterRCNN': dict(type='mmdet.FasterRCNN'),
        'grounding-dino': dict(type='TransformersDetector', name=str(directory)),
    }.items():
        with pytest.raises(InputError, match=f'{name} cannot be exported'):
            check_family(dict(type='DomainAdaptiveDetector', detector=detector))


@pytest.mark.parametrize(
    'arguments, step, message',
    [
        (dict(test_cfg=dict(nms=dict(type='soft_nms', iou_threshold=0.5))), None, 'soft_nms'),
        (dict(data_preprocessor=dict(type='DetDataPreprocessor')), None, 'pad_size_divisor'),
        ({}, dict(type='Resize', scale=(96, 96), interpolation='area'), 'bilinear or bicubic'),
    ],
)
def test_unsupported_parts_are_refused(toy, tmp_path, arguments, step, message):
    load, resize, pack = build_toy_config(toy, 'unused').test_pipeline
    config = build_glip_config(toy, tmp_path, **arguments)
    with pytest.raises(InputError, match=message):
        export_onnx(build_detector(config, [load, step or resize, pack]), tmp_path / 'model.onnx')


@given(SIDES, SIDES, SIDES, SIDES)
def test_the_bilinear_resize_equals_opencv_exactly(height, width, new_height, new_width):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)
    sizes = torch.tensor([[height, width], [new_height, new_width]])
    actual = preprocessing.resize_like_opencv(torch.from_numpy(image).permute(2, 0, 1), *sizes)
    np.testing.assert_array_equal(
        actual.permute(1, 2, 0), cv2.resize(image, (new_width, new_height))
    )


@given(SIDES, SIDES)
def test_the_cell_averages_equal_adaptive_pooling(height, width):
    image = torch.rand(2, height, width, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(preprocessing.average_cells(image), contrast.average_cells(image))


@given(
    st.integers(40, 400),
    st.integers(40, 400),
    st.sampled_from(
        [
            dict(type='Resize'),
            dict(type='FixScaleResize', backend='pillow'),
            dict(type='TransformersResize'),
            dict(type='TransformersResize', is_max_size=True),
        ]
    ),
)
def test_the_resized_size_equals_the_pipelines(height, width, config):
    step = TRANSFORMS.build(dict(config, scale=(133, 80), keep_ratio=True))
    expected = step(dict(img=np.zeros((height, width, 3), np.uint8)))['img_shape']
    actual = preprocessing.compute_resized_size(step, torch.tensor([height, width]))
    assert tuple(actual.tolist()) == expected
