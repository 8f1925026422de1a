"""predict, load, export, and other tools on a finished run."""

import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from mmdet.apis import DetInferencer
from PIL import Image
from pycocotools.coco import COCO

import mmreclip
from mmreclip.detection.engine.target_predictions import suggest_threshold
from mmreclip.detection.evaluation.outputs import Detection
from mmreclip.storage.run_checkpoint import Checkpoint
from mmreclip.utils.csv_files import read_csv
from tests.cli.conftest import SPECIAL_CHARACTER_NAMES, run_cli
from tests.cli.test_docs import extract_blocks
from tests.paths import ROOT


@pytest.fixture
def adapter(detector_run, tmp_path):
    run_cli('export', detector_run, '--out', tmp_path / 'adapter.safetensors')
    return tmp_path / 'adapter.safetensors'


def test_an_adapter_reproduces_the_boxes_from_a_path_a_pil_image_and_an_array(
    detector_run, adapter, monkeypatch
):
    monkeypatch.setattr('mmengine.Config.fromfile', None)  # no config is run
    predictor, stored = (
        mmreclip.load(adapter, device='cpu'),
        COCO(str(detector_run / 'predictions/adapted.json')),
    )
    path = detector_run.parent / 'foggy_val/0003.png'
    expected = stored.imgToAnns[4]
    assert expected
    for image in (path, str(path), Image.open(path), np.asarray(Image.open(path))):
        detections = predictor(image)
        detections.boxes[:, 2:] -= detections.boxes[:, :2]
        np.testing.assert_allclose(
            detections.boxes, [annotation['bbox'] for annotation in expected], atol=1e-2
        )
        np.testing.assert_allclose(
            detections.scores, [annotation['score'] for annotation in expected], atol=1e-4
        )
        assert detections.labels == [
            stored.cats[annotation['category_id']]['name'] for annotation in expected
        ]
    assert adapter.stat().st_size < (detector_run / 'adapted.safetensors').stat().st_size / 2


def test_a_batch_of_mixed_sizes_gives_each_image_its_own_result(detector_run):
    predictor, image = (
        mmreclip.load(detector_run),
        Image.open(detector_run.parent / 'foggy/0000.png'),
    )
    images = [image, image.rotate(180), image.crop((0, 0, 70, 96)), image.convert('L')]
    for batched, single in zip(
        predictor(images, batch_size=4), map(predictor, images), strict=True
    ):
        np.testing.assert_allclose(batched.scores, single.scores, atol=1e-4)
    assert len(predictor(detector_run.parent / 'foggy_val')) == 30
    with pytest.raises(mmreclip.InputError, match='uint8'):
        predictor(np.zeros((8, 8, 3)))


def test_an_adapter_finds_moved_base_weights_and_refuses_others(toy, adapter, tmp_path):
    state = torch.load(toy['model.weights'])
    torch.save(state, tmp_path / 'moved.pth')
    assert mmreclip.load(adapter, weights=tmp_path / 'moved.pth').classes == SPECIAL_CHARACTER_NAMES
    state['state_dict']['bbox_head.head.bias0'] += 1e-3
    torch.save(state, tmp_path / 'other.pth')
    with pytest.raises(mmreclip.InputError, match='other base weights'):
        mmreclip.load(adapter, weights=tmp_path / 'other.pth')


def test_predict_writes_coco_draws_with_the_suggested_thresholds_and_lists_bad_files(
    detector_run, tmp_path, capsys
):
    arguments = [
        'predict',
        detector_run,
        detector_run.parent / 'foggy',
        '--out',
        tmp_path / 'out.json',
    ]
    run_cli(*arguments, '--draw', tmp_path / 'drawn')
    assert 'cut.png' in capsys.readouterr().err
    assert (
        len(COCO(str(tmp_path / 'out.json')).imgs)
        == len(list((tmp_path / 'drawn').iterdir()))
        == 30
    )
    with pytest.raises(SystemExit, match='exists already'):
        run_cli(*arguments)

    detections = mmreclip.load(detector_run)(detector_run.parent / 'foggy/0000.png')
    assert (
        detections.thresholds
        == json.loads((detector_run / 'results.json').read_text())['thresholds']
    )
    drawn = []
    for detections.thresholds in (
        dict.fromkeys(SPECIAL_CHARACTER_NAMES, 0.0),
        dict.fromkeys(SPECIAL_CHARACTER_NAMES, 1.0),
    ):
        drawn.append(np.array_equal(detections.draw(), Image.open(detections.path)))
    assert drawn == [False, True]


