"""The flags of `mmreclip adapt`."""

import argparse

from mmreclip.cli.arguments.common import (
    add_device_argument,
    add_label_column_argument,
    add_merge_argument,
    add_min_score_argument,
    add_pair_argument,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tasks = parser.add_subparsers(dest='task', required=True)
    detector = tasks.add_parser('detector', help='GLIP, or an mmdet or transformers detector')
    classifier = tasks.add_parser('classifier', help='CLIP, or another image-text model')
    _add_task_arguments(detector, is_detector=True)
    _add_task_arguments(classifier, is_detector=False)


def _add_task_arguments(parser: argparse.ArgumentParser, is_detector: bool) -> None:
    formats = (
        'COCO JSON, YOLO, Pascal VOC, KITTI, Cityscapes and others'
        if is_detector
        else 'class directories, a list, CSV or JSON Lines'
    )
    data = parser.add_argument_group('data')
    data.add_argument(
        '--target', required=True, metavar='PATH', help='unlabeled target images, or a video'
    )
    data.add_argument('--work-dir', required=True, metavar='DIR', help='the output directory')
    data.add_argument(
        '--target-labels',
        nargs='+',
        action='extend',
        metavar='FILE',
        help='labels for some of the target images, such as the corrected output of select',
    )
    data.add_argument(
        '--source', metavar='PATH', help=f'labeled images of another domain: {formats}'
    )
    data.add_argument('--val', metavar='PATH', help='labeled target images, used for scoring only')
    for role in ('source', 'val'):
        data.add_argument(
            f'--{role}-images', metavar='DIR', help=f'the image directory of --{role}'
        )
    (add_min_score_argument if is_detector else add_label_column_argument)(data)
    names = parser.add_argument_group('classes and prompts')
    names.add_argument(
        '--classes',
        metavar='A,B',
        help='names, or a file (.txt, .names, YOLO YAML) (default: the classes in the labels)',
    )
    add_pair_argument(names, '--wording', 'LABEL=WORDS', "a class's words in the prompt")
    add_merge_argument(names)
    names.add_argument(
        '--source-domain', metavar='WORD', help="a word for the source, such as 'clear'"
    )
    names.add_argument(
        '--target-domain', metavar='WORD', help="a word for the target, such as 'foggy'"
    )
    model = parser.add_argument_group('model')
    if is_detector:
        choices = (
            'glip-t (default), glip-t-a, glip-t-b, glip-t-c, glip-l, an mmdet config, '
            'or a transformers hub id or directory'
        )
        model.add_argument('--model', metavar='NAME_OR_PATH', help=choices)
        model.add_argument(
            '--weights', metavar='FILE', help="the base weights, if not the model's own"
        )
        model.add_argument(
            '--size',
            metavar='WxH',
            help="the maximum image size (default: the model's)",
        )
    else:
        choices = (
            'an open_clip name (default: ViT-B-16), hf-hub:ID, local-dir:PATH, '
            'or a transformers hub id or directory'
        )
        model.add_argument('--model', metavar='NAME_OR_PATH', help=choices)
        model.add_argument(
            '--weights', metavar='TAG_OR_FILE', help="for an open_clip name (default: OpenAI's)"
        )
    run = parser.add_argument_group('run')
    run.add_argument(
        '--recipe',
        choices=['zero-shot', 'paper', 'robust'],
        default='robust',
        help='default: robust',
    )
    run.add_argument('--seed', type=int, default=0, metavar='N')
    add_device_argument(run)
    run.add_argument(
        '--devices', type=int, default=1, metavar='N', help='the number of GPUs or CPU processes'
    )
    existing_run = run.add_mutually_exclusive_group()
    existing_run.add_argument('--resume', action='store_true', help='resume the run in --work-dir')
    existing_run.add_argument(
        '--overwrite', action='store_true', help='discard the run in --work-dir'
    )
    run.add_argument(
        '--cfg-options', nargs='+', default=[], metavar='KEY=VALUE', help='override any setting'
    )
