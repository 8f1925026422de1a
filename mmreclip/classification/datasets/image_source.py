"""Images without their labels. Adaptation receives the target only in this form."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import Image

from mmreclip.utils.decoding import convert_to_upright_rgb
from mmreclip.utils.images import read_image

DIGEST_BYTES = 16


def compute_digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:DIGEST_BYTES]


class ImageSource:
    """Image files, by their paths."""

    are_files = True

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)

    def __len__(self) -> int:
        return len(self.names)

    def load_image(self, index: int) -> Image.Image:
        return read_image(self.names[index])

    @cached_property
    def digests(self) -> list[bytes]:
        """A hash of each image's content."""
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda name: compute_digest(Path(name).read_bytes()), self.names))


class DatasetImageSource(ImageSource):
    """The images at `indices` of a dataset that yields (PIL image, label)."""

    are_files = False

    def __init__(self, dataset: Any, indices: Sequence[int], digests: Sequence[bytes]) -> None:
        super().__init__([f'{type(dataset).__name__} {index}' for index in indices])
        self._dataset, self._indices, self.digests = dataset, indices, list(digests)

    def load_image(self, index: int) -> Image.Image:
        return convert_to_upright_rgb(self._dataset[self._indices[index]][0])
