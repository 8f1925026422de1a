"""`TransformersDetector` against transformers itself, on shrunk models with random weights."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from mmcv.transforms import Compose
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_xyxy_to_cxcywh
from mmengine.structures import InstanceData
from PIL import Image
from safetensors.torch import load_file, save_file
from torchvision.ops import box_iou, generalized_box_iou_loss, sigmoid_focal_loss

from mmreclip.detection.models.transformers_detector import (
    TransformersDetector,
    build_test_pipeline,
    is_transformers_model,
)
from mmreclip.detection.models.transformers_detector.families import FAMILIES
from mmreclip.detection.models.transformers_detector.losses import compute_focal_set_loss
from mmreclip.errors import InputError
from mmreclip.methods.adapters import ResidualLinear
from tests.detection.transformers_models import CLASSES, PHRASES, get_model_directory

each_family = pytest.mark.parametrize('model_type', FAMILIES)


@pytest.fixture
def directory(model_type, tmp_path_factory):
    return get_model_directory(model_type, tmp_path_factory)


@pytest.fixture
def detector(directory):
    return TransformersDetector(directory).requires_grad_(False)


@pytest.fixture
def detr_copy(tmp_path, tmp_path_factory):
    return shutil.copytree(get_model_directory('detr', tmp_path_factory), tmp_path / 'detr')


@pytest.fixture
def image_path(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (13, 19, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((203, 131)).save(tmp_path / 'image.png')
    return tmp_path / 'image.png'


def attach_adapters(detector):
    """Put a zero adapter on each site, and return the adapters."""
    sites, adapters = detector.get_adapter_sites(), torch.nn.ModuleList()
    for name, channel_count, axis in sites['vfr'] + [(*site, -1) for site in sites['ptt']]:
        adapters.append(adapter := ResidualLinear(channel_count))
        detector.get_submodule(name).register_forward_hook(
            lambda _, __, x, adapter=adapter, axis=axis: adapter(x.movedim(axis, -1)).movedim(
                -1, axis
            )
        )
    return adapters


def load_batch(detector, directory, image_path):
    item = Compose(build_test_pipeline(directory))(dict(img_path=str(image_path)))
    item['data_samples'].set_metainfo(dict(text=PHRASES))
    batch = detector.data_preprocessor({key: [value] for key, value in item.items()})
    return batch['inputs'], batch['data_samples']


def build_batch(box_counts=(2, 0, 1), shape=(96, 128)):
    inputs = torch.randn(len(box_counts), 3, *shape, generator=torch.Generator().manual_seed(0))
    boxes = torch.tensor([[8.0, 10, 60, 50], [70, 30, 120, 90]])
    return inputs, [
        DetDataSample(
            metainfo=dict(img_shape=shape, text=PHRASES),
            gt_instances=InstanceData(bboxes=boxes[:count], labels=torch.tensor([2, 0])[:count]),
        )
        for count in box_counts
    ]


def load_reference(model_type, directory):
    return getattr(transformers, FAMILIES[model_type].model_class_name).from_pretrained(directory)


@each_family
def test_predictions_equal_those_of_transformers(model_type, detector, directory, image_path):
    attach_adapters(detector)
    image = Image.open(image_path)
    text = dict(text=[list(PHRASES)]) if detector.class_names is None else {}
    processor = transformers.AutoProcessor.from_pretrained(directory)
    reference_inputs = processor(images=image, return_tensors='pt', **text)
    inputs, samples = load_batch(detector, directory, image_path)
    with torch.no_grad():
        expected = load_reference(model_type, directory)(**reference_inputs)
        outputs = detector(inputs, samples, mode='tensor')
        predicted = detector.predict(inputs, samples)[0].pred_instances
    torch.testing.assert_close(inputs, reference_inputs['pixel_values'])
    torch.testing.assert_close(outputs.logits, expected.logits, atol=1e-4, rtol=0)
    torch.testing.assert_close(outputs.boxes, expected.pred_boxes, atol=1e-4, rtol=0)

    logits = expected.logits[0]
    scores = logits.softmax(-1)[:, :-1] if model_type == 'detr' else logits.sigmoid()
    if model_type == 'grounding-dino':  # [CLS] car . person . big bus . [SEP]
        scores = torch.stack([scores[:, 1], scores[:, 3], scores[:, 5:7].mean(1)], 1)
    assert len(predicted) == min(100, scores.numel())
    expected_scores = scores.flatten().topk(len(predicted)).values
    torch.testing.assert_close(predicted.scores, expected_scores, atol=1e-4, rtol=0)
    # Each prediction is one (query, class) pair, with its box in the original image.
    boxes = bbox_cxcywh_to_xyxy(expected.pred_boxes[0]).clamp(0, 1)
    box_errors = (predicted.bboxes[:, None] / torch.tensor(image.size * 2) - boxes).abs().amax(-1)
    score_errors = (predicted.scores[:, None] - scores.T[predicted.labels]).abs()
    assert box_errors.maximum(score_errors).amin(1).max() < 1e-4


@each_family
def test_loss_falls_and_trains_only_the_adapters(detector):
    adapters, (inputs, samples) = attach_adapters(detector.train()), build_batch()
    state = {name: value.clone() for name, value in detector.state_dict().items()}
    optimizer, losses = torch.optim.Adam(adapters.parameters(), 3e-3), []
    for _ in range(5):
        optimizer.zero_grad()
        (loss,) = detector.loss(inputs, samples).values()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert np.isfinite(losses).all() and losses[-1] < losses[0]
    assert all(adapter.weight.any() for adapter in adapters)
    torch.testing.assert_close(detector.state_dict(), state, atol=0, rtol=0)
    assert detector.loss(inputs, samples) == detector.loss(inputs, samples)  # no dropout
    assert detector.loss(*build_batch([0]))['loss'].isfinite()


@pytest.mark.parametrize('model_type', ['detr', 'rt_detr', 'd_fine', 'grounding-dino'])
def test_loss_equals_the_last_layer_loss_of_transformers(model_type, detector, directory):
    inputs, samples = build_batch([2, 1])
    reference = load_reference(model_type, directory)
    reference.config.auxiliary_loss = False
    labels = [
        dict(
            class_labels=sample.gt_instances.labels,
            boxes=bbox_xyxy_to_cxcywh(sample.gt_instances.bboxes / torch.tensor([128, 96] * 2)),
        )
        for sample in samples
    ]
    text = {} if detector.class_names else detector.family.tokenize([PHRASES] * 2)
    with torch.no_grad():
        outputs = reference(pixel_values=inputs, labels=labels, **text)
    expected = outputs.loss
    if model_type == 'grounding-dino':  # without the terms of the encoder's proposals
        terms = outputs.loss_dict
        expected = 2 * terms['loss_ce'] + 5 * terms['loss_bbox'] + 2 * terms['loss_giou']
    torch.testing.assert_close(detector.loss(inputs, samples)['loss'], expected, atol=0, rtol=1e-4)


def test_focal_set_loss_equals_a_naive_reference():
    logits = torch.randn(1, 3, 2, generator=torch.Generator().manual_seed(0)) / 10
    boxes = torch.tensor([[[0.2, 0.2, 0.2, 0.2], [0.5, 0.5, 0.1, 0.1], [0.8, 0.7, 0.3, 0.3]]])
    target = dict(class_labels=torch.tensor([1, 0]), boxes=boxes[0, [2, 0]] + 0.02)
    one_hot = torch.tensor([[[1.0, 0], [0, 0], [0, 1]]])
    corners = map(bbox_cxcywh_to_xyxy, (boxes[0, [2, 0]], target['boxes']))
    expected = sigmoid_focal_loss(logits, one_hot, 0.3).sum() + 8 * 0.02
    expected = (expected + generalized_box_iou_loss(*corners).sum()) / 2
    torch.testing.assert_close(compute_focal_set_loss(logits, boxes, [target]), expected)


def compute_logit_gradients(detector, inputs, samples):
    """Return the gradient of the loss with respect to the model's (Q, C) logits of one image."""
    outputs = detector._forward(inputs, samples)
    logits = outputs.logits.clone().requires_grad_()
    detector._forward = lambda *_: outputs._replace(logits=logits)
    detector.loss(inputs, samples)['loss'].backward()
    return logits.grad[0]


