"""`mmreclip report`."""

import argparse

from mmreclip.errors import InputError
from mmreclip.report import write_comparison, write_report
from mmreclip.utils.files import require_path


def run_command(args: argparse.Namespace) -> None:
    directories = [require_path(run, 'The run') for run in args.runs]
    if len(directories) == 1:
        path = write_report(directories[0], args.out, args.overwrite)
    elif args.out is None:
        raise InputError('Comparing several runs needs --out, such as --out comparison.html.')
    else:
        path = write_comparison(directories, args.out, args.overwrite)
    print(f'Wrote {path}')
