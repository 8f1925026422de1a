"""Listing, checking and reading users' image files."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from mmreclip.errors import InputError, format_truncated_list
from mmreclip.utils.decoding import decode_image, verify_image
from mmreclip.utils.directories import get_suffix, is_hidden, walk_directory
from mmreclip.utils.files import require_path
from mmreclip.utils.progress import track_progress

IMAGE_SUFFIXES = (
    *('.jpg', '.jpeg', '.jpe', '.jfif', '.mpo', '.png', '.webp', '.avif', '.heic', '.heif', '.hif'),
    *('.bmp', '.tif', '.tiff', '.ppm', '.pgm', '.pbm', '.pnm', '.gif', '.jp2'),
)
# Media files that are not decoded, by the reason that `scan_images` reports for them.
SKIPPED_SUFFIXES = {
    'video files left out': (
        *('.mp4', '.m4v', '.mov', '.avi', '.mkv', '.webm', '.wmv', '.flv', '.mpg', '.mpeg'),
        *('.mts', '.m2ts', '.3gp', '.ogv', '.mxf', '.h264', '.h265', '.hevc', '.mjpeg', '.mjpg'),
    ),
    'images of unsupported types left out': (
        *('.raw', '.dng', '.cr2', '.cr3', '.crw', '.nef', '.nrw', '.arw', '.sr2', '.srf', '.orf'),
        *('.rw2', '.raf', '.pef', '.srw', '.x3f', '.3fr', '.iiq', '.rwl', '.gpr'),
        *('.psd', '.psb', '.xcf', '.kra', '.svg', '.svgz', '.eps', '.ai', '.emf', '.wmf'),
        *('.dcm', '.dicom', '.nii', '.nrrd', '.mha', '.svs', '.ndpi', '.czi', '.nd2', '.lif'),
        *('.jxl', '.jxr', '.j2k', '.jpx', '.exr', '.hdr', '.pfm', '.fits', '.fit', '.tga', '.pcx'),
        *('.dds', '.dib', '.ico', '.icns', '.qoi', '.apng', '.bpg'),
    ),
}
HIDDEN_REASON = 'hidden, thumbnail or system entries with images left out'
THREAD_COUNT = min(8, os.cpu_count() or 1)
CHECK_BATCH_SIZE = 64


class ImageFile(NamedTuple):
    """A readable image. Its size is the upright one, after the EXIF orientation (1 to 8)."""

    path: Path
    width: int
    height: int
    orientation: int = 1


class ImageScan(NamedTuple):
    """The image files under a directory, and {reason: paths} for the media that are excluded."""

    paths: list[Path]
    skipped: dict[str, list[str]]


def scan_images(directory: str | Path, pattern: str | None = None) -> ImageScan:
    """List the images at any depth of `directory`, sorted by path. No file is opened.

    Args:
        pattern: a glob pattern. Files whose paths do not match it are neither listed nor reported.

    Raises:
        InputError: `directory` is missing, is a file, or contains no image.
    """
    directory = require_path(directory, 'The image directory')
    if not directory.is_dir():
        raise InputError(f'{directory} is a file. Give the directory that holds the images.')
    reasons = {suffix: reason for reason, group in SKIPPED_SUFFIXES.items() for suffix in group}
    scan = ImageScan([], {})
    for parent, entry in walk_directory(directory):
        path, suffix = parent / entry.name, get_suffix(entry.name.removesuffix('.gz'))
        if is_hidden(entry.name):
            if _is_hiding_images(path):
                scan.skipped.setdefault(HIDDEN_REASON, []).append(str(path))
        elif pattern and not path.match(pattern):
            continue
        elif get_suffix(entry.name) in IMAGE_SUFFIXES:
            scan.paths.append(path)
        elif suffix in reasons:
            scan.skipped.setdefault(reasons[suffix], []).append(str(path))
    if not scan.paths:
        expected = f'named like {pattern}' if pattern else f'({", ".join(IMAGE_SUFFIXES)})'
        details = ''.join(
            f' {len(names)} {reason}: {format_truncated_list(names, 3)}.'
            for reason, names in scan.skipped.items()
        )
        raise InputError(f'{directory} holds no images {expected}.{details or " Check the path."}')
    return scan


def find_images(directory: str | Path, pattern: str | None = None) -> list[Path]:
    """Return the paths of `scan_images`."""
    return scan_images(directory, pattern).paths


def contains_images(directory: Path) -> bool:
    """Return whether `scan_images` would list an image. Stops at the first."""
    return any(
        get_suffix(entry.name) in IMAGE_SUFFIXES and not is_hidden(entry.name)
        for _, entry in walk_directory(directory)
    )


def read_image(path: str | Path) -> Image.Image:
    """Return an image file's first frame, upright and in opaque 8-bit RGB."""
    try:
        return decode_image(Path(path))
    except Exception as error:  # see `_check_image`
        raise InputError(f'Cannot read the image {path}: {error}. Replace or remove it.') from error


def prefetch_images(paths: Sequence[str | Path]) -> Iterator[Image.Image]:
    """Yield the images in order, while threads decode the next few."""
    pending: deque[Future] = deque()
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        for path in paths:
            pending.append(pool.submit(read_image, path))
            if len(pending) > THREAD_COUNT:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def check_images(paths: Sequence[Path]) -> tuple[list[ImageFile], list[str]]:
    """Return the images that `read_image` can read, and 'path: reason' for each of the others.

    Raises:
        InputError: no image is readable.
    """
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        batches = pool.map(
            lambda batch: [_check_image(path) for path in batch], batched(paths, CHECK_BATCH_SIZE)
        )
        results = list(track_progress(chain.from_iterable(batches), 'Checking images', len(paths)))
    readable = [result for result in results if isinstance(result, ImageFile)]
    unreadable = [result for result in results if isinstance(result, str)]
    if not readable:
        raise InputError(f'None of the images can be read: {format_truncated_list(unreadable, 3)}.')
    return readable, unreadable


def _check_image(path: Path) -> ImageFile | str:
    try:
        return ImageFile(path, *verify_image(path))
    except Exception as error:  # the decoders raise a dozen unrelated types for damaged files
        return f'{path}: {error}'


def _is_hiding_images(path: Path) -> bool:
    """Return whether a hidden entry is or contains an image, other than AppleDouble (`._*`)."""
    names = chain([path.name], (name for _, _, files in os.walk(path) for name in files))
    return any(get_suffix(name) in IMAGE_SUFFIXES and not name.startswith('._') for name in names)
