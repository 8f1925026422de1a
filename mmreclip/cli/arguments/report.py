"""The flags of `mmreclip report`."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'runs', nargs='+', metavar='RUN', help="a run's directory; several are compared"
    )
    parser.add_argument(
        '--out',
        metavar='FILE',
        help='the .html file to write; default for one run: its report.html',
    )
    parser.add_argument('--overwrite', action='store_true', help='replace --out if it exists')
