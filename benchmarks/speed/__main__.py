"""Time each workload against its baseline, interleaved. Prints medians, ratios and memory."""

import argparse
import importlib
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.speed.timing import ROOT, run_interleaved
from benchmarks.tables import format_markdown_table

# Each row's module, the function that builds its programs, and that function's extra arguments.
ROWS = {
    'glip-t': ('glip', 'build_prediction_programs', 'glip-t'),
    'glip-t-a': ('glip', 'build_prediction_programs', 'glip-t-a'),
    'dapl-step': ('glip', 'build_training_programs'),
    'foggy-step': ('glip', 'build_foggy_programs'),
    'reclip-epoch': ('clip', 'build_reclip_programs'),
    'zero-shot': ('clip', 'build_zero_shot_programs'),
    'predict-detector': ('commands', 'build_prediction_programs', 'detector'),
    'predict-classifier': ('commands', 'build_prediction_programs', 'classifier'),
    'adapt': ('commands', 'build_adaptation_programs'),
    'propagation': ('labelers', 'build_propagation_programs'),
    'labellers': ('labelers', 'build_labeler_programs'),
    **{
        f'huge-{method}': ('labelers', 'build_scaling_programs', method)
        for method in ('robust', 'reclip', 'transclip', 'stata')
    },
}
UPSTREAM_ROWS = ('glip-t', 'glip-t-a', 'dapl-step')
RUNTIMES = ('onnxruntime', 'openvino')
HEADER = [
    *('Work', 'Program', 'Seconds', 'Peak GB', 'Times as fast'),
    *('CPU seconds', 'Operations', 'Host syncs'),
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog='python -m benchmarks.speed', description=__doc__)
    parser.add_argument('--rows', nargs='+', choices=ROWS, help='default: all that can run')
    parser.add_argument('--rounds', type=int, default=3)
    parser.add_argument('--images', type=int, default=1000, help='for the CLIP rows')
    parser.add_argument(
        '--runtimes',
        nargs='*',
        choices=RUNTIMES,
        default=RUNTIMES,
        help="further baselines of the row 'zero-shot' on a CPU, if they are installed",
    )
    parser.add_argument(
        '--image-size', type=int, nargs=2, default=(512, 1024), metavar=('H', 'W'), help='for GLIP'
    )
    parser.add_argument('--batch-size', type=int, default=1, help='for GLIP, of each domain')
    parser.add_argument(
        '--baseline-python',
        default=str(ROOT / '.cache/upstream/bin/python'),
        help='an interpreter with upstream mmdet 3.3.0 and transformers 4 (default: %(default)s)',
    )
    parser.add_argument(
        '--baseline-checkout',
        type=lambda path: Path(path).absolute(),
        help='a checkout of an earlier commit, for the rows of whole commands',
    )
    parser.add_argument(
        '--adapt-arguments', type=shlex.split, help="those of `mmreclip adapt`, for the row 'adapt'"
    )
    parser.add_argument(
        '--native-adapt-arguments',
        type=shlex.split,
        default=[],
        help="further arguments for this checkout alone, in the row 'adapt'",
    )
    args = parser.parse_args()
    rows, are_explicit, args.rows = args.rows or list(ROWS), bool(args.rows), []
    for row in rows:
        if not (reason := find_missing_input(row, args)):
            args.rows.append(row)
        elif are_explicit:
            parser.error(f'The row {row} cannot run: {reason}')
        else:
            print(f'Skipping the row {row}: {reason}', file=sys.stderr)
    if executable := shutil.which(args.baseline_python):
        args.baseline_python = str(Path(executable).absolute())
    return args


def find_missing_input(row: str, args: argparse.Namespace) -> str | None:
    """Return why `row` cannot run with these arguments, or None if it can."""
    if row in UPSTREAM_ROWS and not shutil.which(args.baseline_python):
        return (
            f'--baseline-python {args.baseline_python} is not an executable. It needs upstream '
            'mmdet, which .ci/upstream installs.'
        )
    checkout = args.baseline_checkout
    if ROWS[row][0] == 'commands' and not (checkout and (checkout / 'mmreclip').is_dir()):
        return '--baseline-checkout must be a checkout of mmreclip.'
    if row == 'adapt' and not args.adapt_arguments:
        return '--adapt-arguments is not set.'
    return None


def print_row(row: str, directory: Path, args: argparse.Namespace) -> None:
    module, function, *arguments = ROWS[row]
    build_programs = getattr(importlib.import_module(f'benchmarks.speed.{module}'), function)
    programs = build_programs(directory, args, *arguments)
    measurements = run_interleaved(programs, args.rounds, with_counts=row in UPSTREAM_ROWS)
    baselines = [next(iter(programs)), *(name for name in programs if programs[name].is_peer)]
    baseline_seconds = min(measurements[name].seconds for name in baselines)
    for name, (seconds, cpu_seconds, gigabytes, *counts) in measurements.items():
        cells = [f'{seconds:.3g}', f'{gigabytes:.1f}', f'{baseline_seconds / seconds:.3g}']
        cells.append(f'{cpu_seconds:.3g}')
        cells += ['-' if count is None else f'{count:,}' for count in counts]
        print(f'| {" | ".join([row, name, *cells])} |', flush=True)


def main() -> None:
    args = parse_arguments()
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else 'CPU'
    print(f'torch {torch.__version__}, {device}, {torch.get_num_threads()} threads\n')
    print(format_markdown_table(HEADER, {}), end='', flush=True)
    with tempfile.TemporaryDirectory() as directory:
        for row in args.rows:
            print_row(row, Path(directory), args)


if __name__ == '__main__':
    main()
