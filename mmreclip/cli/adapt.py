"""`mmreclip adapt`."""

import argparse
import shlex

from mmengine.dist import is_main_process

from mmreclip.apis.adaptation import adapt
from mmreclip.apis.results import RunResults
from mmreclip.cli.options import OptionsAction
from mmreclip.errors import InputError
from mmreclip.storage.results import ZERO_SHOT


def _parse_options(pairs: list[str]) -> dict:
    if invalid := [pair for pair in pairs if '=' not in pair]:
        raise InputError(f'--cfg-options takes KEY=VALUE, not {invalid[0]!r}.')
    parsed = argparse.Namespace()
    OptionsAction([], 'options')(None, parsed, pairs)
    return parsed.options


def run_command(args: argparse.Namespace) -> None:
    flags = {name: value for name, value in vars(args).items() if name != 'command'}
    results = adapt(**{**flags, 'cfg_options': _parse_options(args.cfg_options)})
    if is_main_process():
        _print_summary(results, args)


def _print_summary(results: RunResults, args: argparse.Namespace) -> None:
    if regression := results.describe_regression():
        fallback = (
            'run again with --recipe zero-shot and another --work-dir'
            if results.initial_stage == ZERO_SHOT
            else f'use {results.protocol["load_from"]}'
        )
        print(f'warning: {regression}', results, sep='\n')
        print(f'Next:   read the report before you use this model. For the better one, {fallback}.')
        return
    output_name = 'predictions.json' if args.task == 'detector' else 'predictions.csv'
    outputs = ['--out', output_name, '--draw', 'drawn']
    print(results)
    print('Next:  ', shlex.join(['mmreclip', 'predict', args.work_dir, args.target, *outputs]))
