"""Images as data URIs of bounded size."""

import base64
import io
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from PIL import Image

from mmreclip.errors import InputError
from mmreclip.utils.images import THREAD_COUNT, read_image

QUALITY = 72


class ThumbnailLimits(NamedTuple):
    max_side: int  # pixels
    max_bytes: int  # of the JPEG file


class Thumbnail(NamedTuple):
    uri: str
    aspect_ratio: float  # width over height


def encode_data_uri(content: bytes, image_format: str) -> str:
    return f'data:image/{image_format};base64,{base64.b64encode(content).decode()}'


def render_thumbnails(paths: Iterable[str], limits: ThumbnailLimits) -> dict[str, Thumbnail | None]:
    """Return the thumbnail of each distinct path, or None for a file that cannot be read."""
    paths = list(dict.fromkeys(paths))
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        thumbnails = pool.map(partial(_render_thumbnail, limits=limits), paths)
        return dict(zip(paths, thumbnails, strict=True))


def _render_thumbnail(path: str, limits: ThumbnailLimits) -> Thumbnail | None:
    try:
        image = read_image(path)
    except InputError:
        return None
    aspect_ratio, side = image.width / image.height, limits.max_side
    image.info.clear()  # Pillow would copy a JPEG comment into the thumbnail
    while True:
        image.thumbnail((side, side), Image.Resampling.BILINEAR)
        content = io.BytesIO()
        image.save(content, 'JPEG', quality=QUALITY, optimize=True)
        if content.tell() <= limits.max_bytes:
            return Thumbnail(encode_data_uri(content.getvalue(), 'jpeg'), aspect_ratio)
        side = max(image.size) * 7 // 8
