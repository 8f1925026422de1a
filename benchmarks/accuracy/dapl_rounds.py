"""What DaPL's stage 3 gains over stage 1 on Office-31, by its selection of pseudo-labels."""

from itertools import permutations
from statistics import fmean

from benchmarks.accuracy.office31 import DOMAIN_WORDS, run_pair
from benchmarks.accuracy.samples import SEEDS, Samples, format_mean_and_std
from benchmarks.tables import format_markdown_table

OPTIONS = dict(default={}, all_labels={'dapl.selected_fractions': [1]})


def format_table(samples: Samples) -> str:
    """A seed counts once all its pairs have run."""
    pairs = list(permutations(DOMAIN_WORDS, 2))
    rows: dict[str, list[str]] = {}
    for name, options in OPTIONS.items():
        scores: dict[str, list[list[float]]] = {'source_only': [], 'adapted': []}
        for seed in SEEDS:
            flags = dict(recipe='paper', seed=seed)
            runs = [
                run_pair(samples, f'rounds_{name}_{"_".join(pair)}_{seed}', pair, options, **flags)
                for pair in pairs
            ]
            for stage, values in scores.items() if all(runs) else ():
                row = [run.stages[stage]['score'] for run in runs if run]
                values.append([*row, fmean(row)])
        for stage, values in scores.items():
            if cells := [format_mean_and_std(list(cell)) for cell in zip(*values, strict=True)]:
                rows.setdefault(name if stage == 'adapted' else stage, cells)
    titles = [f'{source[0]}>{target[0]}'.upper() for source, target in pairs]
    return format_markdown_table(['Accuracy', *titles, 'Mean'], rows)
