"""The `mmreclip` command."""

import argparse
import importlib
from collections.abc import Sequence
from typing import Any

import mmreclip
from mmreclip.cli.errors import report_errors
from mmreclip.errors import translate_import_errors

COMMANDS = {
    'adapt': 'adapt a model to a directory of images',
    'evaluate': 'score a run on labeled images, beside zero-shot',
    'predict': 'run an adapted model on images',
    'select': 'choose the target images that are most worth labeling',
    'export': 'write the adapter, an ONNX model or the pseudo-labels',
    'report': "write a run's report, or compare several runs",
}


class _StrictParser(argparse.ArgumentParser):
    """Rejects abbreviated flags. `add_subparsers` creates parsers of the same class."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_abbrev=False, **kwargs)


def build_parser() -> argparse.ArgumentParser:
    parser = _StrictParser(
        prog='mmreclip', description='Adapt a detector or a classifier to unlabeled images.'
    )
    parser.add_argument('--version', action='version', version=mmreclip.__version__)
    commands = parser.add_subparsers(dest='command', required=True)
    for name, description in COMMANDS.items():
        arguments = importlib.import_module(f'mmreclip.cli.arguments.{name}')
        arguments.add_arguments(commands.add_parser(name, help=description))
    commands.add_parser('doctor', help='check the installation, the device and the weights')
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    args = build_parser().parse_args(argv)
    with report_errors():
        with translate_import_errors('mmreclip doctor'):
            command = importlib.import_module(f'mmreclip.cli.{args.command}')
        command.run_command(args)
