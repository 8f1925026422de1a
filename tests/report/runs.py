"""Finished runs with chosen predictions, written by the product's own writers without a model."""

import html
import re
from contextlib import contextmanager

import numpy as np
from PIL import Image

from mmreclip.classification.evaluation.outputs import write_labels
from mmreclip.detection.evaluation.average_precision import (
    GroundTruth,
    Predictions,
    compute_average_precision,
)
from mmreclip.detection.evaluation.matches import save_matches
from mmreclip.detection.evaluation.outputs import Detection, write_detections
from mmreclip.storage.results import Results
from mmreclip.storage.work_dir import WorkDir
from mmreclip.utils.images import ImageFile

CLASSES = ['cat', 'dog', 'owl']
IMAGE_SIZE = (200, 100)


def write_images(directory, count, size=IMAGE_SIZE):
    """Write images of noise, which JPEG compresses worst, and return their paths."""
    directory.mkdir(parents=True, exist_ok=True)
    paths, rng = [directory / f'{index:04}.bmp' for index in range(count)], np.random.default_rng(0)
    for path in paths:
        Image.fromarray(rng.integers(0, 256, (*size[::-1], 3), np.uint8)).save(path)
    return paths


@contextmanager
def create_run(directory, paths, classes, metric, score, **fields):
    """Write `results.json`, and record the block's files. `score` is None without labels."""
    data = dict(path=str(paths[0].parent), images=len(paths), skipped={})
    results = Results(protocol=dict(target=data), classes=classes, finished='adapted', **fields)
    if score is not None:
        results.metric = metric
        results.protocol |= dict(rule=metric, evaluation=data)
        results.stages['adapted'] = dict(score=score, per_class=dict.fromkeys(classes, score))
    directory.mkdir(parents=True, exist_ok=True)
    with WorkDir(directory).acquire_lock():
        results.write(directory)
        yield


def write_classifier_run(
    directory, paths, names, scores=None, truth=None, classes=CLASSES, **target_columns
):
    """`names`, `scores` and `truth` have an entry for each of `paths`."""
    scores, images = scores or [0.9] * len(paths), list(map(str, paths))
    accuracy = truth and 100 * float(np.mean(np.array(names) == truth))
    with create_run(directory, paths, classes, 'accuracy', accuracy):
        for stage in ('zero_shot', 'adapted'):
            path = directory / f'evidence/{stage}.csv'
            write_labels(path, images, names, scores, x=scores, y=scores, **target_columns)
        if truth:
            write_labels(directory / 'predictions/adapted.csv', images, names, scores, truth=truth)
    return directory


def write_detector_run(directory, paths, boxes, truth=None, classes=CLASSES, threshold=0.5):
    """For each of `paths`, `boxes` lists (xyxy, label, score) and `truth` (xyxy, label, crowd)."""

    def convert_rows(rows, dtype):
        corners, labels, values = zip(*rows, strict=True) if rows else ((), (), ())
        return np.reshape(corners, (-1, 4)), np.array(labels, np.int32), np.array(values, dtype)

    files, score = [ImageFile(path, *IMAGE_SIZE) for path in paths], None
    predictions = [Predictions(*convert_rows(rows, np.float32)) for rows in boxes]
    if truth:
        truths = [GroundTruth(*convert_rows(rows, bool)) for rows in truth]
        images = list(zip(truths, predictions, strict=True))
        score = 100 * float(np.nanmean(compute_average_precision(images, len(classes))[0]))
    detections = [
        [Detection(corners, classes[label], value) for corners, label, value in rows]
        for rows in boxes
    ]
    thresholds = dict.fromkeys(classes, threshold)
    with create_run(directory, paths, classes, 'AP50', score, thresholds=thresholds):
        for stage in ('zero_shot', 'adapted'):
            write_detections(directory / f'evidence/{stage}.json', files, detections, classes)
        if truth:
            save_matches(directory / 'predictions/adapted.npz', files, truths, predictions)
    return directory


def get_section(page, name):
    """Return the HTML from the heading with the id `name` to the next heading."""
    return re.search(rf'(?s)<h2 id="{name}">.*?(?=<h2|<script)', page)[0]


def list_rows(section):
    """Return the cells of all table rows, as text."""
    return [
        [html.unescape(re.sub('<.*?>', '', cell)) for cell in cells]
        for row in re.findall(r'(?s)<tr>.*?</tr>', section)
        if (cells := re.findall(r'(?s)<td.*?>(.*?)</td>', row))
    ]


def list_images(section):
    """Return the indices of the `write_images` files that have a card, in the page's order."""
    return list(dict.fromkeys(map(int, re.findall(r'alt="[^"]*/(\d+)\.bmp"', section))))
