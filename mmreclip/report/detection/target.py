"""The sections of a detector's report that need no labels."""

import numpy as np

from mmreclip.engine.sampler import select_evenly_spaced
from mmreclip.report.detection.predictions import (
    ImageBoxes,
    describe_thresholds,
    get_thresholds,
    read_coco_boxes,
    read_target,
)
from mmreclip.report.gallery import Card, Gallery, Panel, merge_tags, select_by_count
from mmreclip.report.run import Run
from mmreclip.report.sections import Indicator, TargetSection, build_indicators
from mmreclip.storage.run_files import IGNORED_BOXES, PSEUDO_LABELS
from mmreclip.utils.drawing import DEFAULT_DRAWING_THRESHOLD

MAX_SAMPLE_CARDS = 6
MAX_GALLERY_CARDS = 32
MAX_REVIEW_CARDS = 24


def build_target_section(run: Run) -> TargetSection | None:
    """Compare the initial and the final predictions on a sample of the target images."""
    results = run.results
    initial, final = (read_target(run, name) for name in (results.initial_stage, run.final_stage))
    if initial is None or final is None:
        return None
    # A higher suggested threshold suits the adapted model only, and would hide the initial boxes.
    thresholds = get_thresholds(run).clip(max=DEFAULT_DRAWING_THRESHOLD)
    before, after = initial.filter_scores(thresholds), final.filter_scores(thresholds)
    threshold = f"{DEFAULT_DRAWING_THRESHOLD} (or their class's lower suggested threshold)"
    boxes_by_model = {results.initial_title.capitalize(): before}
    if run.final_stage != results.initial_stage:
        boxes_by_model['Adapted'] = after
    cards = [
        Card(
            final.paths[index],  # the images may have moved before the run was resumed
            [_create_panel(each, index, f'{title}: ') for title, each in boxes_by_model.items()],
        )
        for index in select_evenly_spaced(len(final.paths), MAX_SAMPLE_CARDS)
    ]
    target = TargetSection(
        sample_description=(
            f'{len(final.paths)} evenly spaced target images, '
            f'and boxes with a score of at least {threshold}'
        ),
        indicators=_compute_indicators(before, after),
        before_and_after=Gallery(
            cards, f'An evenly spaced sample. Boxes with a score of at least {threshold} are drawn.'
        ),
        gallery=_build_gallery(run, final.filter_scores(get_thresholds(run))),
    )
    selected, ignored = (read_coco_boxes(run, n) for n in (f'{PSEUDO_LABELS}.json', IGNORED_BOXES))
    if selected and ignored:
        target.review = _build_review_gallery(selected, ignored)
        target.add_pseudo_label_scores(
            run.classes, selected.boxes.labels, selected.boxes.scores, ignored.boxes.scores
        )
    return target


def _create_panel(predictions: ImageBoxes, image_index: int, prefix: str = '') -> Panel:
    title = f'{prefix}{len(predictions.get_indices(image_index))} detected'
    return Panel(title, overlays=predictions.create_overlays(image_index))


def _compute_indicators(before: ImageBoxes, after: ImageBoxes) -> list[Indicator]:
    def compute_values(predictions: ImageBoxes) -> list[str]:
        counts, boxes = predictions.count_boxes(), predictions.boxes
        return [
            f'{counts.mean():.1f}',
            f'{np.mean(counts == 0):.0%}',
            f'{boxes.scores.mean():.2f}' if counts.any() else '-',
            f'{len(np.unique(boxes.labels))} of {len(predictions.classes)}',
        ]

    explanations = {
        'Boxes per image': 'A large drop or increase suggests collapse.',
        'Images without a box': 'Should match how often your scenes are empty.',
        'Mean score': 'Self-training tends to raise it even when the boxes are wrong.',
        'Classes detected': 'A missing class may have been trained as background.',
    }
    return build_indicators(explanations, compute_values(before), compute_values(after))


def _build_gallery(run: Run, predictions: ImageBoxes) -> Gallery:
    cards = [
        Card(
            predictions.paths[index],
            [_create_panel(predictions, index)],
            predictions.create_tags(index),
        )
        for index in select_evenly_spaced(len(predictions.paths), MAX_GALLERY_CARDS)
    ]
    note = (
        f'The final model on {len(cards)} evenly spaced target images. Boxes are drawn from '
        f"{describe_thresholds(run)}. An image's score is that of its best box in the chosen class."
    )
    return Gallery(cards, note, order='File order')


def _build_review_gallery(selected: ImageBoxes, ignored: ImageBoxes) -> Gallery:
    """Show the images with the most ignored boxes, or without any, with the most pseudo-labels."""
    has_ignored = len(ignored.boxes.labels) > 0
    counted = (ignored if has_ignored else selected).boxes
    cards = []
    for index in select_by_count(counted.image_indices, counted.labels, MAX_REVIEW_CARDS):
        title = (
            f'{len(ignored.get_indices(index))} ignored, '
            f'{len(selected.get_indices(index))} used for training'
        )
        overlays = ignored.create_overlays(index, 'ignored', '') + selected.create_overlays(index)
        tags = merge_tags([*selected.create_tags(index), *ignored.create_tags(index)])
        cards.append(Card(selected.paths[index], [Panel(title, overlays=overlays)], tags))
    if not has_ignored:
        note = "The images with the most of the teacher's boxes of each class."
        return Gallery(cards, note, order='Most boxes first')
    note = "The images with the most of the teacher's low-confidence boxes of each class."
    legend = [('ignored', 'ignored in training')]
    return Gallery(cards, note, order='Most ignored boxes first', legend=legend)
