"""Videos as the target of adaptation: a bounded, deterministic sample of their frames."""

import hashlib
from pathlib import Path

from filelock import FileLock

from mmreclip.errors import InputError
from mmreclip.storage.manifest import compute_digest
from mmreclip.storage.run_files import FRAMES
from mmreclip.utils.output_directory import write_directory
from mmreclip.utils.progress import ProgressBar
from mmreclip.utils.video import count_frames, find_videos, read_frames

MAX_FRAME_COUNT = 500  # of all videos together
# A video with this many keyframes, and one for each sample, needs no other frame decoded. With
# fewer, the sample would often be the first frame, which tends to be blank.
MIN_KEYFRAME_COUNT = 3
JPEG_QUALITY = 95
MAX_STEM_LENGTH = 50  # characters, of up to 4 bytes each


def resolve_target(target: str, work_dir: Path) -> str:
    """Return `target` or, if it is a video or a directory of videos, a directory of its frames.

    That directory is in `work_dir`, and is named after the videos' content. A resumed run
    therefore finds the same images, and another video is another target.
    """
    videos = find_videos(Path(target).expanduser())
    if not videos:
        return target
    digests = ' '.join(str(compute_digest(video.resolve())) for video in videos)
    directory = work_dir / FRAMES / hashlib.sha256(digests.encode()).hexdigest()[:12]
    if not directory.exists():
        counts = list(map(count_frames, videos))
        with FileLock(directory.with_name('.lock')):  # each rank of a launcher calls this
            if not directory.exists():
                with write_directory(directory) as staged:
                    _extract_frames(videos, counts, staged)
    return str(directory)


def _extract_frames(videos: list[Path], counts: list[tuple[int, int]], directory: Path) -> None:
    """Save evenly spaced frames of the concatenated `videos`. `counts` is from `count_frames`."""
    total_count = sum(frame_count for frame_count, _ in counts)
    sample_count = min(total_count, MAX_FRAME_COUNT)
    frames_before = saved_count = 0
    with ProgressBar('Extracting frames', sample_count) as progress:
        for video, (frame_count, keyframe_count) in zip(videos, counts, strict=True):
            first, end = (
                (frames_before + offset) * sample_count // total_count
                for offset in (0, frame_count)
            )
            frames_before += frame_count
            if not (quota := end - first):
                continue
            keyframes_only = keyframe_count >= max(quota, MIN_KEYFRAME_COUNT)
            candidate_count = keyframe_count if keyframes_only else frame_count
            numbers = {(2 * index + 1) * candidate_count // (2 * quota) for index in range(quota)}
            stem = video.stem[:MAX_STEM_LENGTH]
            for frame in read_frames(video, numbers.__contains__, keyframes_only):
                name = f'{saved_count:03}_{stem}_{round(1000 * frame.time)}ms.jpg'
                frame.image.save(directory / name, quality=JPEG_QUALITY)
                saved_count += 1
                progress.advance()
    if not saved_count:
        raise InputError(f'Cannot read the video {videos[0]}: none of its frames can be decoded.')
