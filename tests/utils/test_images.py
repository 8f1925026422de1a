"""Listing, verifying and decoding image files."""

import io

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st
from PIL import ExifTags, Image, ImageOps

from mmreclip import InputError
from mmreclip.utils import directories, images, pixels
from mmreclip.utils.decoding import convert_to_upright_rgb

GRAY = np.tile(np.arange(0, 240, 10, dtype=np.uint8), (16, 1))


@pytest.mark.parametrize(
    ('name', 'convert_image'),
    [
        ('gray.png', lambda image: image),
        ('rgba.png', lambda image: image.convert('RGBA')),
        ('palette.gif', lambda image: image.convert('P')),
        ('cmyk.jpg', lambda image: image.convert('RGB').convert('CMYK')),
        ('deep.png', lambda image: Image.fromarray(GRAY.astype(np.uint16) * 257)),
        ('deep.tif', lambda image: Image.fromarray(GRAY.astype(np.uint16) * 257)),
        ('phone.avif', lambda image: image.convert('RGB')),
        ('lossy.WEBP', lambda image: image.convert('RGB')),
    ],
)
def test_every_mode_reads_as_the_same_rgb(tmp_path, name, convert_image):
    convert_image(Image.fromarray(GRAY)).save(tmp_path / name, quality=100)
    (file,), unreadable = images.check_images(images.find_images(tmp_path))
    assert (file.width, file.height, unreadable) == (24, 16, [])
    samples = np.asarray(images.read_image(file.path)).astype(int)
    assert samples.shape == (16, 24, 3)
    assert abs(samples - GRAY[..., None]).max() <= 2


def test_a_truncated_file_is_named_and_one_with_a_trailer_is_not(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8)
    Image.fromarray(noise).save(tmp_path / 'trailer.jpg')
    content = (tmp_path / 'trailer.jpg').read_bytes()
    (tmp_path / 'trailer.jpg').write_bytes(content + b'a motion photo')
    (tmp_path / 'cut.jpg').write_bytes(content[:-500])
    (tmp_path / 'empty.png').touch()
    readable, unreadable = images.check_images(images.find_images(tmp_path))
    assert [file.path.name for file in readable] == ['trailer.jpg']
    assert ['cut.jpg' in unreadable[0], 'empty.png' in unreadable[1]] == [True, True]
    with pytest.raises(InputError, match=r'cut\.jpg'):
        images.read_image(tmp_path / 'cut.jpg')


def test_an_image_over_the_pixel_limit_is_refused_from_its_header(tmp_path):
    (tmp_path / 'huge.pgm').write_bytes(b'P5 12000 11000 255\n')
    with pytest.raises(InputError, match='over the limit'):
        images.check_images([tmp_path / 'huge.pgm'])


def test_cyclic_links_are_followed_once_and_deep_nesting_is_refused(tmp_path):
    (tmp_path / 'a.png').touch()
    (tmp_path / 'again').symlink_to(tmp_path)
    assert images.find_images(tmp_path) == [tmp_path / 'a.png']
    tmp_path.joinpath(*'d' * (directories.MAX_DEPTH + 1)).mkdir(parents=True)
    with pytest.raises(InputError, match='directories deep'):
        images.find_images(tmp_path)


def test_prefetching_keeps_the_order_and_fails_only_at_the_bad_file(tmp_path):
    paths = [tmp_path / f'{width}.png' for width in range(1, 31)]
    for width, path in enumerate(paths, 1):
        Image.new('RGB', (width, 1)).save(path)
    paths[-2].write_text('no image')
    prefetched = images.prefetch_images(paths)
    assert [next(prefetched).width for _ in range(28)] == list(range(1, 29))
    with pytest.raises(InputError, match=r'29\.png'):
        next(prefetched)


SQUARE = np.zeros((40, 50), bool)
SQUARE[10:30, 15:35] = True
NOISE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)


def read_array(path):
    (file,), unreadable = images.check_images([path])
    image = images.read_image(path)
    assert (image.mode, image.size, unreadable) == ('RGB', (file.width, file.height), [])
    return np.asarray(image).astype(int)


def assert_dark_square(samples):
    assert np.median(samples[~SQUARE]) - np.median(samples[SQUARE]) >= 63


