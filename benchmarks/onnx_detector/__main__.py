"""Compare a run's ONNX files with the Python predictor: AP50, boxes and CPU time on one thread."""

import argparse
import json
import subprocess
import time
import venv
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import torch

import mmreclip
from benchmarks.tables import format_markdown_table
from mmreclip.apis.export import export_run
from mmreclip.detection.datasets.formats import read_labels
from mmreclip.detection.datasets.formats.records import LabeledImage
from mmreclip.detection.evaluation.average_precision import (
    GroundTruth,
    Predictions,
    compute_average_precision,
)
from mmreclip.engine.onnx_graph import convert_weights_to_half
from mmreclip.engine.predictor import Predictor
from mmreclip.ops.precision import has_fast_bf16
from mmreclip.utils.images import read_image

PACKAGES = ('onnxruntime', 'numpy', 'pillow')
BOX_TOLERANCE, SCORE_TOLERANCE = 1.0, 0.01  # pixels, and probability

Measurements = list[tuple[Predictions, float]]  # each image's detections and CPU seconds

parser = argparse.ArgumentParser(prog='python -m benchmarks.onnx_detector', description=__doc__)
parser.add_argument('run', type=Path, help="a detector's run or adapter")
parser.add_argument('data', type=Path, help='labeled images')
parser.add_argument('--count', type=int, default=30, help='the number of evenly spaced images')
parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/onnx'))


def create_environment(directory: Path) -> Path:
    """Return the interpreter of a virtual environment with `PACKAGES` and their dependencies."""
    python = directory / 'bin/python'
    if not python.exists():
        venv.create(directory, symlinks=True, with_pip=True)
    subprocess.run([python, '-I', '-m', 'pip', 'install', '--quiet', *PACKAGES], check=True)
    return python


def run_predictor(predictor: Predictor, paths: list[Path], precision: str) -> Measurements:
    predictor.model.precision, measurements = precision, []
    for image in map(read_image, paths):
        start = time.process_time()
        result = predictor(image)
        labels = np.array([predictor.classes.index(name) for name in result.labels], int)
        seconds = time.process_time() - start
        measurements.append((Predictions(result.boxes, labels, result.scores), seconds))
    return measurements


def run_session(python: Path, model_path: Path, paths: list[Path]) -> Measurements:
    command = [python, '-I', Path(__file__).with_name('run_session.py'), model_path, *paths]
    records = json.loads(subprocess.check_output(list(map(str, command))))
    return [
        (Predictions(np.reshape(boxes, (-1, 4)), np.array(labels, int), np.array(scores)), seconds)
        for (boxes, labels, scores), seconds in records
    ]


def build_ground_truth(image: LabeledImage, classes: list[str]) -> GroundTruth:
    """Keep the boxes whose names are in `classes`."""
    boxes = [box for box in image.boxes if box.name in classes]
    return GroundTruth(
        np.reshape([box.corners for box in boxes], (-1, 4)),
        np.array([classes.index(box.name) for box in boxes], int),
        np.array([box.crowd for box in boxes], bool),
    )


def find_matches(expected: Predictions, actual: Predictions) -> np.ndarray:
    """Return which of `expected` have a box of their class in `actual`, within the tolerances."""
    return (
        (np.abs(expected.boxes[:, None] - actual.boxes).max(2) <= BOX_TOLERANCE)
        & (np.abs(expected.scores[:, None] - actual.scores) <= SCORE_TOLERANCE)
        & (expected.labels[:, None] == actual.labels)
    ).any(1)


def main(args: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    images = read_labels(args.data, 'val').images
    images = images[:: max(1, len(images) // args.count)][: args.count]
    paths = [image.file.path for image in images]
    predictor = mmreclip.load(args.run, device='cpu')
    precisions = ['fp32', *['bf16'] * has_fast_bf16(torch.device('cpu'))]
    runs = {f'Python, {each}': run_predictor(predictor, paths, each) for each in precisions}

    start = time.process_time()
    model_path = export_run(args.run, args.work_dir / 'fp32.onnx', overwrite=True)
    export_seconds = time.process_time() - start
    model = onnx.load(model_path)
    convert_weights_to_half(model.graph)  # what --half does, without a second trace
    onnx.save(model, half_path := args.work_dir / 'fp16.onnx')
    python = create_environment(args.work_dir / 'environment')
    for path in (model_path, half_path):
        name = f'ONNX, {path.stem} weights, {path.stat().st_size / 1e6:.0f} MB'
        runs[name] = run_session(python, path, paths)

    truth = [build_ground_truth(image, predictor.classes) for image in images]
    expected, rows = [predictions for predictions, _ in runs['Python, fp32']], {}
    for name, measurements in runs.items():
        actual, seconds = zip(*measurements, strict=True)
        pairs = list(zip(truth, actual, strict=True))
        ap50 = np.nanmean(compute_average_precision(pairs, len(predictor.classes))[0])
        is_same = np.concatenate(list(map(find_matches, expected, actual)))
        rows[name] = [f'{100 * ap50:.2f}', f'{is_same.mean():.1%}', f'{median(seconds):.2f}']
    size_count = len({(image.file.width, image.file.height) for image in images})
    print(f'{len(images)} images of {size_count} sizes. Export: {export_seconds:.0f} CPU seconds.')
    print(format_markdown_table(['', 'AP50', 'Same boxes', 'CPU seconds an image'], rows))


if __name__ == '__main__':
    main(parser.parse_args())
