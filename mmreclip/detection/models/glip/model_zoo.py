"""MMDetection's five released GLIP models, and reading an architecture from an mmdet config."""

from pathlib import Path
from typing import NamedTuple

from mmengine import Config

from mmreclip.errors import InputError, suggest_choice

HEAD_TYPE = 'ATSSVLFusionHead'
REQUIRED_PARTS = ('language_model', 'backbone', 'neck', 'bbox_head')
_HOST = 'https://download.openmmlab.com/mmdetection/v3.0/glip'


class ModelZooEntry(NamedTuple):
    config: str
    url: str


MODEL_ZOO = {
    name: ModelZooEntry(f'mmdet::glip/glip_atss_{config}.py', f'{_HOST}/glip_{file}.pth')
    for name, config, file in [
        ('glip-t-a', 'swin-t_a_fpn_dyhead_pretrain_obj365', 'tiny_a_mmdet-b3654169'),
        ('glip-t-b', 'swin-t_b_fpn_dyhead_pretrain_obj365', 'tiny_b_mmdet-6dfbd102'),
        ('glip-t-c', 'swin-t_c_fpn_dyhead_pretrain_obj365-goldg', 'tiny_c_mmdet-2fc427dd'),
        ('glip-t', 'swin-t_fpn_dyhead_pretrain_obj365-goldg-cc3m-sub', 'tiny_mmdet-c24ce662'),
        ('glip-l', 'swin-l_fpn_dyhead_pretrain_mixeddata', 'l_mmdet-abfe026b'),
    ]
}


def read_mmdet_config(name: str) -> Config:
    """Return the config of a released GLIP's name, of a file, or of an `mmdet::` name."""
    name = MODEL_ZOO[name].config if name in MODEL_ZOO else name
    if name.startswith('mmdet::'):
        try:
            return Config.fromstring(f'_base_ = {name!r}', '.py')
        except FileNotFoundError as error:
            raise InputError(f'mmdet has no config {name.removeprefix("mmdet::")}.') from error
    if not (path := Path(name).expanduser()).is_file():
        raise InputError(
            f'{name!r} is neither a config file nor a released GLIP. '
            f'{suggest_choice(name, MODEL_ZOO)}'
        )
    return Config.fromfile(path)


def load_upstream_config(architecture: str) -> Config:
    """Return the result of `read_mmdet_config`, which must describe a GLIP."""
    cfg = read_mmdet_config(architecture)
    check_glip_architecture(cfg.get('model') or {}, architecture)
    return cfg


def find_glip_mismatch(model: dict) -> str | None:
    """Return why a config's `model` section is not a GLIP's, or None if it is one."""
    if missing := [key for key in REQUIRED_PARTS if not model.get(key)]:
        return f'it has no model.{missing[0]}'
    head_type = model['bbox_head'].get('type', HEAD_TYPE)
    return None if head_type.rpartition('.')[2] == HEAD_TYPE else f'its head is {head_type}'


def check_glip_architecture(model: dict, origin: str) -> None:
    """Refuse the `model` section of any other detector's config."""
    if cause := find_glip_mismatch(model):
        raise InputError(
            f'{origin} is not a GLIP config: {cause}. Other detectors take '
            "model = dict(type='DomainAdaptiveDetector', detector=..., weights=...)."
        )