@pytest.mark.parametrize('name', ['a.jpg', 'a.png', 'a.tif', 'a.webp', 'a.avif'])
@pytest.mark.parametrize('orientation', range(1, 9))
def test_opaque_images_decode_as_in_pillow_and_rotate_once(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(NOISE[:8, :12]).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as image:
        expected = np.asarray(ImageOps.exif_transpose(image).convert('RGB'))
    assert np.array_equal(read_array(tmp_path / name), expected)
    assert np.array_equal(convert_to_upright_rgb(images.read_image(tmp_path / name)), expected)


@pytest.mark.parametrize('name', ['stereo.mpo', 'portrait.jpg'])
def test_an_mpo_file_decodes_to_its_first_frame(tmp_path, name):
    frames = [Image.fromarray(GRAY), Image.fromarray(255 - GRAY)]
    frames[0].save(tmp_path / name, 'MPO', save_all=True, append_images=frames[1:], quality=100)
    (path,) = images.find_images(tmp_path)
    assert abs(read_array(path) - GRAY[..., None]).max() <= 2


@pytest.mark.parametrize('name', ['IMG_1.HEIC', 'renamed.jpg'])
def test_heic_is_read(tmp_path, name):
    pillow_heif.from_pillow(Image.fromarray(GRAY).convert('RGB')).save(tmp_path / name, quality=95)
    (path,) = images.find_images(tmp_path)
    assert abs(read_array(path) - GRAY[..., None]).max() <= 4


@pytest.mark.parametrize(
    ('name', 'mode'), [('a.png', 'RGBA'), ('a.png', 'LA'), ('a.png', 'P'), ('a.gif', 'P')]
)
@pytest.mark.parametrize(('stroke', 'background'), [(0, 255), (128, 255), (255, 0)])
def test_a_transparent_drawing_stays_visible(tmp_path, name, mode, stroke, background):
    drawing = np.dstack([np.full((*SQUARE.shape, 3), stroke), SQUARE * 255]).astype(np.uint8)
    if mode == 'P':
        image = Image.fromarray(SQUARE.astype(np.uint8))
        image.putpalette([stroke] * 6)
        image.save(tmp_path / name, transparency=0)
    else:
        Image.fromarray(drawing).convert(mode).save(tmp_path / name)
    expected = np.dstack([np.where(SQUARE, stroke, background)] * 3)
    assert np.array_equal(read_array(tmp_path / name), expected)
    assert np.array_equal(convert_to_upright_rgb(Image.fromarray(drawing)), expected)


def test_partial_alpha_follows_the_over_operator():
    alpha = NOISE[::-1, :, :1]
    expected = NOISE * (alpha / 255) + 255 - alpha
    assert abs(pixels.convert_array_to_rgb(np.dstack([NOISE, alpha])) - expected).max() <= 1


def test_an_unset_alpha_channel_is_ignored_and_an_empty_canvas_is_white():
    unset = np.dstack([NOISE, 0 * NOISE[..., 0]])
    assert np.array_equal(pixels.convert_array_to_rgb(unset), NOISE)
    assert np.min(pixels.convert_array_to_rgb(0 * unset)) == 255


@pytest.mark.parametrize(
    ('dtype', 'dark_value', 'light_value'),
    [
        ('u2', 120, 684),
        ('u2', 480, 2736),
        ('u2', 7430, 7571),
        ('i2', -900, 300),
        ('i4', 30, 171),
        ('u4', 10**6, 3 * 10**9),
        ('f4', 0.1, 0.7),
        ('f4', 1e-5, 3e-5),
        ('f4', 293.1, 293.9),
        ('f8', -20, 480.5),
    ],
)
@pytest.mark.parametrize('layout', ['gray', 'rgb', 'planar', 'rgb and infrared'])
def test_high_bit_depth_content_is_preserved(tmp_path, dtype, dark_value, light_value, layout):
    band = np.where(SQUARE, dark_value, light_value).astype(dtype)
    samples, options = {
        'gray': (band, {}),
        'rgb': (np.dstack([band] * 3), dict(photometric='rgb', compression='lzw')),
        'planar': (np.stack([band] * 3), dict(photometric='rgb', planarconfig='separate')),
        'rgb and infrared': (
            np.dstack([band, band, band, 0 * band]),
            dict(photometric='minisblack', planarconfig='contig'),
        ),
    }[layout]
    tifffile.imwrite(tmp_path / 'a.tif', samples, **options)
    assert_dark_square(read_array(tmp_path / 'a.tif'))


@pytest.mark.parametrize('bits', [10, 12, 14, 16])
def test_a_high_bit_depth_color_image_keeps_its_high_bits_and_orientation(tmp_path, bits):
    samples = NOISE.astype(np.uint16) << bits - 8
    (tmp_path / 'a.png').write_bytes(imagecodecs.png_encode(samples))
    assert np.array_equal(read_array(tmp_path / 'a.png'), NOISE)
    tag = (ExifTags.Base.Orientation, 'H', 1, 8)
    tifffile.imwrite(tmp_path / 'a.tif', samples, photometric='rgb', extratags=[tag])
    assert np.array_equal(read_array(tmp_path / 'a.tif'), np.rot90(NOISE))


@pytest.mark.parametrize('marker', [np.nan, np.inf, -9999, 0, 65535, -3.4e38])
def test_no_data_values_do_not_set_the_range(tmp_path, marker):
    samples = np.where(SQUARE, 7430, 7571) + NOISE[:40, :50, 0] / 20
    samples[:5] = marker
    Image.fromarray(samples.astype(np.float32)).save(tmp_path / 'a.tif')
    assert_dark_square(read_array(tmp_path / 'a.tif'))


@settings(derandomize=True, deadline=None)
@given(numpy_st.arrays(st.sampled_from(['u2', 'i2', 'i4', 'f4']), 12))
def test_scaling_is_monotonic_and_never_flattens(samples):
    samples = np.sort(samples[np.isfinite(samples)])
    levels = pixels.scale_to_uint8(samples).astype(int)
    assert (np.diff(levels) >= 0).all()
    assert len(set(samples)) < 2 or levels[-1] - levels[0] >= 63


def test_a_multispectral_image_is_named_with_its_band_count(tmp_path):
    samples = np.ones((8, 8, 13), np.uint16)
    tifffile.imwrite(tmp_path / 'a.tif', samples, photometric='minisblack', planarconfig='contig')
    with pytest.raises(InputError, match=r'a\.tif: it has 13 bands'):
        images.check_images([tmp_path / 'a.tif'])


@pytest.mark.filterwarnings('ignore::UserWarning')
@pytest.mark.parametrize(
    'options',
    [
        dict(format='JPEG'),
        dict(format='JPEG', progressive=True),
        dict(format='JPEG', restart_marker_blocks=2),
        dict(format='PNG'),
        dict(format='WEBP'),
        dict(format='GIF'),
        dict(format='TIFF', compression='tiff_lzw'),
    ],
    ids=str,
)
def test_every_damaged_image_that_passes_the_check_decodes(tmp_path, options):
    buffer, rng = io.BytesIO(), np.random.default_rng(0)
    Image.fromarray(NOISE).save(buffer, **options)
    (tmp_path / 'intact.img').write_bytes(buffer.getvalue())
    for index in range(150):
        content = bytearray(buffer.getvalue())
        start = rng.integers(len(content))
        content[start : start + 40] = rng.bytes(40) if index % 3 else bytes(40)
        (tmp_path / f'{index}.img').write_bytes(content)
    readable, unreadable = images.check_images(sorted(tmp_path.iterdir()))
    assert len(readable) + len(unreadable) == 151
    for file in readable:
        assert images.read_image(file.path).size == (file.width, file.height)


def test_a_shared_jpeg_header_or_an_exif_thumbnail_does_not_hide_truncation(tmp_path):
    thumbnail = io.BytesIO()
    Image.new('RGB', (4, 4)).save(thumbnail, 'JPEG')
    for name, exif in dict(plain=b'', camera=Image.Exif().tobytes() + thumbnail.getvalue()).items():
        Image.fromarray(NOISE).save(tmp_path / f'{name}.jpg', exif=exif)
        content = (tmp_path / f'{name}.jpg').read_bytes()
        (tmp_path / f'{name}_truncated.jpg').write_bytes(content[:-500])
    readable, _ = images.check_images(images.find_images(tmp_path))
    assert readable == [(tmp_path / name, 64, 48, 1) for name in ('camera.jpg', 'plain.jpg')]


def test_media_that_are_not_read_are_named_with_the_reason(tmp_path):
    names = ['a.jpg', '._a.jpg', '.b.jpg', 'clip.MOV', 'c.CR2', 'scan.nii.gz', 'notes.txt']
    for name in [*names, '@eaDir/a.jpg/THUMB.jpg', '__MACOSX/._a.jpg', '.git/HEAD']:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    expected = {
        images.HIDDEN_REASON: ['.b.jpg', '@eaDir'],
        'video files left out': ['clip.MOV'],
        'images of unsupported types left out': ['c.CR2', 'scan.nii.gz'],
    }
    assert images.scan_images(tmp_path) == (
        [tmp_path / 'a.jpg'],
        {reason: [str(tmp_path / name) for name in group] for reason, group in expected.items()},
    )
    (tmp_path / 'a.jpg').unlink()
    with pytest.raises(InputError, match=r'no images.*1 video files left out: .*clip\.MOV'):
        images.scan_images(tmp_path)
