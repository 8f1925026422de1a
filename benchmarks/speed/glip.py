"""GLIP against upstream mmdet in the baseline interpreter, on the same random weights."""

import tempfile
from argparse import Namespace
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import BertConfig, BertModel

import mmreclip
from benchmarks.speed import upstream_glip
from benchmarks.speed.glip_workload import (
    CLASSES,
    Workload,
    build_model,
    enable_amp,
    repeat_prediction,
)
from benchmarks.speed.inputs import DEVICE, WORKER_COUNT, run_training, write_images
from benchmarks.speed.timing import Program, RecordIteration
from mmreclip.apis import training
from mmreclip.detection.evaluation.outputs import Detection, write_detections
from mmreclip.detection.models.glip import head
from mmreclip.detection.models.glip.model_zoo import load_upstream_config
from mmreclip.ops.allocator import release_freed_memory
from mmreclip.ops.precision import has_fast_bf16
from mmreclip.utils.images import ImageFile

FOGGY_SHAPE = (800, 1333)  # the largest image that the Foggy config's pipeline can produce
# A class score near the threshold of 0.05, so that random weights give NMS its candidates.
CLASS_BIAS = -3.0
# Each program's `precision` setting. 'amp' is fp16 autocast, which the baseline has on a GPU.
PRECISIONS = {
    **({'AMP': 'amp'} if DEVICE == 'cuda' else {'fp32': 'fp32'}),
    **({'bf16': 'bf16'} if has_fast_bf16(torch.device(DEVICE)) else {}),  # then it is the default
}


def prepare_workload(
    directory: Path, architecture: str, shape: tuple[int, int], batch_size: int
) -> Workload:
    """Write random weights and a text encoder, unless an earlier row did."""
    directory = directory / architecture
    model = load_upstream_config(architecture).model
    model.language_model.name = model.bbox_head.lang_model_name = str(directory / 'bert')
    model.bbox_head.update(
        loss_cls=head.FOCAL, loss_bbox=head.GIOU, loss_centerness=head.CENTERNESS
    )
    model.train_cfg = dict(assigner=head.ASSIGNER, allowed_border=-1, pos_weight=-1, debug=False)
    workload = Workload(str(directory), model.to_dict(), shape, batch_size)
    if not directory.exists():
        torch.manual_seed(0)
        BertModel(BertConfig()).save_pretrained(directory / 'bert')
        words = ['[PAD]', '[UNK]', '[CLS]', '[SEP]', '[MASK]', '.', *CLASSES]
        (directory / 'bert/vocab.txt').write_text('\n'.join(words))
        config = dict(workload.model, type='AdaptedGLIP', weights='random', ptt=False, vfr=False)
        state = build_model(config).state_dict()
        state['bbox_head.head.bias0'].fill_(CLASS_BIAS)
        torch.save({name: x.contiguous() for name, x in state.items()}, workload.weights_path)
    return workload


def _get_model_config(workload: Workload) -> dict[str, Any]:
    return dict(workload.model, type='AdaptedGLIP', weights=workload.weights_path)


def _run_prediction(workload: Workload, precision: str, record_iteration: RecordIteration) -> None:
    model = build_model(_get_model_config(workload)).to(DEVICE)
    model.set_precision('fp32' if precision == 'amp' else precision)
    with enable_amp() if precision == 'amp' else nullcontext():
        repeat_prediction(model, workload, record_iteration)


def build_prediction_programs(
    directory: Path, args: Namespace, architecture: str
) -> dict[str, Program]:
    workload = prepare_workload(directory, architecture, tuple(args.image_size), args.batch_size)
    baseline = Program(partial(upstream_glip.run_prediction, workload), args.baseline_python)
    return {'upstream mmdet': baseline} | {
        title: Program(partial(_run_prediction, workload, precision))
        for title, precision in PRECISIONS.items()
    }


def _run_training(
    workload: Workload, teacher: str, precision: str, record_iteration: RecordIteration
) -> None:
    directory = Path(tempfile.mkdtemp(dir=workload.directory))
    images, size = directory / 'images', workload.shape[::-1]
    files = [ImageFile(path, *size) for path in write_images(images, workload.batch_size, size)]
    boxes = [Detection(*pair, 1.0) for pair in zip(workload.get_boxes(), CLASSES, strict=True)]
    write_detections(images / 'labels.json', files, [boxes] * len(files), CLASSES)
    resize = dict(type='Resize', scale=size, keep_ratio=True)
    pipeline = [dict(type='LoadImageFromFile'), resize, dict(type='PackDetInputs')]
    options = {
        'model': dict(_get_model_config(workload), classes=CLASSES),
        'train_dataloader.dataset': dict(path=str(images), pipeline=pipeline),
        'train_dataloader.batch_size': 2 * workload.batch_size,
        'train_dataloader.num_workers': WORKER_COUNT,
        'val_dataloader': None,
        'test_dataloader': dict(dataset=dict(type='UnlabelledImages', path='.', pipeline=pipeline)),
        'dapl': dict(target=str(images), source_steps=0, teacher=teacher),
        'data_root': '.',
        'precision': 'fp32' if precision == 'amp' else precision,
        'quiet': True,
    }
    if precision == 'amp':
        options['optim_wrapper.type'] = 'AmpOptimWrapper'
    cfg = training.load_config(mmreclip.config_path('_base_/dapl_glip'), options, directory / 'run')
    run_training(training.build_runner(cfg), record_iteration, 'before_train_iter')


def build_training_programs(directory: Path, args: Namespace) -> dict[str, Program]:
    workload = prepare_workload(directory, 'glip-t', tuple(args.image_size), args.batch_size)
    baseline = Program(partial(upstream_glip.run_training, workload), args.baseline_python)
    release_memory = release_freed_memory if DEVICE == 'cpu' else None  # upstream needs 18 GB
    return {'SemiBaseDetector': baseline} | {
        title: Program(
            partial(_run_training, workload, 'ema', precision), release_memory=release_memory
        )
        for title, precision in PRECISIONS.items()
    }


def build_foggy_programs(directory: Path, args: Namespace) -> dict[str, Program]:
    """Stages 2 and 3 at the Foggy config's batch size, for their peak memory."""
    workload = prepare_workload(directory, 'glip-t', FOGGY_SHAPE, batch_size=1)
    return {
        title: Program(partial(_run_training, workload, 'offline', precision))
        for title, precision in ({'fp32': 'fp32'} | PRECISIONS).items()
    }