@each_family
def test_ignored_regions_are_not_trained_as_background(detector):
    inputs, samples = build_batch([1])
    boxes = bbox_cxcywh_to_xyxy(detector._forward(inputs, samples).boxes[0])
    boxes = boxes * torch.tensor([128, 96] * 2)
    samples[0].gt_instances.bboxes = torch.tensor([[0.0, 0, 128, 1]])
    samples[0].ignored_instances = InstanceData(bboxes=boxes[:1])
    is_ignored = box_iou(boxes, boxes[:1])[:, 0] >= 0.5
    gradients = compute_logit_gradients(detector, inputs, samples).abs().sum(1)
    assert is_ignored.any() and gradients[is_ignored].max() < 1e-7 < gradients.max()


@pytest.mark.parametrize('model_type', ['detr', 'rt_detr'])
def test_class_indices_restrict_predictions_and_loss(model_type, detector):
    assert detector.class_names == CLASSES
    detector.class_indices = [2, 0]
    inputs, samples = build_batch([2])
    predicted = detector.predict(inputs, samples)[0].pred_instances
    assert set(predicted.labels.tolist()) == {0, 2} and len(predicted) == 2 * 12
    logits = detector._forward(inputs, samples).logits[0]
    gradients = compute_logit_gradients(detector, inputs, samples)
    if model_type == 'detr':  # the odds of an excluded class against the background stay
        relative = gradients / logits.softmax(-1)
        torch.testing.assert_close(relative[:, 1], relative[:, -1])
    else:
        assert not gradients[:, [1, 3]].any() and gradients[:, [0, 2]].all()


