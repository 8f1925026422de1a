"""Streaming a detector's results into COCO JSON, or into a YOLO or Pascal VOC dataset."""

import os
from collections.abc import Iterable
from pathlib import Path

from mmreclip.detection.datasets.formats.coco_writer import find_image_root, open_coco
from mmreclip.detection.datasets.formats.dataset_writers import DATASET_WRITERS
from mmreclip.detection.datasets.formats.records import Annotation
from mmreclip.detection.engine.predictor import Detections
from mmreclip.engine.predictor import OutputOptions, Prediction
from mmreclip.utils.images import ImageFile
from mmreclip.utils.output_directory import write_directory


def write_predictions(
    predictions: Iterable[Prediction[Detections]], out: Path, options: OutputOptions
) -> None:
    """Write `out` atomically, with one image's result in memory at a time.

    COCO has all boxes unless `options.score_threshold` is set. A dataset always has only those
    that reach their class's threshold.
    """
    root = find_image_root(options.sources)
    if options.format not in DATASET_WRITERS:
        with open_coco(out, root, options.classes, content='predictions') as add_image:
            for result, path, frame in predictions:
                fields = dict(frame=frame.number, time=round(frame.time, 3)) if frame else {}
                boxes = _list_boxes(result, options.score_threshold is not None)
                add_image(ImageFile(path, *result.size), boxes, fields)
        return
    with write_directory(out) as directory:
        writer = DATASET_WRITERS[options.format](directory, options.classes)
        for result, path, frame in predictions:
            name = os.path.relpath(path.with_suffix(''), root)
            name, source = (f'{name}_{frame.number:06}', frame.image) if frame else (name, path)
            writer.add_image(name, source, result.size, _list_boxes(result, True))


def _list_boxes(detections: Detections, is_thresholded: bool) -> list[Annotation]:
    rows = detections.rows(sure_only=is_thresholded)
    return [Annotation(row.label, row.box, score=row.score) for row in rows]
