"""A detector's validation boxes matched to the ground truth, as NumPy arrays in one file.

The report reads this in place of the COCO predictions, which have no labels and take about 20
times the memory.
"""

from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from mmreclip.errors import InputError
from mmreclip.utils.files import atomic_write

VERSION = 1
SUFFIX = '.npz'
SIGNATURE = rb'PK\x03\x04(?s:.{26})mmreclip\.npy'  # a ZIP archive whose first entry is the version
# The entries of `Matches.true_indices` that are not indices.
UNMATCHED, UNSCORED = -1, -2


class Boxes(NamedTuple):
    """The boxes of several images, sorted by image."""

    image_indices: np.ndarray  # (N,)
    corners: np.ndarray  # (N, 4) as x1, y1, x2, y2 in pixels
    labels: np.ndarray  # (N,) class indices
    scores: np.ndarray  # (N,); 1 in the ground truth


class Matches(NamedTuple):
    """One evaluation, matched at an IoU of 0.5."""

    images: np.ndarray  # (I,) paths relative to the file's directory
    sizes: np.ndarray  # (I, 2) as width, height
    truth: Boxes  # M boxes
    is_crowd: np.ndarray  # (M,)
    predictions: Boxes  # N boxes
    true_indices: np.ndarray  # (N,) indices into `truth`, `UNMATCHED` or `UNSCORED`


def write_matches(path: Path, matches: Matches) -> None:
    arrays = {'mmreclip': np.array(VERSION)}
    for name, value in matches._asdict().items():
        if isinstance(value, Boxes):
            arrays |= {f'{name}.{column}': array for column, array in value._asdict().items()}
        else:
            arrays[name] = value
    with atomic_write(path) as temporary, temporary.open('wb') as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_matches(path: Path) -> Matches:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            if arrays['mmreclip'] > VERSION:
                raise InputError(f'{path} was written by a newer mmreclip. Upgrade to read it.')
            return Matches._make(
                arrays[name]
                if name in arrays
                else Boxes._make(arrays[f'{name}.{column}'] for column in Boxes._fields)
                for name in Matches._fields
            )
    except (BadZipFile, EOFError, KeyError) as error:
        raise InputError(f'{path} is damaged ({error}). Delete it.') from error
