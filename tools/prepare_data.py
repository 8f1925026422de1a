"""Prepare Cityscapes, Foggy Cityscapes and KITTI from their download layouts."""

import argparse
from pathlib import Path

from mmreclip.cli.errors import report_errors

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        'root', type=Path, nargs='?', default='data', help='holds cityscapes/ and kitti/'
    )
    parser.add_argument('--fog', choices=['0.02', 'all'], help='the fog levels (default: 0.02)')
    args = parser.parse_args()
    with report_errors():
        from mmreclip.detection.datasets.benchmarks import prepare_benchmarks

        for line in prepare_benchmarks(args.root, args.fog):
            print(line)
