"""Opening, verifying and decoding one image file.

Pillow decodes everything except color PNG and TIFF files with more than 8 bits per sample. Of
those it keeps only the high byte, which holds little or nothing of 12-bit data.
"""

import io
import re
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, TiffImagePlugin, UnidentifiedImageError

from mmreclip.utils.pixels import convert_array_to_rgb, convert_to_rgb

MAX_PIXELS = 120_000_000
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_ORIENTATION_KEYS = ('exif', 'xmp', 'XML:com.adobe.xmp', 'Raw profile type exif')
_JPEG_MARKER = re.compile(rb'\xff[^\x00\xd0-\xd7]')  # neither a stuffed byte nor a restart marker
_JPEG_START = b'\xff\xd8\xff'
_JPEG_SCAN_START = b'\xff\xda'
_JPEG_END = b'\xff\xd9'
_MAX_CACHED_HEADER_BYTES = 4096


def open_image(path: Path) -> Image.Image:
    """Open an image file of at most `MAX_PIXELS` pixels. The caller closes the result."""
    try:
        image = Image.open(path)
    except UnidentifiedImageError:
        with path.open('rb') as file:
            if file.read(4) in TiffImagePlugin.PREFIXES:
                return _decode_tiff(path)
        _register_heif()
        image = Image.open(path)
    try:
        _check_size(*image.size)
    except ValueError:
        image.close()
        raise
    return image


def decode_image(path: Path) -> Image.Image:
    """Return the first frame of an image file as `convert_to_upright_rgb` does."""
    with open_image(path) as image:
        if not _loses_samples(image):
            return convert_to_upright_rgb(image)
        if image.format == 'TIFF':
            return convert_to_upright_rgb(_decode_tiff(path))
        import imagecodecs

        samples = imagecodecs.png_decode(path.read_bytes())
        return _apply_orientation(convert_array_to_rgb(samples), _get_orientation(image))


def verify_image(path: Path) -> tuple[int, int, int]:
    """Return the upright width and height and the EXIF orientation, or raise if decoding would.

    PNG and baseline JPEG files are verified without decoding their pixels.
    """
    with path.open('rb', buffering=0) as file:
        if file.read(len(_JPEG_START)) == _JPEG_START:
            file.seek(0)
            return _verify_jpeg(file.read())
    with open_image(path) as image:
        geometry = _get_geometry(image)
        if image.format == 'PNG':
            image.verify()  # the checksum of every chunk
        elif _loses_samples(image):
            _decode_tiff(path)
        else:
            image.load()
    return geometry


def convert_to_upright_rgb(image: Image.Image) -> Image.Image:
    """Return a copy in opaque 8-bit RGB (see `convert_to_rgb`), after the EXIF orientation."""
    if image.format == 'TIFF':
        image.load()  # applies the orientation and removes the tag
    orientation = _get_orientation(image)
    return _apply_orientation(convert_to_rgb(image), orientation)


def _get_orientation(image: Image.Image) -> int:
    if image.format == 'PNG' and 'exif' not in image.info:
        return 1  # Pillow would decode the whole file to search it
    value = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(value) if value in TRANSPOSE_BY_ORIENTATION else 1


def _get_geometry(image: Image.Image) -> tuple[int, int, int]:
    orientation = _get_orientation(image)
    # Pillow reports the upright size of a TIFF file itself.
    is_transposed = orientation > 4 and image.format != 'TIFF'
    width, height = image.size[::-1] if is_transposed else image.size
    return width, height, orientation


def _apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    """Transpose `image`, and drop the metadata that would make a second call transpose it again."""
    if orientation != 1:
        image = image.transpose(TRANSPOSE_BY_ORIENTATION[orientation])
    image.info = {key: value for key, value in image.info.items() if key not in _ORIENTATION_KEYS}
    return image


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f'it is over the limit of {MAX_PIXELS // 10**6} megapixels')


@cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def _loses_samples(image: Image.Image) -> bool:
    """Return whether Pillow would truncate or wrap the samples of a file that it has opened."""
    if image.format == 'TIFF' and image.mode == 'I':
        return True  # unsigned 32-bit samples would be read as signed
    if image.format not in ('PNG', 'TIFF') or image.mode not in ('RGB', 'RGBA'):
        return False
    return any(';16' in str(tile.args) for tile in getattr(image, 'tile', ()))


def _decode_tiff(path: Path) -> Image.Image:
    """Decode the first page of a grayscale or RGB TIFF file. The orientation stays in the EXIF."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        _check_size(page.imagewidth, page.imagelength * page.imagedepth)
        if page.samplesperpixel > 4:
            raise ValueError(f'it has {page.samplesperpixel} bands, and at most 4 are supported')
        if page.photometric not in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB):
            raise ValueError(f'its photometric interpretation {page.photometric} is not supported')
        # (planes, depth, H, W, interleaved samples), where planes or interleaved samples is 1
        samples = np.concatenate(page.asarray(squeeze=False)[:, 0], axis=-1)
        if not (page.extrasamples and page.extrasamples[-1]):  # a last band that is not alpha
            samples = samples[..., : 3 if samples.shape[2] > 2 else 1]
        image = convert_array_to_rgb(samples)
        image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof('Orientation', 1))
    return image


def _verify_jpeg(content: bytes) -> tuple[int, int, int]:
    """Implement `verify_image` for the content of a JPEG file.

    libjpeg tolerates any entropy-coded data, and fails only on tables and markers. If the first
    scan runs up to the end-of-image marker, decoding the header with an empty scan is sufficient.
    Images of one size from one encoder have equal headers, so that result is cached.
    """
    start = content.find(_JPEG_SCAN_START, 0, _MAX_CACHED_HEADER_BYTES)
    scan_offset = start + 2 + int.from_bytes(content[start + 2 : start + 4])
    if start > 0 and _is_last_scan(content, scan_offset):
        with suppress(Exception):  # the scan may be an EXIF thumbnail's; the retry reports errors
            return _decode_jpeg_header(content[:scan_offset] + _JPEG_END)
    return _decode_jpeg(content)


def _is_last_scan(content: bytes, scan_offset: int) -> bool:
    marker = _JPEG_MARKER.search(content, scan_offset)
    return marker is not None and marker[0] == _JPEG_END


def _decode_jpeg(content: bytes) -> tuple[int, int, int]:
    """Decode at 1/8 scale, without the data of a single scan, and return `_get_geometry`."""
    file = io.BytesIO(content)
    with JpegImagePlugin.JpegImageFile(file) as image:
        scan_offset = file.tell()
        _check_size(*image.size)
        geometry = _get_geometry(image)
        if _is_last_scan(content, scan_offset):
            file.truncate(scan_offset)
            file.write(_JPEG_END)
        image.draft('L', (1, 1))
        image.load()
    return geometry


_decode_jpeg_header = lru_cache(maxsize=1024)(_decode_jpeg)
