"""Whole runs with `precision='auto'`. The other tests force fp32."""

import pytest

import mmreclip
from mmreclip.apis import training
from tests.classification.tiny import build_tiny_config
from tests.toy import build_toy_config


@pytest.fixture(params=['bf16', 'fp32'])
def expected_precision(request, monkeypatch):
    """Report hardware with or without bf16. Where it is absent, torch emulates it."""
    monkeypatch.delenv('MMRECLIP_PRECISION')
    monkeypatch.setattr('mmreclip.engine.model.has_fast_bf16', lambda _: request.param == 'bf16')
    return request.param


def predict_in_both_precisions(work_dir, image, monkeypatch):
    default = mmreclip.load(work_dir)(image)
    monkeypatch.setenv('MMRECLIP_PRECISION', 'fp32')
    return default, mmreclip.load(work_dir)(image)


def test_a_detector_adapts_and_predicts(toy, tmp_path, monkeypatch, expected_precision):
    cfg = build_toy_config(toy, tmp_path, validate=True, recipe='robust', dapl__teacher='offline')
    results = training.run_training(cfg).results
    assert results.protocol['precision'] == expected_precision
    assert results.stages['adapted']['score'] > results.stages['zero_shot']['score'] - 5 > 0
    image = f'{toy["data_root"]}/foggy/0000.png'
    default, exact = predict_in_both_precisions(tmp_path, image, monkeypatch)
    assert default.scores[0] == pytest.approx(exact.scores[0], abs=0.03)
    assert (default.scores[0] == exact.scores[0]) == (expected_precision == 'fp32')


@pytest.mark.parametrize('method', ['dapl', 'reclip'])
def test_a_classifier_adapts_and_predicts(tiny, tmp_path, monkeypatch, expected_precision, method):
    # The tiny text encoder knows only the domain-agnostic captions.
    options = dict(model__domain_prompts=False) if method == 'dapl' else {}
    results = training.run_training(build_tiny_config(tiny, method, tmp_path, **options)).results
    assert results.protocol['precision'] == expected_precision
    assert results.stages['adapted']['score'] > results.stages['zero_shot']['score'] - 5
    default, exact = predict_in_both_precisions(tmp_path, tiny / 'clean/red/red00.png', monkeypatch)
    assert default.label == exact.label == 'red'
