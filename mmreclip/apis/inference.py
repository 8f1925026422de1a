"""Loading a predictor for either task, and running it on image and video files."""

import importlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from mmreclip.engine.predictor import OutputOptions, Prediction, Predictor
from mmreclip.errors import InputError, check_choice, check_number, format_truncated_list
from mmreclip.storage.run_checkpoint import Checkpoint
from mmreclip.utils.drawn_images import (
    check_drawing_directory,
    open_drawn_video,
    plan_drawn_paths,
    save_drawn_image,
)
from mmreclip.utils.files import check_output_file, require_path
from mmreclip.utils.images import check_images, scan_images
from mmreclip.utils.output_directory import check_replaceable
from mmreclip.utils.progress import track_progress
from mmreclip.utils.video import Frame, count_frames, find_videos, read_frames

UNREADABLE_REASON = 'unreadable images left out'
UNREADABLE_VIDEO_REASON = 'videos left out, wholly or from their first unreadable frame'

PREDICTOR_CLASSES = {'detection': 'Detector', 'classification': 'Classifier'}
# Each task's formats, default first, with the suffix of the output file. None is a directory.
OUTPUT_FORMATS: dict[str, dict[str, str | None]] = {
    'detection': {'coco': '.json', 'yolo': None, 'voc': None},
    'classification': {'csv': '.csv'},
}


class PredictionSummary(NamedTuple):
    """What `predict_files` wrote and skipped."""

    output_path: Path
    drawing_directory: Path | None
    image_count: int  # including video frames
    skipped: dict[str, list[str]]  # file names or error messages, by reason


class _Inputs(NamedTuple):
    images: list[Path]
    frame_counts: dict[Path, int]  # by video
    skipped: dict[str, list[str]]

    def create_unreadable_error(self) -> InputError:
        messages = self.skipped[UNREADABLE_REASON] + self.skipped[UNREADABLE_VIDEO_REASON]
        return InputError(f'None of the images can be read: {format_truncated_list(messages, 3)}')


def load(
    run: str | Path, weights: str | Path | None = None, device: str | None = None
) -> Predictor:
    """Return a predictor to call on images.

    Args:
        run: a finished run's directory, a checkpoint, or an exported adapter.
        weights: the path of the base weights, if they have moved. Their hash must match.
        device: by default CUDA if it is available, and otherwise the CPU.
    """
    return _build_predictor(_open_checkpoint(run), weights, device)


