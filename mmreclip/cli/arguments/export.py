"""The flags of `mmreclip export`."""

import argparse

from mmreclip.cli.arguments.common import add_run_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    output_formats = (
        '.safetensors: the adapter; .onnx: the whole model; .json or .csv: the pseudo-labels'
    )
    parser.add_argument('--out', required=True, metavar='PATH', help=output_formats)
    parser.add_argument(
        '--half',
        action='store_true',
        help="store an .onnx file's weights in fp16, at half the size",
    )
