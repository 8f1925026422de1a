"""The flags of `mmreclip evaluate`."""

import argparse

from mmreclip.cli.arguments.common import (
    add_device_argument,
    add_label_column_argument,
    add_merge_argument,
    add_min_score_argument,
    add_run_arguments,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        'data', metavar='DATA', help='labeled images, in any format that --val takes'
    )
    parser.add_argument('--out', metavar='FILE', help='a .json file for the scores')
    add_device_argument(parser)
    data = parser.add_argument_group('data')
    data.add_argument('--images', '--val-images', metavar='DIR', help='the image directory of DATA')
    add_merge_argument(data)
    add_min_score_argument(parser.add_argument_group('detector'))
    add_label_column_argument(parser.add_argument_group('classifier'))