@pytest.mark.parametrize('model_type', ['owlvit', 'grounding-dino'])
def test_text_is_encoded_once_and_each_sample_has_its_own_prompt(detector):
    (cache,) = (each for each in detector.modules() if 'Cached' in type(each).__name__)
    calls, adapters = [], attach_adapters(detector)
    cache.encoder.register_forward_hook(lambda *_: calls.append(None))
    inputs, samples = build_batch([1, 1])
    samples[1].set_metainfo(dict(text=('bus',)))
    with torch.inference_mode():
        batched = detector.predict(inputs, samples)[1].pred_instances
    call_count = len(calls)
    detector.loss(inputs[:1], samples[:1])['loss'].backward()
    assert len(calls) == call_count > 0 and adapters[-1].weight.grad.any()
    single = detector.predict(inputs[1:], samples[1:])[0].pred_instances
    torch.testing.assert_close(batched.scores, single.scores, atol=1e-4, rtol=0)
    samples[0].set_metainfo(dict(text=('car ' * 40,)))
    with pytest.raises(InputError, match='reads at most'):
        detector.predict(inputs, samples)


@pytest.mark.parametrize('model_type', ['owlvit'])
def test_owlvit_scales_the_residual_of_its_adapters(detector):
    features = torch.randn(1, 32)
    original = detector.model.layer_norm(features)
    attach_adapters(detector)[0].bias.data.fill_(1)
    expected = original + detector.family.ADAPTER_SCALE
    torch.testing.assert_close(detector.model.layer_norm(features), expected)


@each_family
def test_autocast_applies_to_the_backbone_only(detector):
    backbone, dtypes = detector.model.get_submodule(detector.family.backbone_name), []
    convolution = next(each for each in backbone.modules() if isinstance(each, torch.nn.Conv2d))
    convolution.register_forward_hook(lambda _, __, output: dtypes.append(output.dtype))
    with torch.autocast('cpu', torch.bfloat16):
        predicted = detector.predict(*build_batch([0], (64, 64)))[0].pred_instances
        assert torch.is_autocast_enabled('cpu')
    assert (dtypes, predicted.bboxes.dtype) == ([torch.bfloat16], torch.float32)


@each_family
def test_image_with_fewer_positions_than_queries_is_processed(detector):
    image = torch.full((3, 2, 40), 128, dtype=torch.uint8)
    sample = DetDataSample(metainfo=dict(img_shape=(2, 40), text=PHRASES))
    predicted = detector.test_step(dict(inputs=[image], data_samples=[sample]))[0].pred_instances
    assert predicted.scores.isfinite().all()
    assert (predicted.bboxes <= torch.tensor([40, 2] * 2)).all()


