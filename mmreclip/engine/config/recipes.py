"""Recipes: config files whose values apply wherever a run's config has none of its own."""

from pathlib import Path
from typing import Any

from mmengine import Config, ConfigDict

import mmreclip
from mmreclip.engine.config.keys import flatten_settings
from mmreclip.errors import check_choice
from mmreclip.storage.checkpoint import read_checkpoint
from mmreclip.storage.work_dir import WorkDir

RECIPES = ('paper', 'robust')  # 'paper' is the base configs as they are
RECORD_KEY = 'recipe_settings'  # what a recipe filled in, apart from the user's settings


def apply_recipe(cfg: Config, method: str) -> None:
    """Fill in `cfg.recipe` from `configs/_base_/recipes/<recipe>_<method>.py`, in place.

    A `dapl.labeller` with a `type` of its own keeps the defaults of that class. The values of
    a checkpoint to load or resume replace the recipe's, which may have changed since.
    """
    check_choice(cfg.setdefault('recipe', 'paper'), RECIPES, 'recipe')
    remove_other_recipe(cfg, cfg.recipe)
    if cfg.recipe == 'paper' or RECORD_KEY in cfg:
        return
    recipe = Config.fromfile(mmreclip.config_path(f'_base_/recipes/{cfg.recipe}_{method}'))
    applied = []
    for key, value in _follow_checkpoint(cfg, flatten_settings(recipe.to_dict())).items():
        section, name = _get_section(cfg, key)
        has_own_type = key.count('.') > 1 and key.startswith('dapl.') and 'type' in section
        if name not in section and not has_own_type:
            section[name] = value
            applied.append((key, value))
    cfg[RECORD_KEY] = dict(recipe=cfg.recipe, values=applied)


def read_initial_checkpoint(cfg: Config) -> dict[str, Any] | None:
    """Return the checkpoint that `cfg` loads or resumes, if there is one."""
    path = cfg.get('load_from')
    if not path and cfg.get('resume'):
        path = WorkDir(Path(cfg.work_dir).expanduser()).find_latest_checkpoint()[0]
    return read_checkpoint(path) if path else None


def _follow_checkpoint(cfg: Config, values: dict[str, Any]) -> dict[str, Any]:
    """Take the model's `values` from the initial checkpoint, and all of them if it is resumed."""
    if (state := read_initial_checkpoint(cfg)) is None:
        return values
    stored = {k: v for k, v in values.items() if not k.startswith('model.')}
    if cfg.get('resume') and 'run' in state:
        stored = flatten_settings(state['run'])
    stored |= flatten_settings(state['setup']['model'], 'model.')
    # A list may name transforms, and a file must not choose what is built.
    return {
        key: value if isinstance(value, list) else stored[key]
        for key, value in values.items()
        if isinstance(stored.get(key), list if isinstance(value, list) else str | int | float)
    }


def remove_other_recipe(cfg: Config, recipe: str) -> None:
    """Remove what another recipe than `recipe` filled in, except values changed since."""
    if cfg.get(RECORD_KEY, {}).get('recipe', recipe) != recipe:
        for key, value in cfg.pop(RECORD_KEY)['values']:
            section, name = _get_section(cfg, key)
            if section.get(name) == value:
                del section[name]


def _get_section(cfg: Config, key: str) -> tuple[Any, str]:
    """Return the section that holds a dotted key, creating it if needed, and the key's name."""
    *section_names, name = key.split('.')
    section = cfg
    for section_name in section_names:
        section = section.setdefault(section_name, ConfigDict())
    return section, name
