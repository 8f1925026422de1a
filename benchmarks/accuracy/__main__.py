"""Print the accuracy tables. Finished runs are read back, and unfinished ones resume."""

import argparse
import importlib
from pathlib import Path

from benchmarks.accuracy.samples import Samples

# The module of each value of --tables.
TABLES = dict(
    labellers='labelers',
    rounds='dapl_rounds',
    classifier='classifier',
    classifier_peers='classifier_peers',
    classifier_labels='classifier_labels',
    int8='int8',
    guard='guard',
    detection='detection',
    detector_guard='detector_guard',
    few_labels='few_labels',
)

parser = argparse.ArgumentParser(prog='python -m benchmarks.accuracy', description=__doc__)
parser.add_argument('samples', type=Path, help='the directory of sample data and the small GLIP')
parser.add_argument('--tables', nargs='+', choices=TABLES, default=list(TABLES))
parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/accuracy'))
parser.add_argument(
    '--only', nargs='*', default=['*'], metavar='RUN', help="train only these: 'camera/robust*'"
)

if __name__ == '__main__':
    args = parser.parse_args()
    samples = Samples(args.samples.resolve(), args.work_dir.resolve(), args.only)
    for name in args.tables:
        module = importlib.import_module(f'benchmarks.accuracy.{TABLES[name]}')
        print(module.format_table(samples), flush=True)
