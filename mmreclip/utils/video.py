"""Reading and writing video files, one frame at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from mmreclip.errors import InputError, translate_import_errors
from mmreclip.utils.decoding import MAX_PIXELS
from mmreclip.utils.directories import find_files, get_suffix
from mmreclip.utils.images import SKIPPED_SUFFIXES, contains_images

VIDEO_SUFFIXES = SKIPPED_SUFFIXES['video files left out']
# FFmpeg detects a format by content. Playlist formats, which open other files, are not listed.
DEMUXERS = 'mov,matroska,avi,asf,flv,mpeg,mpegts,mpegvideo,m4v,ogg,mxf,h264,hevc,mjpeg,jpeg_pipe'
DEFAULT_FRAME_RATE = 25  # FFmpeg's, for a stream without timestamps
TIME_BASE = Fraction(1, 90_000)  # of written videos, in seconds
BT709 = 1  # FFmpeg's code of that color matrix


class Frame(NamedTuple):
    """A decoded frame of a video."""

    image: Image.Image  # upright RGB
    number: int  # from 0, in display order
    time: float  # seconds after the first frame


def is_video(path: Path) -> bool:
    """Return whether `path` is named like a video file."""
    return get_suffix(path.name) in VIDEO_SUFFIXES and not path.is_dir()


def find_videos(path: Path) -> list[Path]:
    """Return `path` if it is a video, or the videos in a directory that contains no image."""
    if path.is_dir():
        return [] if contains_images(path) else find_files(path, VIDEO_SUFFIXES)
    return [path] if is_video(path) else []


def count_frames(path: Path) -> tuple[int, int]:
    """Return the number of frames and the number of keyframes, without decoding any."""
    frame_count = keyframe_count = 0
    with _open_stream(path) as stream:
        for packet in stream.container.demux(stream):
            if packet.size and not packet.is_discard:
                frame_count += 1
                keyframe_count += packet.is_keyframe
    if not frame_count:
        raise InputError(f'Cannot read the video {path}: it has no frames.')
    return frame_count, keyframe_count


def read_frames(
    path: Path, is_selected: Callable[[int], bool] = lambda _: True, keyframes_only: bool = False
) -> Iterator[Frame]:
    """Yield the frames whose numbers pass `is_selected`.

    Args:
        keyframes_only: decode and number only the keyframes.

    Raises:
        InputError: the file cannot be opened, or a frame cannot be decoded.
    """
    with _open_stream(path) as stream:
        stream.codec_context.skip_frame = 'NONKEY' if keyframes_only else 'DEFAULT'
        frame_rate, start_time = float(stream.guessed_rate or DEFAULT_FRAME_RATE), 0.0
        for number, frame in enumerate(stream.container.decode(stream)):
            time = number / frame_rate if frame.time is None else frame.time
            start_time = start_time if number else time
            if is_selected(number):
                image = frame.to_image().rotate(frame.rotation, expand=True)
                yield Frame(image, number, time - start_time)


@contextmanager
def write_video(path: Path, comment: str) -> Iterator[Callable[[Image.Image, float], None]]:
    """Yield a function that appends an RGB image at a time in seconds to an H.264 MP4 file."""
    av = _import_av()
    with av.open(str(path.absolute()), 'w', 'mp4') as container:
        container.metadata['comment'] = comment
        stream = container.add_stream('libx264', options=dict(preset='veryfast'))
        stream.codec_context.time_base, stream.codec_context.colorspace = TIME_BASE, BT709
        timestamp = -1

        def append_frame(image: Image.Image, time: float) -> None:
            nonlocal timestamp
            # 4:2:0 chroma, which players require, needs even sides.
            width, height = (side + side % 2 for side in image.size)
            image = image.crop((0, 0, width, height))
            if timestamp < 0:
                stream.width, stream.height = image.size
            frame = av.VideoFrame.from_image(image).reformat(
                stream.width, stream.height, 'yuv420p', dst_colorspace='ITU709'
            )
            frame.pts = timestamp = max(timestamp + 1, round(time / TIME_BASE))
            frame.time_base = TIME_BASE
            container.mux(stream.encode(frame))

        yield append_frame
        container.mux(stream.encode())


def _import_av() -> Any:
    """Import PyAV on first use, so that commands without video do not load FFmpeg."""
    with translate_import_errors('pip install av'):
        import av
    return av


@contextmanager
def _open_stream(path: Path) -> Iterator[Any]:
    """Yield the file's main video stream. FFmpeg's errors in the block become `InputError`."""
    av = _import_av()
    try:
        # An absolute path, because FFmpeg reads a name such as `a:b.mp4` as a protocol.
        with av.open(
            str(path.absolute()),
            container_options=dict(format_whitelist=DEMUXERS),
        ) as container:
            if (stream := container.streams.best('video')) is None or not stream.codec_context:
                raise InputError(f'Cannot read the video {path}: it has no decodable video stream.')
            if stream.width * stream.height > MAX_PIXELS:
                raise InputError(f'{path} is over the limit of {MAX_PIXELS // 10**6} megapixels.')
            yield stream
    except av.FFmpegError as error:
        raise InputError(
            f'Cannot read the video {path}: {error.strerror}. Replace or remove it.'
        ) from error
