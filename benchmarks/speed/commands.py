"""Whole `mmreclip` processes against those of another checkout of the project."""

import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

from benchmarks.speed import clip, glip
from benchmarks.speed.glip_workload import CLASSES
from benchmarks.speed.inputs import write_images
from benchmarks.speed.timing import ROOT, Program, RecordIteration, repeat_forever


def _run_command(checkout: Path, *arguments: object) -> None:
    path = os.pathsep.join(filter(None, [str(checkout), os.environ.get('PYTHONPATH')]))
    subprocess.run(
        [sys.executable, '-P', '-W', 'ignore', '-m', 'mmreclip', *map(str, arguments)],
        env={**os.environ, 'PYTHONPATH': path},
        stdout=subprocess.DEVNULL,
        check=True,
    )


def _repeat_command(checkout: Path, arguments: list, record_iteration: RecordIteration) -> None:
    repeat_forever(partial(_run_command, checkout, *arguments), record_iteration)


def _build_programs(
    args: Namespace, baseline_arguments: list, native_arguments: list
) -> dict[str, Program]:
    return {
        'the baseline checkout': Program(
            partial(_repeat_command, args.baseline_checkout, baseline_arguments)
        ),
        'ours': Program(partial(_repeat_command, ROOT, native_arguments)),
    }


def build_adaptation_programs(parent: Path, args: Namespace) -> dict[str, Program]:
    baseline_arguments, native_arguments = (
        ['adapt', *args.adapt_arguments, '--overwrite', '--work-dir', tempfile.mkdtemp(dir=parent)]
        for _ in range(2)
    )
    native_arguments += args.native_adapt_arguments
    return _build_programs(args, baseline_arguments, native_arguments)


def build_prediction_programs(parent: Path, args: Namespace, task: str) -> dict[str, Program]:
    """Predict one image with a zero-shot run, which the baseline checkout writes."""
    directory = Path(tempfile.mkdtemp(dir=parent))
    if task == 'detector':
        workload = glip.prepare_workload(parent, 'glip-t', tuple(args.image_size), 1)
        height, width = workload.shape
        text_encoder = workload.model['language_model']['name']
        model = ['--weights', workload.weights_path, '--size', f'{width}x{height}']
        model += ['--cfg-options', f'model.language_model.name={text_encoder}']
    else:
        width, height = clip.IMAGE_SIZE
        model = ['--model', clip.MODEL, '--weights', str(clip.write_weights(directory))]
        model += ['--cfg-options', 'model.quick_gelu=False', 'feature_cache=False']
    (image,) = write_images(directory / 'images', 1, (width, height))
    data = ['--target', image.parent, '--classes', ','.join(CLASSES), '--recipe', 'zero-shot']
    run = directory / 'run'
    _run_command(args.baseline_checkout, 'adapt', task, '--work-dir', run, *data, *model)
    output_path = directory / ('boxes.json' if task == 'detector' else 'labels.csv')
    arguments = ['predict', run, image, '--out', output_path, '--overwrite']
    return _build_programs(args, arguments, arguments)
