"""Upstream mmdet's GLIP. Runs in the baseline interpreter, and does not import mmreclip."""

import torch

from benchmarks.speed.glip_workload import Workload, build_model, enable_amp, repeat_prediction
from benchmarks.speed.inputs import DEVICE
from benchmarks.speed.timing import RecordIteration, repeat_forever
from benchmarks.speed.upstream_ops import prepare_mmcv


def _load_weights(detector: torch.nn.Module, workload: Workload) -> None:
    detector.load_state_dict(torch.load(workload.weights_path, weights_only=True))


def run_prediction(workload: Workload, record_iteration: RecordIteration) -> None:
    prepare_mmcv()
    model = build_model(workload.model).to(DEVICE)
    _load_weights(model, workload)
    with enable_amp():
        repeat_prediction(model, workload, record_iteration)


def run_training(workload: Workload, record_iteration: RecordIteration) -> None:
    """Train `SemiBaseDetector` with an EMA teacher, and with backbone, neck and text frozen."""
    prepare_mmcv()
    from mmdet.engine.hooks import MeanTeacherHook

    config = dict(detector=workload.model, semi_train_cfg=dict(cls_pseudo_thr=0.42))
    model = build_model(dict(config, type='SemiBaseDetector')).to(DEVICE)
    for detector in (model.student, model.teacher):
        _load_weights(detector, workload)
    for module in (model.student.backbone, model.student.neck, model.student.language_model):
        model.freeze(module)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-5)
    scaler = torch.amp.GradScaler(enabled=DEVICE == 'cuda')
    images = {view: workload.build_images() for view in ('sup', 'unsup_teacher', 'unsup_student')}

    def run_step() -> None:
        with enable_amp():
            losses = model.loss(images, {view: workload.build_samples() for view in images})
        scaler.scale(model.parse_losses(losses)[0]).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        MeanTeacherHook().momentum_update(model, 0.001)

    repeat_forever(run_step, record_iteration)
