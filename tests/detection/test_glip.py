import pytest
import torch
from mmdet.registry import MODELS
from mmengine import Config

from benchmarks.speed.counting import OperationCounter
from mmreclip import InputError
from mmreclip.detection.models.glip.head import normalize_losses
from mmreclip.detection.models.glip.text_encoder import TextEncoder
from tests.toy import build_sample, build_toy_config, build_toy_model

BOX = [[20, 30, 70, 60]]


@pytest.fixture
def images():
    return torch.randn(2, 3, 96, 160, generator=torch.Generator().manual_seed(0))


def build_fused_model(toy, strides=None, **arguments):
    head = {**build_toy_config(toy, 'unused').model.bbox_head, 'early_fuse': True}
    if strides:
        head['anchor_generator'] = {**head['anchor_generator'], 'strides': strides}
    torch.manual_seed(0)
    return build_toy_model(
        toy, weights='random', bbox_head=head, test_cfg=dict(score_thr=0), **arguments
    )


def test_each_sample_of_a_mixed_batch_gets_its_own_prompt(toy, images):
    model = build_fused_model(toy)
    metas = [
        dict(domain='source'),
        dict(domain='target', caption_prompt={'car': dict(prefix='a ')}),
    ]

    def run_model(rows, metas):
        batch = [build_sample(BOX, **meta) for meta in metas]
        predictions = model.predict(images[rows], batch)
        return model.loss(images[rows], batch)['loss_cls'], [
            s.pred_instances.scores for s in predictions
        ]

    loss, scores = run_model([0, 1], metas)
    unbatched = [run_model([row], [meta]) for row, meta in enumerate(metas)]
    torch.testing.assert_close(scores, [each[1][0] for each in unbatched])
    torch.testing.assert_close(loss, (unbatched[0][0] + unbatched[1][0]) / 2)
    for other in (metas[0], dict(domain='target')):
        wrong_loss, wrong_scores = run_model([1], [other])
        assert wrong_loss != unbatched[1][0]
        assert not torch.equal(wrong_scores[0], scores[1])


def test_soft_nms_keeps_the_boxes_that_nms_removes_with_lower_scores(toy, images):
    predictions = {}
    for nms_type in ('nms', 'soft_nms'):
        test_cfg = dict(score_thr=0, max_per_img=9999, nms=dict(type=nms_type, iou_threshold=0.3))
        (result,) = build_toy_model(toy, test_cfg=test_cfg).predict(images[:1], [build_sample()])
        predictions[nms_type] = result.pred_instances
    hard, soft = predictions.values()
    assert len(soft) > len(hard)
    assert torch.equal(soft.bboxes[0], hard.bboxes[0])
    assert torch.equal(soft.scores, soft.scores.sort(descending=True).values)


@pytest.mark.parametrize('nms_pre', [-1, 5, 10**6])
def test_each_level_contributes_its_nms_pre_best_candidates(toy, images, nms_pre):
    test_cfg = dict(nms_pre=nms_pre, score_thr=0, min_bbox_size=-1e9, max_per_img=10**6)
    model = build_toy_model(toy, test_cfg=dict(test_cfg, nms=dict(iou_threshold=1.0)))
    (result,) = model.predict(images[:1], [build_sample()])
    assert len(result.pred_instances) == (2 * 5 if nms_pre == 5 else 3 * (12 * 20 + 6 * 10))


def test_a_repeated_forward_pass_reads_no_tensor_value(toy, images):
    model = build_fused_model(toy)
    model(images, None, 'tensor')
    with OperationCounter() as counter:
        model(images, None, 'tensor')
    assert counter.operations['aten::convolution']
    assert not counter.operations.keys() & {'aten::_local_scalar_dense', 'aten::nonzero'}


def test_text_is_encoded_once_and_fusion_does_not_modify_the_cache(toy, images):
    model, calls = build_fused_model(toy), []
    bert = model.language_model.language_backbone.body.model
    bert.register_forward_hook(lambda *args: calls.append(1))
    with torch.inference_mode():
        before = model.encode_text([build_sample()]).features.clone()
    sum(model.loss(images, [build_sample(BOX), build_sample(BOX)]).values()).backward()
    assert torch.equal(model.encode_text([build_sample()]).features, before)
    assert len(calls) == 1
    assert before.shape[1] == len(['[CLS]', 'car', '.', 'person', '.', 'bus', '[SEP]'])


