"""`mmreclip evaluate`."""

import argparse

from mmreclip.apis.evaluation import evaluate


def run_command(args: argparse.Namespace) -> None:
    print(evaluate(**{name: value for name, value in vars(args).items() if name != 'command'}))
    if args.out:
        print(f'Wrote {args.out}')
