"""The flags that several commands share."""

import argparse

ArgumentContainer = argparse._ActionsContainer  # a parser, or one of its argument groups


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """Add RUN, `--weights` and `--overwrite`, for a command that loads a run and writes `--out`."""
    parser.add_argument('run', metavar='RUN', help="a run's directory, a checkpoint or an adapter")
    parser.add_argument(
        '--weights', metavar='PATH', help='the path of the base weights, if they have moved'
    )
    parser.add_argument('--overwrite', action='store_true', help='replace --out if it exists')


def add_device_argument(parser: ArgumentContainer) -> None:
    parser.add_argument('--device', metavar='cpu|cuda[:N]', help='default: a GPU if there is one')


def add_min_score_argument(parser: ArgumentContainer) -> None:
    parser.add_argument(
        '--min-score',
        type=float,
        metavar='X',
        help='use scored boxes as labels if their score is at least X',
    )


def add_label_column_argument(parser: ArgumentContainer) -> None:
    parser.add_argument(
        '--label-column',
        metavar='NAME',
        help='the column of a table that holds the class (default: a known header)',
    )


def add_merge_argument(parser: ArgumentContainer) -> None:
    add_pair_argument(parser, '--merge', 'LABEL=CLASS', 'map a label to another class')


def add_pair_argument(parser: ArgumentContainer, flag: str, metavar: str, description: str) -> None:
    """Add a repeatable flag whose value is a list of (label, value) pairs."""
    parser.add_argument(
        flag,
        type=_parse_pair,
        action='append',
        default=[],
        metavar=metavar,
        help=f'{description}; repeatable',
    )


def _parse_pair(text: str) -> tuple[str, str]:
    label, _, value = (part.strip() for part in text.rpartition('='))
    if not label or not value:
        raise argparse.ArgumentTypeError(f'{text!r} is not of the form LABEL=VALUE')
    return label, value
