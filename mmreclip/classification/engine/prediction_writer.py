"""Streaming a classifier's results into a CSV file."""

import csv
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from mmreclip.classification.engine.predictor import ClassificationResult
from mmreclip.engine.predictor import OutputOptions, Prediction
from mmreclip.utils.csv_files import escape_formula
from mmreclip.utils.files import atomic_write
from mmreclip.utils.video import is_video

COLUMNS = ('image', 'label', 'score', 'outlier_score')
FRAME_COLUMNS = ('frame', 'time')


def write_predictions(
    predictions: Iterable[Prediction[ClassificationResult]], out: Path, options: OutputOptions
) -> None:
    """Write a row for each result that reaches `options.score_threshold`, atomically.

    Paths are relative to `out`, and None is a blank cell. `FRAME_COLUMNS` need a video as a source.
    """
    frame_columns = FRAME_COLUMNS if any(map(is_video, options.sources)) else ()

    @cache
    def get_relative_path(directory: Path) -> Path:
        return Path(os.path.relpath(directory.resolve(), out.parent.resolve()))

    with (
        atomic_write(out) as temporary,
        temporary.open('w', encoding='utf-8', errors='surrogateescape', newline='') as file,
    ):
        writer = csv.DictWriter(file, (*COLUMNS, *frame_columns))
        writer.writeheader()
        for result, path, frame in predictions:
            if result.score < (options.score_threshold or 0):
                continue
            row = dict(
                image=escape_formula((get_relative_path(path.parent) / path.name).as_posix()),
                label=escape_formula(result.label),
                score=round(result.score, 6),
                outlier_score=result.outlier_score and round(result.outlier_score, 6),
            )
            writer.writerow(
                dict(row, frame=frame.number, time=round(frame.time, 3)) if frame else row
            )
