"""The flags of `tools/train.py` and `tools/test.py`, which match upstream mmdet's."""

import argparse
import os
from collections.abc import Sequence

from mmreclip.apis import training
from mmreclip.cli.options import OptionsAction


def build_common_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument('config', help='a config file')
    parser.add_argument('--work-dir', help='the directory for logs, checkpoints and results')
    parser.add_argument(
        '--cfg-options',
        nargs='+',
        action=OptionsAction,
        default={},
        metavar='KEY=VALUE',
        help='override settings, such as data_root=/data model.weights=glip.pth',
    )
    parser.add_argument('--launcher', choices=['none', 'pytorch', 'slurm', 'mpi'], default='none')
    parser.add_argument('--local-rank', '--local_rank', type=int, default=0)
    return parser


def load_config_from_arguments(args: argparse.Namespace) -> training.Config:
    os.environ.setdefault('LOCAL_RANK', str(args.local_rank))
    cfg = training.load_config(args.config, args.cfg_options, args.work_dir)
    cfg.launcher = args.launcher
    return cfg


def run_train_tool(argv: Sequence[str] | None = None) -> None:
    parser = build_common_parser('Adapt a model as a config specifies.')
    parser.add_argument('--amp', action='store_true', help='use mixed precision on a GPU')
    parser.add_argument(
        '--auto-scale-lr', action='store_true', help='scale the learning rate with the batch size'
    )
    parser.add_argument(
        '--resume',
        nargs='?',
        const='auto',
        metavar='PATH',
        help="resume from PATH, or from the run's latest checkpoint",
    )
    args = parser.parse_args(argv)
    training.run_training(
        load_config_from_arguments(args), args.resume, args.amp, args.auto_scale_lr
    )


def run_test_tool(argv: Sequence[str] | None = None) -> None:
    parser = build_common_parser('Score a model on labeled data.')
    parser.add_argument(
        'checkpoint',
        nargs='?',
        help="a run's checkpoint; with base weights or nothing, zero-shot is scored",
    )
    parser.add_argument('--out', help='save the predictions: COCO JSON, or CSV for a classifier')
    parser.add_argument('--show-dir', help='save the images with their predictions drawn')
    args = parser.parse_args(argv)
    training.run_test(load_config_from_arguments(args), args.checkpoint, args.out, args.show_dir)


def run_benchmark_tool(argv: Sequence[str] | None = None) -> None:
    parser = build_common_parser(
        "Run all of a classification benchmark's pairs. Run it again to resume."
    )
    parser.add_argument('--only', nargs='+', metavar='TARGET', help='run only these target domains')
    args = parser.parse_args(argv)
    from mmreclip.apis.benchmark import run_benchmark

    print(run_benchmark(load_config_from_arguments(args), args.only))