def test_a_text_encoder_that_trains_is_not_cached(toy, images):
    model = build_toy_model(toy, trainable='all')
    for _ in range(2):
        model.zero_grad()
        sum(model.loss(images, [build_sample(BOX), build_sample(BOX)]).values()).backward()
        assert all(value.grad is not None for value in model.parameters())


def test_the_frozen_backbone_records_no_graph_and_stays_in_eval_mode(toy, images):
    model = build_toy_model(toy).train()
    assert not model.neck(model.backbone(images))[0].requires_grad
    assert model.training
    assert not any(module.training for module in model.modules() if module is not model)


@pytest.mark.parametrize(
    ('arguments', 'parts'),
    [
        (dict(ptt=False), {'vfr'}),
        (dict(vfr=False), {'ptt'}),
        (dict(trainable=['bbox_head']), {'ptt', 'vfr', 'bbox_head'}),
    ],
)
def test_arguments_select_the_trainable_parts(toy, arguments, parts):
    trained = [
        name for name, p in build_toy_model(toy, **arguments).named_parameters() if p.requires_grad
    ]
    assert {name.split('.')[0] for name in trained} == parts


def test_domain_prompts_can_be_disabled(toy):
    enabled, disabled = build_toy_model(toy), build_toy_model(toy, domain_prompts=False)
    assert enabled.build_phrases(['car'], 'target')[0].prefix == 'a foggy photo of '
    assert disabled.build_phrases(['car'], 'target') == enabled.build_phrases(['car'], None)


def test_gradient_checkpointing_changes_no_gradient(toy, images):
    model, gradients = build_fused_model(toy), []
    for model.bbox_head.head.use_checkpoint in (False, True):
        loss = sum(model.loss(images, [build_sample(BOX), build_sample()]).values())
        gradients.append(torch.autograd.grad(loss, [model.ptt.weight, model.vfr[0].weight]))
    torch.testing.assert_close(*gradients)