def predict_files(
    run: str | Path,
    images: Sequence[str | Path],
    out: str | Path,
    *,
    output_format: str | None = None,
    score_threshold: float | None = None,
    frame_step: int = 1,
    draw: str | None = None,
    weights: str | Path | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    overwrite: bool = False,
) -> PredictionSummary:
    """Stream the predictions for `images` to `out`. Unreadable files are skipped.

    Args:
        run, weights, device: see `load`.
        images: image files, video files and directories.
        out: a file, or a directory for the formats 'yolo' and 'voc'.
        output_format: one of the task's `OUTPUT_FORMATS`.
        score_threshold: the lowest score to write. For a detector it replaces the suggested
            thresholds, which apply to drawing and to 'yolo' and 'voc'.
        frame_step: predict on every so many frames of a video.
        draw: a directory for copies of the images and videos with their predictions drawn.
        overwrite: whether to replace an existing `out`.
    """
    if score_threshold is not None:
        check_number(score_threshold, '--score-threshold', 0, 1)
    check_number(frame_step, '--frame-step', 1, is_integer=True)
    paths = [require_path(name, 'The image') for name in images]
    checkpoint = _open_checkpoint(run)
    output_format = output_format or next(iter(OUTPUT_FORMATS[checkpoint.task]))
    directory = check_drawing_directory(draw, paths, '--draw') if draw else None
    out = _check_output(checkpoint.task, output_format, out, overwrite, paths, directory)
    inputs = _collect_inputs(paths)
    sources = [*inputs.images, *inputs.frame_counts]
    drawn_paths = plan_drawn_paths(directory, sources, '--draw') if directory else None

    predictor = _build_predictor(checkpoint, weights, device)
    if score_threshold is not None and hasattr(predictor, 'thresholds'):
        predictor.thresholds = dict.fromkeys(predictor.classes, score_threshold)
    image_count = 0

    def generate_predictions() -> Iterator[Prediction]:
        nonlocal image_count
        frame_total = sum(-(-count // frame_step) for count in inputs.frame_counts.values())
        predictions = _predict_inputs(predictor, inputs, batch_size, frame_step)
        if drawn_paths:
            predictions = _save_drawings(predictions, dict(zip(sources, drawn_paths, strict=True)))
        total = len(inputs.images) + frame_total
        for prediction in track_progress(predictions, 'Predicting', total):
            image_count += 1
            yield prediction
        if not image_count:
            raise inputs.create_unreadable_error()

    writer = importlib.import_module(f'mmreclip.{checkpoint.task}.engine.prediction_writer')
    options = OutputOptions(output_format, predictor.classes, sources, score_threshold)
    with closing(generate_predictions()) as stream:  # type: ignore[type-var]
        writer.write_predictions(stream, out, options)
    return PredictionSummary(out, directory, image_count, inputs.skipped)


def _open_checkpoint(run: str | Path) -> Checkpoint:
    checkpoint = Checkpoint.open(run)
    check_choice(checkpoint.task, list(PREDICTOR_CLASSES), f'The task in {checkpoint.path}')
    return checkpoint


def _build_predictor(
    checkpoint: Checkpoint, weights: str | Path | None, device: str | None
) -> Predictor:
    module = importlib.import_module(f'mmreclip.{checkpoint.task}.engine.predictor')
    return getattr(module, PREDICTOR_CLASSES[checkpoint.task])(
        checkpoint, None if weights is None else str(weights), device
    )


def _check_output(
    task: str,
    output_format: str,
    out: str | Path,
    overwrite: bool,
    inputs: list[Path],
    drawing_directory: Path | None,
) -> Path:
    """Return `out` with `~` expanded, if it suits `output_format` and may be written."""
    if output_format not in OUTPUT_FORMATS[task]:
        raise InputError(f'--format {output_format} does not apply to a {task} run. Remove it.')
    if suffix := OUTPUT_FORMATS[task][output_format]:
        out = check_output_file(out, overwrite)
        if out.suffix.lower() != suffix:
            raise InputError(f'--out must name a {suffix} file for this run, not {out.name}.')
        return out
    out = check_drawing_directory(out, inputs, '--out')
    for path in [*inputs, *filter(None, [drawing_directory])]:
        if path.resolve().is_relative_to(out.resolve()):
            raise InputError(f'--out {out} must be a directory of its own, but contains {path}.')
    check_replaceable(out, overwrite)
    return out


def _collect_inputs(paths: list[Path]) -> _Inputs:
    """Return the images and videos whose headers are valid, and the other files by reason."""
    images: list[Path] = []
    inputs = _Inputs([], {}, {UNREADABLE_REASON: [], UNREADABLE_VIDEO_REASON: []})
    for path in paths:
        if not (videos := find_videos(path)):
            scanned_paths, scan_skipped = scan_images(path) if path.is_dir() else ([path], {})
            images += scanned_paths
            for reason, names in scan_skipped.items():
                inputs.skipped.setdefault(reason, []).extend(names)
        for video in videos:
            try:
                inputs.frame_counts[video] = count_frames(video)[0]
            except InputError as error:
                inputs.skipped[UNREADABLE_VIDEO_REASON].append(str(error))
    if not images and not inputs.frame_counts:
        raise inputs.create_unreadable_error()
    if images:
        try:
            files, inputs.skipped[UNREADABLE_REASON] = check_images(list(dict.fromkeys(images)))
        except InputError:
            if not inputs.frame_counts:
                raise
            files, inputs.skipped[UNREADABLE_REASON] = [], list(map(str, images))
        inputs.images.extend(file.path for file in files)
    return inputs


def _predict_inputs(
    predictor: Predictor, inputs: _Inputs, batch_size: int | None, frame_step: int
) -> Iterator[Prediction]:
    """Yield the images' predictions and then the videos'. Errors are added to `inputs.skipped`."""

    def record_errors(reason: str) -> Callable[[InputError], None]:
        return lambda error: inputs.skipped[reason].append(str(error))

    def read_images(video: Path) -> Iterator[object]:
        try:
            for frame in read_frames(video, lambda number: number % frame_step == 0):
                pending.append(frame)
                yield frame.image
        except InputError as error:
            record_errors(UNREADABLE_VIDEO_REASON)(error)

    for result in predictor.each(inputs.images, batch_size, record_errors(UNREADABLE_REASON)):
        yield Prediction(result, result.path, None)
    pending: deque[Frame] = deque()  # the frames of the current batch
    for video in inputs.frame_counts:
        for result in predictor.each(read_images(video), batch_size):
            yield Prediction(result, video, pending.popleft())


def _save_drawings(
    predictions: Iterable[Prediction], drawn_paths: dict[Path, Path]
) -> Iterator[Prediction]:
    """Yield `predictions`, and save each at the path that `drawn_paths` has for its source."""
    for path, group in groupby(predictions, key=lambda prediction: prediction.path):
        with ExitStack() as stack:
            append_frame = None
            for prediction in group:
                if prediction.frame is None:
                    save_drawn_image(prediction.result.draw(), drawn_paths[path])
                else:
                    append_frame = append_frame or stack.enter_context(
                        open_drawn_video(drawn_paths[path])
                    )
                    append_frame(prediction.result.draw(), prediction.frame.time)
                yield prediction
