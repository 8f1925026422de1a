"""Running every pair of a benchmark, and printing the papers' table."""

import copy
import traceback
from pathlib import Path
from statistics import fmean

from mmengine import Config
from mmengine.dist import is_main_process

from mmreclip.apis import training
from mmreclip.classification.engine.benchmark import get_paper_mean, list_pairs
from mmreclip.errors import InputError
from mmreclip.storage.results import VERSION, Results, format_score, format_table
from mmreclip.utils.files import read_json, write_json

Scores = dict[str, float]  # accuracy in percent, by column title


def run_benchmark(cfg: Config, only: list[str] | None = None) -> str:
    """Run or resume each pair in its own directory, and return the table.

    If a pair fails, the others still run. Their table is then printed, and an InputError names
    the failures. With several processes the first failure ends the job, because the other
    processes may be blocked in a collective operation.

    Args:
        only: the target domains to run, if not all.
    """
    pairs, output_path = list_pairs(cfg, only), Path(cfg.work_dir, 'benchmark.json')
    _check_output_path(output_path)
    paper_mean = None if only else get_paper_mean(cfg)
    scores: dict[str, Scores] = {}
    failures: dict[str, str] = {}
    for source, target in pairs:
        names = filter(None, (source, target))
        title = '>'.join(cfg.benchmark.domains[name].get('short', name) for name in names)
        try:
            scores[title] = _get_scores(_run_pair(cfg, source, target))
            status = '  '.join(f'{stage} {score:.1f}' for stage, score in scores[title].items())
        except Exception as error:
            if cfg.get('launcher', 'none') != 'none':
                raise
            failures[title] = str(error)
            if not isinstance(error, InputError):
                failures[title] = f'{type(error).__name__}: {error}'
                traceback.print_exc()
            status = f'failed: {failures[title]}'
        if is_main_process():
            print(f'{title}  {status}', flush=True)

    # A mean over the remaining pairs would not be the benchmark's.
    means = {} if failures else _compute_means(scores)
    if paper_mean and not failures:
        means['adapted (paper)'] = paper_mean
    if is_main_process():
        content = dict(pairs=scores, mean=means, failed=failures, format_version=VERSION)
        write_json(output_path, content, 2)
    table = _format_table(scores, means, cfg.benchmark.get('paper_model', {}).get('weights'))
    if failures:
        if scores:
            print(table)
        raise InputError(
            f'{len(failures)} of {len(pairs)} runs failed: {", ".join(failures)}. {output_path} '
            'has the errors. Run the command again to retry them.'
        )
    return table


def _check_output_path(path: Path) -> None:
    if path.exists():
        content = read_json(path)
        if not isinstance(content, dict) or not {'pairs', 'format_version'} <= set(content):
            raise InputError(f'{path} was not written by mmreclip. Choose another --work-dir.')


def _run_pair(cfg: Config, source: str | None, target: str) -> Results:
    pair_cfg = copy.deepcopy(cfg)
    pair_cfg.benchmark.update(source=source, target=target)
    pair_cfg.work_dir = str(Path(cfg.work_dir, f'{source}_to_{target}' if source else target))
    pair_cfg.quiet = cfg.get('quiet', True)
    return training.run_training(pair_cfg, resume='auto').results


def _get_scores(results: Results) -> Scores:
    scores = {stage: entry['score'] for stage, entry in results.stages.items()}
    return scores | {f'{stage} (paper)': entry['score'] for stage, entry in results.paper.items()}


def _compute_means(scores: dict[str, Scores]) -> Scores:
    """Average each column that all rows have."""
    rows = list(scores.values())
    columns = [column for column in rows[0] if all(column in row for row in rows)]
    return {column: fmean(row[column] for row in rows) for column in columns}


def _format_table(scores: dict[str, Scores], means: Scores, paper_weights: str | None) -> str:
    columns = list(dict.fromkeys(column for row in (*scores.values(), means) for column in row))
    sections = [
        {
            title: [format_score(row.get(column)) for column in columns]
            for title, row in rows.items()
            if row
        }
        for rows in (scores, {'mean': means})
    ]
    table = format_table(['accuracy', *columns], sections)
    if paper_weights and any(column.endswith('(paper)') for column in columns):
        table += f"\nThe paper's scores are from {paper_weights}."
    return table
