"""Run DaPL's three stages on a toy problem that needs no download."""

import argparse
from pathlib import Path

from mmreclip.cli.errors import report_errors

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument('--work-dir', type=Path, default='work_dirs/demo')
    parser.add_argument('--seeds', type=int, nargs='+', default=[0, 1, 2], help='of the adaptation')
    parser.add_argument('--scene-seed', type=int, default=0, help='of the scenes and pre-training')
    args = parser.parse_args()
    with report_errors():
        from mmreclip.demo.experiment import run_demo

        run_demo(args.work_dir, args.seeds, args.scene_seed)