def test_the_suggested_threshold_is_where_boxes_stop_matching_the_pseudo_labels():
    boxes = [(10 * n, 0, 10 * n + 8, 8) for n in range(30)]
    detections = {0: [Detection(box, 'car', 0.9 - 0.02 * n) for n, box in enumerate(boxes)]}
    pseudo_labels = [[Detection(box, 'car', 1) for box in boxes[:12]]]
    assert suggest_threshold('car', detections, pseudo_labels, 0.8) == pytest.approx(
        0.68, abs=0.011
    )
    assert suggest_threshold('car', detections, pseudo_labels, 0.4) == 0.4
    assert suggest_threshold('car', detections, [pseudo_labels[0][:3]], 0.8) == 0.8


def test_mmdets_inferencer_works_on_the_run(detector_run):
    inferencer = DetInferencer(
        str(detector_run / 'config.py'),
        str(detector_run / 'adapted.safetensors'),
        show_progress=False,
    )
    path = detector_run.parent / 'foggy/0000.png'
    upstream, actual = (
        inferencer(str(path), return_vis=False)['predictions'][0],
        mmreclip.load(detector_run)(path),
    )
    np.testing.assert_allclose(upstream['bboxes'], actual.boxes, atol=1e-3)
    assert [SPECIAL_CHARACTER_NAMES[label] for label in upstream['labels']] == actual.labels


def test_loading_an_unfinished_run_is_refused(detector_run, tmp_path):
    shutil.copy(detector_run / 'source_only.safetensors', tmp_path)
    with pytest.raises(mmreclip.InputError, match='has not finished'):
        mmreclip.load(tmp_path)


@pytest.mark.parametrize('name', ['dapl_run', 'reclip_run'])
def test_a_classifier_adapter_reproduces_the_labels(name, request, tmp_path):
    directory = request.getfixturevalue(name)
    run_cli('export', directory, '--out', tmp_path / 'adapter.safetensors')
    run_cli(
        'predict',
        tmp_path / 'adapter.safetensors',
        directory.parent / 'shifted',
        '--out',
        tmp_path / 'out.csv',
        '--draw',
        tmp_path / 'drawn',
    )
    actual, stored = read_csv(tmp_path / 'out.csv'), read_csv(directory / 'evidence/adapted.csv')
    assert [(Path(row['image']).name, row['label']) for row in actual] == [
        (Path(row['image']).name, row['label']) for row in stored
    ]
    np.testing.assert_allclose(
        *([float(row['score']) for row in rows] for rows in (actual, stored)), atol=1e-3
    )
    assert [bool(row['outlier_score']) for row in actual] == [name == 'dapl_run'] * 48
    assert ',=1+1' not in (tmp_path / 'out.csv').read_text()
    assert len(list((tmp_path / 'drawn').rglob('*.jpg'))) == 48


@pytest.mark.parametrize('name, flags', [('dapl_run', ['--half']), ('reclip_run', [])])
def test_the_onnx_classifier_matches_in_onnxruntime(
    name, flags, request, tmp_path, monkeypatch, capfd
):
    onnxruntime = pytest.importorskip('onnxruntime')
    directory = request.getfixturevalue(name)
    paths = sorted(directory.parent.glob('shifted/*/*'))[::7]
    monkeypatch.chdir(tmp_path)
    if name == 'dapl_run':  # with pixel levels, which these images do not select
        checkpoint = Checkpoint.open(directory)
        levels = checkpoint.state['model']['weights']['target_head.levels']
        levels.copy_(torch.tensor([[1.2], [0.1], [-1.5], [1.5]]))
        checkpoint.export_adapter(directory := tmp_path / 'adapter.safetensors')
    predictor = mmreclip.load(directory, device='cpu')
    capfd.readouterr()
    run_cli('export', directory, '--out', 'sketches.onnx', *flags)
    assert re.fullmatch(r'Wrote sketches\.onnx \(.* MB\)\n', ''.join(capfd.readouterr()))
    weights = onnx.load('sketches.onnx').graph.initializer
    largest = max(weights, key=lambda weight: math.prod(weight.dims))
    assert (largest.data_type == onnx.TensorProto.FLOAT16) == bool(flags)
    session = onnxruntime.InferenceSession('sketches.onnx')
    metadata = {
        key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()
    }
    size = metadata['resize']['width'], metadata['resize']['height']
    images = np.stack([Image.open(path).resize(size) for path in paths])
    assert metadata['classes'] == predictor.classes
    for batch in (images, images[:1]):
        results = predictor(batch)
        expected = [[result.probabilities for result in results]]
        if name == 'dapl_run':
            expected.append([result.outlier_score for result in results])
        for actual, values in zip(session.run(None, dict(images=batch)), expected, strict=True):
            np.testing.assert_allclose(actual, values, atol=2e-2 if flags else 2e-4)

    Image.fromarray(images[0]).resize((90, 70)).save('street.png')
    namespace = {}
    exec(extract_blocks(ROOT / 'docs/deployment.md', 'python')[1], namespace)
    np.testing.assert_allclose(
        namespace['probabilities'][0], predictor('street.png').probabilities, atol=0.05
    )
