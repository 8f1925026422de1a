"""AdaptedGLIP against the recording of upstream mmdet with compiled mmcv."""

import json
from pathlib import Path

import pytest
import torch
from mmdet.registry import MODELS
from mmengine.registry import init_default_scope
from safetensors.torch import load_file

from tests.paths import SHARED, needs_shared
from tests.upstream import cases

TOLERANCE = 1e-4


def get_relative_error(actual, expected):
    return float((actual.detach().cpu() - expected).abs().max() / expected.abs().max())


@pytest.fixture(scope='module', params=list(cases.CONFIGS))
def case(request):
    name = request.param
    if not (cases.REFERENCE_DIRECTORY / f'{name}.safetensors').exists():
        pytest.skip(f'upstream has not been recorded for {name}: see docs/development.md')
    cfg = cases.load_config(name)
    cfg.model.update(type='AdaptedGLIP', weights=str(cases.REFERENCE_DIRECTORY / f'{name}.pth'))
    init_default_scope('mmdet')
    return (
        MODELS.build(cfg.model),
        cfg,
        load_file(cases.REFERENCE_DIRECTORY / f'{name}.safetensors'),
    )


@pytest.fixture
def reset_case(case, device):
    model, cfg, reference = case
    for name, value in model.named_parameters():
        if name in reference:
            value.data.zero_()
            value.grad = None
    return model.to(device).float(), cfg, reference


@needs_shared
def test_the_recorded_weights_have_the_released_layout(case):
    *_, name = Path(case[1].model.weights).with_suffix('').parts
    if name == 'small':
        pytest.skip('the small GLIP is not a released model')
    expected = json.loads((SHARED / 'models/released_glip_tensors.json').read_text())[name]
    state = torch.load(case[1].model.weights, mmap=True)
    assert {
        key: [str(value.dtype).removeprefix('torch.'), list(value.shape)]
        for key, value in state.items()
    } == expected


def test_head_outputs_and_losses(reset_case, device):
    model, _, reference = reset_case
    inputs, samples = reference['inputs'].to(device), [s.to(device) for s in cases.build_samples()]
    with torch.no_grad():
        outputs, losses = model(inputs, samples, 'tensor'), model(inputs, samples, 'loss')
    attention_mask = model.encode_text(samples).attention_mask.cpu()
    assert not attention_mask.all()
    logits = reference['logits'][..., : attention_mask.shape[1]]
    assert (
        get_relative_error(outputs.logits.cpu().mT[attention_mask], logits.mT[attention_mask])
        < TOLERANCE
    )
    assert get_relative_error(outputs.deltas, reference['deltas']) < TOLERANCE
    assert get_relative_error(outputs.centerness, reference['centerness']) < TOLERANCE
    for name in ('loss_cls', 'loss_bbox', 'loss_centerness'):
        assert get_relative_error(losses[name], reference[name]) < TOLERANCE, name


def test_adapter_gradients(reset_case, device):
    model, _, reference = reset_case
    model.double()
    adapters = {name: value for name, value in model.named_parameters() if value.requires_grad}
    assert len(adapters) == 12
    for name, value in adapters.items():
        value.data.copy_(reference[name])
    samples = [sample.to(device) for sample in cases.build_samples()]
    sum(model.train().loss(reference['inputs'].to(device).double(), samples).values()).backward()
    errors = {
        name: get_relative_error(v.grad, reference[f'grad.{name}']) for name, v in adapters.items()
    }
    assert max(errors.values()) < TOLERANCE, errors


def test_boxes_from_a_file(reset_case):
    model, cfg, reference = reset_case
    detections = cases.predict_file(model, cfg).cpu()
    assert len(detections) == len(reference['boxes']) > 0
    assert get_relative_error(detections.scores, reference['scores']) < TOLERANCE
    # Boxes whose scores tie may come in either order.
    distance, match = torch.cdist(
        torch.cat([reference['boxes'], 1e3 * reference['labels'][:, None]], 1),
        torch.cat([detections.bboxes, 1e3 * detections.labels[:, None]], 1),
        p=torch.inf,
    ).min(1)
    assert len(match.unique()) == len(match)
    assert distance.max() / reference['boxes'].max() < TOLERANCE