@pytest.mark.parametrize('model_type', ['rt_detr'])
def test_padding_processor_is_reproduced(directory, tmp_path, image_path):
    directory = shutil.copytree(directory, tmp_path / 'padded')
    processor = transformers.RTDetrImageProcessor(
        size=dict(max_height=96, max_width=96), do_pad=True, pad_size=dict(height=96, width=96)
    )
    processor.save_pretrained(directory)
    inputs, _ = load_batch(TransformersDetector(directory), directory, image_path)
    expected = processor(images=Image.open(image_path), return_tensors='pt').pixel_values
    torch.testing.assert_close(inputs, expected)


@pytest.mark.parametrize(
    ('setting', 'message'),
    [
        (dict(attn_implementation='owner/kernel'), 'attn_implementation'),
        (dict(backbone_config={'_attn_implementation': {'': 'a/b'}}), '_attn_implementation'),
        (dict(backbone_config=dict(backbone='hf-hub:owner/name')), 'backbone_config.backbone'),
        (dict(transformers_weights='adapter_model.bin'), 'transformers_weights'),
        (dict(quantization_config=dict(quant_method='fp8')), 'quantization_config'),
        (dict(model_type='yolos'), "model_type='yolos'.*detr, rt_detr"),
        (dict(d_model='large'), 'does not build'),
        (dict(num_queries=5), 'query_position_embeddings'),
    ],
)
def test_unusable_config_is_refused(detr_copy, setting, message, no_network):
    path = detr_copy / 'config.json'
    path.write_text(json.dumps(json.loads(path.read_text()) | setting))
    with pytest.raises(InputError, match=message):
        TransformersDetector(detr_copy)


def test_custom_code_in_the_directory_is_not_run(detr_copy, tmp_path):
    (detr_copy / 'custom.py').write_text(f'open({str(tmp_path / "marker")!r}, "w")')
    path = detr_copy / 'config.json'
    auto_map = dict.fromkeys(['AutoConfig', 'AutoModelForObjectDetection'], 'custom.Model')
    path.write_text(json.dumps(json.loads(path.read_text()) | dict(auto_map=auto_map)))
    assert TransformersDetector(detr_copy).class_names == CLASSES
    assert not (tmp_path / 'marker').exists()


def test_unusable_weights_are_refused(detr_copy):
    path = detr_copy / 'model.safetensors'
    state = {name: value.clone() for name, value in load_file(path).items()}
    del state['class_labels_classifier.bias']
    save_file(state, path)
    with pytest.raises(InputError, match=r'class_labels_classifier\.bias'):
        TransformersDetector(detr_copy)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match='damaged'):
        TransformersDetector(detr_copy)
    path.unlink()
    torch.save(state, detr_copy / 'pytorch_model.bin')
    with pytest.raises(InputError, match='Pickled weights'):
        TransformersDetector(detr_copy)


def test_cached_hub_model_resolves_its_revision(detr_copy, tmp_path, monkeypatch, no_network):
    repository, commit_hash = tmp_path / 'hub/models--owner--name', 'ab' * 20
    shutil.copytree(detr_copy, repository / 'snapshots' / commit_hash)
    (repository / 'refs').mkdir()
    (repository / 'refs/main').write_text(commit_hash)
    monkeypatch.setattr('huggingface_hub.constants.HF_HUB_CACHE', str(tmp_path / 'hub'))
    arguments = TransformersDetector('owner/name').resolved_arguments
    assert arguments == dict(name='owner/name', revision=commit_hash)
    (repository / 'refs/main').write_text('cd' * 20)
    assert TransformersDetector(**arguments).resolved_arguments == arguments


def test_model_names_are_classified_without_the_network(tmp_path, no_network):
    (tmp_path / 'config.py').touch()
    assert all(map(is_transformers_model, ['facebook/detr-resnet-50', str(tmp_path)]))
    other_names = ['glip-t', 'configs/missing.py', 'mmdet::a/b.py', str(tmp_path / 'config.py')]
    assert not any(map(is_transformers_model, other_names))
