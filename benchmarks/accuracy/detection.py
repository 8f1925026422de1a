"""DETR and the small GLIP on eight domain shifts, with baselines, oracles and ablations."""

from typing import Any

from benchmarks.accuracy.overlap_decay import score_decay
from benchmarks.accuracy.samples import Samples, count_guard_warnings, format_mean_and_std
from benchmarks.accuracy.shifts import Shift, prepare_shifts
from benchmarks.tables import format_markdown_table
from mmreclip.apis.detector_config import build_detector_config
from mmreclip.storage.results import ZERO_SHOT, Results
from mmreclip.storage.run_checkpoint import Checkpoint

Variants = dict[str, Results]  # one seed's finished runs

NO_RESTYLING, NO_RESTORATION = {'dapl.restyle_source': False}, {'model.restore_contrast': False}
# Each variant's shifts, flag overrides and config overrides. They run with seed 0.
ABLATIONS: dict[str, tuple[tuple[str, ...], dict[str, Any], dict[str, Any]]] = {
    'paper': (('camera', 'real_fog', 'dense_fog'), dict(recipe='paper'), {}),
    'no_restyling': (('simulation', 'camera', 'real_fog', 'to_kitti'), {}, NO_RESTYLING),
    'full_size': (
        ('simulation', 'camera', 'to_kitti'),
        {},
        {**NO_RESTYLING, 'dapl.shrink_images': False},
    ),
    'always_shrunk': (('people_art',), {}, {'dapl.shrink_images': True}),
    'frozen_backbone': (('people_art',), {}, {'model.backbone_rank': 0}),
    'one_view': (('people_art',), {}, {'dapl.labeller.views': [(1.0, False)]}),
    'low_threshold': (('people_art',), {}, {'dapl.labeller.threshold': 0.4}),
    'no_restoration': (('real_fog',), {}, NO_RESTORATION),
    'no_restoration_or_restyling': (('real_fog',), {}, NO_RESTORATION | NO_RESTYLING),
}


def _run_variants(samples: Samples, shift_name: str, shift: Shift, seed: int) -> Variants:
    variants = {}

    def run_variant(name: str, changes: dict[str, Any], options: dict[str, Any]) -> None:
        directory = (name == 'oracle' and shift.oracle_shift) or shift_name
        run_name, flags = f'{directory}/{name}_{seed}', dict(shift.flags, seed=seed, **changes)
        if results := samples.run_adaptation(run_name, build_detector_config, flags, options):
            variants[name] = results

    run_variant('robust', {}, {})
    if variants:
        checkpoint = Checkpoint.open(samples.work_dir / shift_name / f'robust_{seed}')
        steps = dict(checkpoint.state['run']['stages'])
        no_target = {
            'dapl.target': None,
            'dapl.source_steps': steps.get('source_only', 0),
            'dapl.joint_steps': steps['adapted'],
        }
        if variants['robust'].protocol.get('shrink_images'):
            no_target['dapl.shrink_images'] = True
        if 'source' in shift.flags:
            run_variant('source_only', {}, no_target)
        if seed == 0 and shift.oracle_flags:
            stage_3_only = {**no_target, 'dapl.source_steps': 0, 'dapl.report_as': 'oracle'}
            run_variant('oracle', shift.oracle_flags, stage_3_only)
    for name, (shift_names, changes, options) in ABLATIONS.items():
        if seed == 0 and shift_name in shift_names:
            run_variant(name, changes, options)
    return variants


def _format_scores(shift: Shift, seeds: list[Variants], name: str, stage: str | None = None) -> str:
    """Format AP50 and mAP. mAP is always the mean over the classes."""
    runs = [variants[name] for variants in seeds if name in variants]
    stages = [scores for run in runs if (scores := run.stages.get(stage or str(run.finished)))]
    if not stages:
        return '-'
    ap50 = [each['per_class'].get(shift.scored_class, each['score']) for each in stages]
    return ' / '.join(map(format_mean_and_std, (ap50, [each['mAP'] for each in stages])))


def _format_column(samples: Samples, shift_name: str, shift: Shift) -> dict[str, str]:
    seeds = [_run_variants(samples, shift_name, shift, seed) for seed in range(shift.seed_count)]
    cells = {
        'zero-shot': _format_scores(shift, seeds[:1], 'robust', ZERO_SHOT),
        'stage 1': _format_scores(shift, seeds, 'robust', 'source_only'),
        'fair baseline': _format_scores(shift, seeds, 'source_only'),
        **{name: _format_scores(shift, seeds, name) for name in ('robust', 'oracle', *ABLATIONS)},
        'seeds of robust': str(sum('robust' in variants for variants in seeds)),
        'guard warnings': str(sum(count_guard_warnings(r) for v in seeds for r in v.values())),
        **dict.fromkeys(('minutes', 'crowded images', 'crowded', 'crowded, with decay'), '-'),
    }
    if results := seeds[0].get('robust'):
        run = samples.work_dir / shift_name / 'robust_0'
        cells['minutes'] = f'{results.seconds / 60:.0f}'
        if 'source' not in shift.flags:  # then only the decay needs no target
            cells['fair baseline'] = '{:.1f} / {:.1f}'.format(*score_decay(run, 1))
        for title, rate in (('crowded', 0), ('crowded, with decay', 1)):
            ap50, mean_ap, image_count = score_decay(run, rate, crowded_only=True)
            cells |= {title: f'{ap50:.1f} / {mean_ap:.1f}', 'crowded images': str(image_count)}
    return cells


def format_table(samples: Samples) -> str:
    shifts = prepare_shifts(samples)
    columns = [_format_column(samples, name, shift) for name, shift in shifts.items()]
    rows = {title: [column[title] for column in columns] for title in columns[0]}
    return format_markdown_table(['AP50 / mAP', *shifts], rows)
