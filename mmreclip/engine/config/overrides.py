"""Applying `--cfg-options` so that each option has its evident effect, also on a saved config."""

from typing import Any

from mmengine import Config

from mmreclip.engine.config.keys import (
    KNOWN_KEYS,
    OVERRIDDEN_KEYS,
    flatten_settings,
    iterate_sections,
)
from mmreclip.engine.config.recipes import RECORD_KEY, remove_other_recipe
from mmreclip.errors import InputError, suggest_choice
from mmreclip.storage.run_files import CONFIG_MARK

# The test dataset of a detector's run without labels. It only carries the test pipeline.
PLACEHOLDER_DATASET = dict(type='UnlabelledImages', path='.')


def apply_overrides(cfg: Config, options: dict[str, Any]) -> None:
    """Merge dotted `options` into `cfg`, in place.

    A copy follows its original: a test section that equals the validation section, and a dataset's
    `data_root` that equals the config's.
    """
    for key in {key.partition('.')[0] for key in options} - set(KNOWN_KEYS):
        raise InputError(
            f'--cfg-options {key}=... would change nothing. {suggest_choice(key, KNOWN_KEYS)}'
        )
    if options.get('recipe', cfg.get('recipe')) != cfg.get('recipe'):
        if cfg.get('recipe') == 'robust' and CONFIG_MARK in cfg.text and RECORD_KEY not in cfg:
            raise InputError(
                f"{cfg.filename} does not record which settings are its recipe's, so recipe cannot "
                'be changed. Repeat the original command with the other recipe.'
            )
        remove_other_recipe(cfg, options['recipe'])
    if 'data_root' in options and cfg.get('data_root'):
        for section in iterate_sections(cfg):
            if section is not cfg and section.get('data_root') == cfg.data_root:
                section['data_root'] = options['data_root']
    _remove_placeholder_dataset(cfg)
    merged = {**_mirror_validation_options(cfg, options), **options}
    for key in merged:
        _replace_none_sections(cfg, key)
    cfg.merge_from_dict(merged)
    cfg[OVERRIDDEN_KEYS] = [*cfg.get(OVERRIDDEN_KEYS, ()), *flatten_settings(options)]


def get_data_settings(cfg: Config, part: str) -> dict[str, Any]:
    """Return the settings that select the images of `part`, which is 'val' or 'test'."""
    dataset = (cfg.get(f'{part}_dataloader') or {}).get('dataset') or {}
    return {key: value for key, value in dataset.items() if key != 'pipeline'}


def _remove_placeholder_dataset(cfg: Config) -> None:
    if PLACEHOLDER_DATASET.items() <= get_data_settings(cfg, 'test').items():
        cfg.test_pipeline = cfg.pop('test_dataloader').dataset.pipeline


def _mirror_validation_options(cfg: Config, options: dict[str, Any]) -> dict[str, Any]:
    copies = {
        'val_dataloader': get_data_settings(cfg, 'val') == get_data_settings(cfg, 'test'),
        'val_evaluator': cfg.get('val_evaluator') == cfg.get('test_evaluator'),
    }
    return {
        key.replace('val', 'test', 1): value
        for key, value in options.items()
        if copies.get(section := key.partition('.')[0])
        and cfg.get(section.replace('val', 'test', 1))
        and value is not None
    }


def _replace_none_sections(cfg: Config, key: str) -> None:
    """Make the sections above a dotted `key` mergeable: mmengine cannot merge into None."""
    section: Any = cfg
    for name in key.split('.')[:-1]:
        if not isinstance(section, Config | dict) or name not in section:
            return
        if section[name] is None:
            section[name] = {}
        section = section[name]
