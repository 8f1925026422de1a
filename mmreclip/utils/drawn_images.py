"""Saving drawn images and videos without replacing users' files or adding to the input.

Each file holds its own SHA-256 in a comment, which shows that mmreclip wrote it and that it is
unchanged. The output directory therefore needs no manifest.
"""

import hashlib
import mmap
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path

from PIL import Image

from mmreclip.errors import InputError, format_truncated_list
from mmreclip.utils.files import atomic_write, check_output_directory
from mmreclip.utils.video import is_video, write_video

JPEG_QUALITY = 90
_PLACEHOLDER = b'mmreclip sha256:' + b'0' * 64
_COMMENT = re.compile(rb'mmreclip sha256:[0-9a-f]{64}')


def check_drawing_directory(directory: str | Path, inputs: Iterable[str | Path], flag: str) -> Path:
    """Return `directory` with `~` expanded. It must be outside every directory in `inputs`."""
    directory = check_output_directory(directory, flag)
    for path in map(Path, inputs):
        if path.is_dir() and directory.resolve().is_relative_to(path.resolve()):
            raise _create_overlap_error(flag, path)
    return directory


def plan_drawn_paths(directory: Path, images: Sequence[str | Path], flag: str) -> list[Path]:
    """Return the path in `directory` for each file, keeping the subdirectories that differ.

    An image becomes a `.jpg` file and a video an `.mp4` file. After a.jpg, a.png is a_2.jpg.

    Raises:
        InputError: a path would be next to an input image, or is a user's file.
    """
    sources = [Path(os.path.abspath(image)) for image in images]  # noqa: PTH100  keeps links
    source_directories = {source.parent for source in sources}
    root = os.path.commonpath(source_directories)
    paths = [directory / name for name in _choose_names(sources, root)]
    resolved_sources = {each.resolve() for each in source_directories}
    for parent in {path.parent for path in paths}:
        if check_output_directory(parent, flag).resolve() in resolved_sources:
            raise _create_overlap_error(flag, parent)
    if user_files := [path for path in paths if os.path.lexists(path) and not _is_unchanged(path)]:
        raise InputError(
            f'{flag} would replace your own {format_truncated_list(user_files, 3)}. '
            'Choose another directory.'
        )
    return paths


def save_drawn_image(image: Image.Image, path: Path) -> None:
    """Write `image` atomically as a JPEG file that holds its own digest."""
    with atomic_write(path) as temporary:
        image.save(temporary, 'JPEG', quality=JPEG_QUALITY, comment=_PLACEHOLDER)
        _insert_digest(temporary)


@contextmanager
def open_drawn_video(path: Path) -> Iterator[Callable[[Image.Image, float], None]]:
    """Like `write_video`, for an atomically written file that holds its own digest."""
    with atomic_write(path) as temporary:
        with write_video(temporary, _PLACEHOLDER.decode()) as append_frame:
            yield append_frame
        _insert_digest(temporary)


def _choose_names(sources: list[Path], root: str) -> list[Path]:
    """Return paths relative to `root` that differ even on a case-insensitive file system."""

    def normalize_path(path: Path) -> str:
        return unicodedata.normalize('NFC', str(path)).casefold()

    preferred = [
        source.relative_to(root).with_suffix('.mp4' if is_video(source) else '.jpg')
        for source in sources
    ]
    reserved, names = set(map(normalize_path, preferred)), {}
    for path in preferred:
        numbered = (path.with_stem(f'{path.stem}_{number}') for number in count(2))
        candidates = chain([path], (n for n in numbered if normalize_path(n) not in reserved))
        name = next(each for each in candidates if normalize_path(each) not in names)
        names[normalize_path(name)] = name
    return list(names.values())


def _compute_comment(content: mmap.mmap) -> tuple[slice, bytes] | None:
    """Return the range of the file's comment, and the value that matches the other bytes."""
    if not (match := _COMMENT.search(content)):
        return None
    digest = hashlib.sha256()
    with memoryview(content) as view:
        digest.update(view[: match.start()])
        digest.update(_PLACEHOLDER)
        digest.update(view[match.end() :])
    return slice(*match.span()), _PLACEHOLDER.rstrip(b'0') + digest.hexdigest().encode()


def _insert_digest(path: Path) -> None:
    with path.open('r+b') as file, mmap.mmap(file.fileno(), 0) as content:
        comment = _compute_comment(content)
        assert comment is not None
        content[comment[0]] = comment[1]


def _is_unchanged(path: Path) -> bool:
    if path.is_symlink() or not path.is_file() or not path.stat().st_size:
        return False
    with path.open('rb') as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        comment = _compute_comment(content)
        return comment is not None and content[comment[0]] == comment[1]


def _create_overlap_error(flag: str, directory: Path) -> InputError:
    return InputError(
        f'{flag} would write into the input directory {directory}, where the next run would read '
        'the written images as input. Choose a directory outside it.'
    )
