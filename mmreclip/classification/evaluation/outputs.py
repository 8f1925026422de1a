"""A classifier's predictions as files: CSV, and drawn images."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from PIL import Image

from mmreclip.errors import InputError
from mmreclip.storage.work_dir import WorkDir
from mmreclip.utils.csv_files import read_csv, write_csv
from mmreclip.utils.drawing import draw_boxes


def write_labels(
    path: Path,
    images: Sequence[str],
    names: Sequence[str],
    scores: Sequence[float],
    **extra_columns: Sequence[object],
) -> None:
    """Write a CSV that can be read as labeled data, with image paths relative to it.

    Args:
        images, names, scores: each row's image path, class name and probability.
        extra_columns: the values of further columns, by header.
    """
    output_directory = path.parent.resolve()

    @cache
    def get_relative_path(directory: Path) -> Path:
        return Path(os.path.relpath(directory.resolve(), output_directory))

    image_paths = [
        (get_relative_path(file.parent) / file.name).as_posix() if file.is_file() else str(file)
        for file in map(Path, images)
    ]
    rows = zip(
        image_paths,
        names,
        (round(score, 6) for score in scores),
        *extra_columns.values(),
        strict=True,
    )
    write_csv(path, ('image', 'label', 'score', *extra_columns), rows)


def draw_label(image: Image.Image, class_index: int, name: str, score: float) -> Image.Image:
    """Return a copy of `image` with a frame in the class's color, its name and its score."""
    return draw_boxes(
        image, [((0, 0, image.width - 1, image.height - 1), class_index, f'{name} {score:.2f}')]
    )


def copy_labels(source: Path, output_path: Path) -> None:
    """Copy a CSV file of a run's directory to `output_path`, with image paths relative to it."""
    try:
        rows = [(row['image'], row['label'], float(row['score'])) for row in read_csv(source)]
        images, labels, scores = zip(*rows, strict=True)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f'{source} no longer has the columns image, label and score. An edited file needs no '
            'export: give it as --source.'
        ) from error
    base_directory = WorkDir(source.parent).find_base_directory(source, images)
    write_labels(
        output_path,
        [str((base_directory / image).parent.resolve() / Path(image).name) for image in images],
        labels,
        scores,
    )