def test_anchors_in_ignored_regions_get_no_classification_weight(toy, images):
    model = build_toy_model(toy)
    batch = [build_sample(BOX, ignored=[[80, 0, 159, 47]])]
    outputs = model(images[:1], batch, 'tensor')
    sums = model.bbox_head.sum_losses(outputs, model.encode_text(batch), batch)
    loss = normalize_losses(sums)['loss_cls']
    is_trained = torch.autograd.grad(loss, outputs.logits)[0][0].any(1)
    for stride, level in zip((8, 16), is_trained.split([12 * 20, 6 * 10]), strict=True):
        expected = torch.ones(96 // stride, 160 // stride, dtype=torch.bool)
        expected[: 48 // stride, 80 // stride :] = False
        assert torch.equal(level, expected.flatten())


def compute_anchor_gradients(model, boxes):
    """Return each anchor's largest negative logit gradient, when all anchors predict the same."""
    batch = [build_sample(boxes)]
    outputs = model(torch.zeros(1, 3, 96, 160), batch, 'tensor')
    outputs = outputs._replace(logits=torch.zeros_like(outputs.logits, requires_grad=True))
    sums = model.bbox_head.sum_losses(outputs, model.encode_text(batch), batch, model.favour_small)
    loss = normalize_losses(sums)['loss_cls']
    return -torch.autograd.grad(loss, outputs.logits)[0][0].amin(1).clamp(max=0)


def test_an_object_between_anchors_is_trained_only_if_small_ones_are_favored(toy):
    tiny = [[21, 21, 26, 26]]
    assert not compute_anchor_gradients(build_toy_model(toy), tiny).any()
    assert compute_anchor_gradients(build_toy_model(toy, favour_small=True), tiny).any()


def test_favoring_small_objects_weighs_each_by_the_root_of_its_anchors(toy):
    boxes = [[14, 14, 26, 26], [90, 20, 140, 70]]
    baseline, favoring = build_toy_model(toy), build_toy_model(toy, favour_small=True)
    small, large = (compute_anchor_gradients(baseline, [box]) > 0 for box in boxes)
    assert 0 < small.sum() < large.sum()
    gradients = compute_anchor_gradients(favoring, boxes)
    assert gradients[small].sum() / gradients[large].sum() == pytest.approx(
        (small.sum() / large.sum()) ** 0.5
    )
    assert gradients.sum() == pytest.approx(compute_anchor_gradients(baseline, boxes).sum())


@pytest.mark.parametrize('favour_small', [False, True])
@pytest.mark.parametrize(
    'boxes', [[], [[5, 5, 5, 5]], [[50, 50, 40, 40]], [[-90, -90, 900, 900]], [[3, 3, 4, 90]]]
)
def test_empty_and_degenerate_boxes_give_finite_gradients(toy, images, boxes, favour_small):
    model = build_toy_model(toy, favour_small=favour_small)
    loss = sum(model.loss(images, [build_sample(boxes), build_sample(boxes)]).values())
    loss.backward()
    assert loss.isfinite()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


@pytest.mark.parametrize('dtype', [torch.bfloat16, torch.float16])
def test_half_precision_keeps_box_coordinates_on_large_images(toy, device, dtype):
    model = build_fused_model(toy, [32, 64], backbone=get_thin_backbone(), neck=get_thin_neck()).to(
        device
    )
    torch.nn.init.zeros_(
        model.bbox_head.head.bbox_pred.weight
    )  # boxes then depend on anchors unbatched
    inputs, shape = torch.randn(2, 3, 1024, 2048, device=device), (1024, 2048)
    box = [[1901, 903, 1990, 1001]]
    batch = [
        build_sample(box, shape=shape, domain=domain).to(device) for domain in (None, 'target')
    ]
    with torch.no_grad():
        exact = model.loss(inputs, batch)
    with torch.autocast(device, dtype):
        losses = model.loss(inputs, batch)
        predictions = model.predict(inputs, batch)[0].pred_instances.bboxes
    sum(losses.values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
    torch.testing.assert_close(losses['loss_bbox'], exact['loss_bbox'])
    head = model.bbox_head
    anchors = torch.cat(head.anchors.grid_priors([(32, 64), (16, 32)], device=device))
    possible = head.coder.decode(anchors, head.head.bbox_pred.bias.expand(len(anchors), 4), shape)
    possible[:, 2:] += 1
    assert predictions[:, 0].max() > 1024
    assert torch.cdist(predictions, possible, p=torch.inf).min(1).values.max() < 0.01


def get_thin_backbone():
    return dict(type='ResNet', depth=18, base_channels=2, out_indices=(3,))


def get_thin_neck():
    return dict(type='FPN', in_channels=[16], out_channels=48, num_outs=2)


@pytest.mark.parametrize(
    'name',
    [
        'glip_atss_swin-t_a_fpn_dyhead_pretrain_obj365',
        'glip_atss_swin-t_fpn_dyhead_16xb2_ms-2x_funtune_coco',
    ],
)
def test_upstream_configs_train_with_glips_losses_and_assigner(toy, name):
    cfg = Config.fromstring(f"_base_ = 'mmdet::glip/{name}.py'", '.py').model
    cfg.update(type='AdaptedGLIP', weights='random')
    cfg.language_model.name = toy['model.language_model.name']
    head = MODELS.build(cfg).bbox_head
    parts = (head.loss_cls, head.loss_bbox, head.assigner.iou_calculator)
    assert [type(part).__name__ for part in parts] == [
        'FocalLoss',
        'GIoULoss',
        'BboxOverlaps2D_GLIP',
    ]
    assert head.loss_bbox.loss_weight == 2


def test_local_weights_build_and_predict_without_the_network(toy, images, no_network):
    assert (
        build_toy_model(toy)
        .predict(images, [build_sample(), build_sample()])[0]
        .pred_instances.bboxes.shape[1]
        == 4
    )


def test_a_cached_text_encoder_builds_without_the_network(request):
    name = 'sentence-transformers/all-MiniLM-L6-v2'
    TextEncoder(name)
    request.getfixturevalue('no_network')
    assert TextEncoder(name).tokenizer.tokenize('Snowplough') == ['snow', '##pl', '##ough']


def test_a_text_encoder_without_a_vocabulary_is_refused(toy, tmp_path):
    (tmp_path / 'config.json').write_text('{"model_type": "bert"}')
    with pytest.raises(InputError, match='copy its files'):
        TextEncoder(str(tmp_path))
