"""The demo's tiny GLIP and scenes, at a size that suits tests."""

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

import mmreclip
from mmreclip.apis import training
from mmreclip.engine.config.overrides import apply_overrides
from mmreclip.storage.checkpoint import read_checkpoint

SHORT = {
    'dapl.source_steps': 3,
    'dapl.joint_steps': 4,
    'train_dataloader.batch_size': 4,
    'val_dataloader': None,
    'quiet': True,
}


def build_toy_config(toy, work_dir, validate=False, **options):
    """`toy` is the fixture. Options use `__` for dots."""
    overrides = {k: v for k, v in SHORT.items() if not (validate and k == 'val_dataloader')}
    cfg = training.load_config(
        mmreclip.config_path('dapl_glip_toy'), {**toy, **overrides}, work_dir
    )
    apply_overrides(cfg, {key.replace('__', '.'): value for key, value in options.items()})
    return cfg


def build_toy_model(toy, **arguments):
    return MODELS.build({**build_toy_config(toy, 'unused').model, **arguments}).eval()


def build_sample(boxes=(), labels=None, ignored=(), shape=(96, 160), **meta):
    labels = torch.tensor(labels or [0] * len(boxes), dtype=torch.long)
    return DetDataSample(
        metainfo=dict(img_shape=shape, ori_shape=shape, scale_factor=(1.0, 1.0), **meta),
        gt_instances=InstanceData(bboxes=torch.tensor(boxes).float().view(-1, 4), labels=labels),
        ignored_instances=InstanceData(bboxes=torch.tensor(ignored).float().view(-1, 4)),
    )


def read_trained_weights(path):
    return read_checkpoint(path)['model']['weights']


def are_states_equal(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)
