"""The record of the target images whose labels a run trained on, which no score may include.

An image is identified by the hash of its file, so a moved, renamed or copied file still matches.
"""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from mmreclip.errors import InputError

SETUP_KEY = 'labeled_target_digests'  # in a checkpoint's `setup`, so that an adapter has it too
DIGEST_BYTES = 16


def compute_file_digests(paths: Sequence[str | Path]) -> list[str]:
    """Return the hexadecimal digest of each file's content."""

    def hash_file(path: str | Path) -> str:
        with Path(path).open('rb') as file:
            return hashlib.file_digest(file, 'sha256').digest()[:DIGEST_BYTES].hex()

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(hash_file, paths))


def get_labeled_digests(state: Mapping[str, Any]) -> set[str]:
    """Return the digests of the labeled target images in a checkpoint's `state`."""
    return set(state.get('setup', {}).get(SETUP_KEY, ()))


def exclude_labeled_images(
    paths: Sequence[str | Path], labeled_digests: Collection[str], origin: object
) -> tuple[list[int], list[str]]:
    """Select the evaluation images that were not trained on with their labels.

    Args:
        paths: the image files of the evaluation data, which messages name `origin`.

    Returns:
        The indices into `paths` to score, and a note if any image is left out.

    Raises:
        InputError: if no image remains.
    """
    if not labeled_digests:
        return list(range(len(paths))), []
    digests = compute_file_digests(paths)
    indices = [index for index, digest in enumerate(digests) if digest not in labeled_digests]
    if not indices:
        raise InputError(
            f'All {len(paths)} images in {origin} were trained on through --target-labels, so '
            'none can be scored. Label other images for evaluation.'
        )
    note = (
        f'{len(paths) - len(indices)} of the {len(paths)} images were trained on through '
        '--target-labels, and are left out of the scores.'
    )
    return indices, [note] if len(indices) < len(paths) else []
