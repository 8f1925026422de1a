"""The flags of `mmreclip select`."""

import argparse

from mmreclip.cli.arguments.common import add_device_argument, add_run_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        '--count', type=int, required=True, metavar='N', help='the number of images to choose'
    )
    parser.add_argument(
        '--out', required=True, metavar='FILE', help='COCO .json, or .csv for a classifier'
    )
    parser.add_argument(
        '--copy-images', metavar='DIR', help='also copy the images, to upload to a labeling tool'
    )
    add_device_argument(parser)
