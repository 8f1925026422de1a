"""Small mmdet detectors with random weights, in the files that a user of mmdet has."""

import copy
from functools import cache
from pathlib import Path

import torch
from mmdet.registry import MODELS
from transformers import BertConfig, BertModel

from benchmarks.small_detectors.configs import build_mmdet_config
from mmreclip.apis.detector_config import build_detector_config
from mmreclip.apis.request import AdaptRequest
from mmreclip.demo.scenes import CLASSES, write_scenes
from mmreclip.engine.config.overrides import apply_overrides
from mmreclip.engine.config.serialization import format_config


def build_upstream_detector(cfg):
    """Return mmdet's own detector."""
    if 'language_model' in cfg.model:  # its `BertModel` needs weights next to the vocabulary
        directory = cfg.model.language_model.name
        BertModel(BertConfig.from_pretrained(directory)).save_pretrained(directory)
    return MODELS.build(copy.deepcopy(cfg.model))


@cache
def write_detector(family, data_root):
    """Return the paths of a config and of a checkpoint in the layout of mmdet's runner."""
    directory = Path(data_root, family)
    directory.mkdir()
    cfg = build_mmdet_config(family, Path(data_root))
    torch.manual_seed(0)
    detector = build_upstream_detector(cfg)
    # Unlike `init_weights`, this leaves no layer at zero, so that every layer affects the boxes.
    for name, value in detector.named_parameters():
        if value.dim() > 1:
            torch.nn.init.xavier_normal_(value)
        elif name.endswith('rtm_reg.0.bias'):
            torch.nn.init.constant_(value, 2)
    meta = dict(dataset_meta=dict(classes=CLASSES))
    torch.save(dict(meta=meta, state_dict=detector.state_dict()), directory / 'epoch_1.pth')
    (directory / 'mmdet.py').write_text(format_config(cfg.to_dict()))
    write_scenes(directory / 'target', 3, seed=5, foggy=True)
    return str(directory / 'mmdet.py'), str(directory / 'epoch_1.pth')


def build_small_config(toy, family, work_dir, request=None, **options):
    """Return the config of `mmreclip adapt detector`. Options use `__` for dots."""
    data_root = toy['data_root']
    model, weights = write_detector(family, data_root)
    arguments = dict(target=f'{data_root}/{family}/target', source=f'{data_root}/clear')
    arguments |= dict(work_dir=str(work_dir), model=model, weights=weights, recipe='paper')
    arguments |= dict(source_domain='clear', target_domain='foggy')
    cfg = build_detector_config(AdaptRequest(**arguments | (request or {})))
    defaults = dict(dapl__source_steps=2, dapl__joint_steps=2, dapl__labeller__views=[(1.0, True)])
    options = dict(quiet=True, train_dataloader__num_workers=0) | defaults | options
    apply_overrides(cfg, {key.replace('__', '.'): value for key, value in options.items()})
    return cfg
