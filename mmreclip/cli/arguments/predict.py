"""The flags of `mmreclip predict`."""

import argparse

from mmreclip.cli.arguments.common import add_device_argument, add_run_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        'images', nargs='+', metavar='IMAGES', help='image files, video files and directories'
    )
    parser.add_argument(
        '--out',
        required=True,
        metavar='PATH',
        help='COCO .json, a directory for YOLO and VOC, or .csv for a classifier',
    )
    parser.add_argument(
        '--format', choices=('coco', 'yolo', 'voc'), help="a detector's output; default: coco"
    )
    parser.add_argument(
        '--score-threshold',
        type=float,
        metavar='X',
        help="the lowest score to write; default: the run's suggestion for YOLO, VOC and --draw",
    )
    parser.add_argument(
        '--draw', metavar='DIR', help='also save the images and videos with their predictions drawn'
    )
    parser.add_argument(
        '--frame-step', type=int, default=1, metavar='N', help='use every Nth frame of a video'
    )
    parser.add_argument('--batch-size', type=int, metavar='N')
    add_device_argument(parser)
