"""A config's `benchmark` section: several domains, of which a run takes a source and a target."""

import itertools
from typing import Any

from mmengine import Config
from mmengine.registry import MODELS

from mmreclip.classification.models.encoders.builder import select_encoder_class
from mmreclip.classification.models.encoders.open_clip_encoder import OpenCLIPEncoder
from mmreclip.classification.models.encoders.open_clip_loading import has_architecture
from mmreclip.classification.models.reclip import ReCLIP
from mmreclip.engine.config.keys import has_base_class
from mmreclip.engine.config.paper_scores import select_paper_scores
from mmreclip.errors import InputError, check_choice, check_keys

KEYS = ('domains', 'source', 'target', 'pairs', 'inductive', 'paper', 'paper_mean', 'paper_model')
DOMAIN_KEYS = ('data', 'train', 'word', 'short', 'options')
# The settings with which each paper measured its main tables.
PAPER_SETTINGS: dict[str, dict[str, Any]] = dict(
    dapl=dict(model=dict(ptt=True, vfr=True, domain_prompts=True, trainable=None)),
    reclip=dict(model=dict(visual='norms', text='norms'), reclip=dict(loss=None)),
)

Pair = tuple[str | None, str]


def list_pairs(cfg: Config, selected_targets: list[str] | None = None) -> list[Pair]:
    """Return each (source, target). With `benchmark.source=None`, every source is None.

    Args:
        selected_targets: the target domains to keep, if not all.
    """
    if 'benchmark' not in cfg:
        raise InputError("This config has no 'benchmark' section. Run it with tools/train.py.")
    section = cfg.benchmark
    names = list(section.domains)
    pairs = section.get('pairs') or list(itertools.permutations(names, 2))
    if section.get('source') is None:
        targets = [target for _, target in pairs] if section.get('pairs') else names
        pairs = [(None, target) for target in dict.fromkeys(targets)]
    for name in selected_targets or ():
        check_choice(name, [target for _, target in pairs], 'The target')
    return [
        (source, target)
        for source, target in pairs
        if not selected_targets or target in selected_targets
    ]


def choose_pair(cfg: Config) -> None:
    """Replace the section by its chosen pair's datasets, prompts and published score, in place.

    Published scores of another backbone or setting are then removed from `cfg.paper`.
    """
    if (section := cfg.pop('benchmark', None)) is not None:
        scores = section.get('paper', {}).get(section.get('source'), {})
        defaults = _build_pair_config(section, _get_method(cfg))
        if score := scores.get(section.target):
            defaults.paper = _build_paper_section(section, _get_method(cfg), score)
        # Values that the config or the command line sets explicitly take precedence.
        defaults.merge_from_dict({key: cfg[key] for key in defaults if key in cfg})
        for key in defaults:
            cfg[key] = defaults[key]
    if cfg.get('paper'):
        cfg.paper = _select_paper_scores(cfg)


def get_paper_mean(cfg: Config) -> float | None:
    """Return the published mean over all pairs, if `cfg` has the paper's backbone and setting."""
    section, method = cfg.benchmark, _get_method(cfg)
    if 'paper_mean' not in section:
        return None
    pair_cfg = _build_pair_config(section, method)
    pair_cfg.paper = _build_paper_section(section, method, section.paper_mean)
    pair_cfg.merge_from_dict({key: cfg[key] for key in pair_cfg if key in cfg})
    pair_cfg.model = cfg.model
    entry = _select_paper_scores(pair_cfg).get('adapted')
    return entry and entry['score']


def _get_method(cfg: Config) -> str:
    return 'reclip' if has_base_class(MODELS, cfg.model, ReCLIP, 'mmengine') else 'dapl'


def _is_inductive(section: Any, method: str) -> bool:
    """Return whether to adapt on the target's training split. DaPL's protocol does."""
    return section.get('inductive', method == 'dapl')


def _build_pair_config(section: Any, method: str) -> Config:
    """A domain has `data`, on which it is scored, and may have another split to `train` on."""
    check_keys(section, KEYS, 'benchmark')
    pair_cfg, options = Config(), {}
    for role in ('source', 'target'):
        if role == 'source' and section.get(role) is None:
            continue
        check_choice(section.get(role), list(section.domains), f'benchmark.{role}')
        domain = section.domains[section[role]]
        check_keys(domain, DOMAIN_KEYS, f'benchmark.domains.{section[role]}')
        train_dataset = domain.get('train', domain.data)
        if role == 'source':
            if section.source == section.get('target') and train_dataset == domain.data:
                raise InputError(
                    f'benchmark.source and benchmark.target are both {section.source!r}, so the '
                    'run would train on its evaluation labels. Set both.'
                )
            options['train_dataloader.dataset'] = train_dataset
        else:
            options['val_dataloader.dataset'] = domain.data
            options[f'{method}.target'] = (
                train_dataset if _is_inductive(section, method) else dict(domain.data, split='val')
            )
            pair_cfg.merge_from_dict(domain.get('options', {}))
        if method == 'dapl':
            options[f'model.{role}_domain'] = domain.get('word')
    pair_cfg.merge_from_dict(options)
    return pair_cfg


def _build_paper_section(section: Any, method: str, score: float) -> dict[str, Any]:
    """`paper_model` holds the `weights` and `setting` of the section's published scores."""
    has_protocol = _is_inductive(section, method) == _is_inductive({}, method)
    has_protocol &= (section.get('source') is not None) == (method == 'dapl')
    if not has_protocol:
        return {}
    entry = Config(dict(score=score))
    if paper_model := section.get('paper_model'):
        entry.merge_from_dict(dict(setting=PAPER_SETTINGS[method]))
        entry.merge_from_dict(paper_model)
    return dict(adapted=entry.to_dict())


def _select_paper_scores(cfg: Config) -> dict[str, Any]:
    encoder_class = select_encoder_class(*map(cfg.model.get, ('encoder', 'name', 'revision')))
    if cfg.model.get('weights') == 'random' or encoder_class is not OpenCLIPEncoder:
        return {}
    return select_paper_scores(cfg, {'model.name': has_architecture})
