"""The images on which several detectors give different boxes."""

from collections.abc import Callable, Sequence

import numpy as np

from mmreclip.report.detection.predictions import (
    MATCH_IOU,
    ImageBoxes,
    compute_ious,
    get_thresholds,
)
from mmreclip.report.detection.validation import LEGEND, MatchedBoxes
from mmreclip.report.gallery import Card, Gallery, Panel, merge_tags, select_by_count, shorten_name
from mmreclip.report.run import Run
from mmreclip.report.sections import DifferenceSection, Table
from mmreclip.report.statistics import compute_class_curves
from mmreclip.storage.matches import Boxes

MAX_PANELS = 48  # of one gallery, in which an image has one for each run


def compare_validation(runs: Sequence[Run], matched: Sequence[MatchedBoxes]) -> DifferenceSection:
    """Runs differ on an object that only some find, and on a false alarm that only some raise."""
    first, reference = matched[0], runs[0].name
    rows = [
        (
            run.name,
            f'{np.mean(list(compute_class_curves(each.get_outcomes()).values())) * 100:.1f}',
            each.is_found.sum(),
            (each.is_found & ~first.is_found).sum(),
            (~each.is_found & first.is_found).sum(),
            len(each.false_alarms.boxes.labels),
        )
        for run, each in zip(runs, matched, strict=True)
    ]
    header = ('Run', 'AP50', 'Found', f'Found, unlike {reference}', f'Missed, unlike {reference}')
    is_found_by_any = np.any([each.is_found for each in matched], 0)
    false_alarms = [each.false_alarms for each in matched]
    differences = [
        *(each.objects.filter_boxes(is_found_by_any & ~each.is_found) for each in matched),
        *map(ImageBoxes.filter_boxes, false_alarms, _find_disputed_boxes(false_alarms)),
    ]

    def create_panel(run_index: int, image_index: int) -> Panel:
        return Panel(
            shorten_name(runs[run_index].name),
            [matched[run_index].format_counts(image_index)],
            matched[run_index].create_overlays(image_index),
        )

    gallery = _build_gallery(len(runs), differences, create_panel)
    gallery.legend = LEGEND
    return DifferenceSection(Table((*header, 'False alarms'), rows), gallery)


def compare_target(runs: Sequence[Run], predictions: Sequence[ImageBoxes]) -> DifferenceSection:
    """Runs differ on a box that not all have. Only the classes that all runs know are compared."""
    thresholds = np.array(list(map(get_thresholds, runs)))
    is_shared = np.isfinite(thresholds).all(0)
    thresholds[:, ~is_shared] = np.inf
    confident = list(map(ImageBoxes.filter_scores, predictions, thresholds))
    masks = _find_disputed_boxes(confident)
    rows = [
        (run.name, len(mask), mask.sum(), f'{np.mean(each.count_boxes() == 0):.0%}')
        for run, each, mask in zip(runs, confident, masks, strict=True)
    ]
    header = ('Run', 'Boxes', 'Boxes that another run lacks', 'Images without a box')
    disputed = list(map(ImageBoxes.filter_boxes, confident, masks))
    agreed = [each.filter_boxes(~mask) for each, mask in zip(confident, masks, strict=True)]

    def create_panel(run_index: int, image_index: int) -> Panel:
        return Panel(
            shorten_name(runs[run_index].name),
            [f'{len(confident[run_index].get_indices(image_index))} detected'],
            agreed[run_index].create_overlays(image_index, 'truth', '')
            + disputed[run_index].create_overlays(image_index),
        )

    gallery = _build_gallery(len(runs), disputed, create_panel)
    gallery.legend = [('truth', 'a box that all runs have')]
    if not is_shared.all():
        gallery.note += f' Only the {is_shared.sum()} classes that all runs have are compared.'
    return DifferenceSection(Table(header, rows), gallery)


def _find_disputed_boxes(predictions: Sequence[ImageBoxes]) -> list[np.ndarray]:
    """Return a mask of each run's boxes that some other run lacks, by class and `MATCH_IOU`."""
    box_counts = [len(each.boxes.labels) for each in predictions]
    run_indices = np.arange(len(predictions)).repeat(box_counts)
    boxes = Boxes._make(
        map(np.concatenate, zip(*(each.boxes for each in predictions), strict=True))
    )
    order = boxes.image_indices.argsort(kind='stable')
    is_disputed = np.zeros(len(order), bool)
    for indices in np.split(order, np.flatnonzero(np.diff(boxes.image_indices[order])) + 1):
        image = Boxes._make(column[indices] for column in boxes)
        is_match = (compute_ious(image, image) >= MATCH_IOU) & (
            image.labels[:, None] == image.labels
        )
        is_in_run = run_indices[indices, None] == np.arange(len(predictions))  # (boxes, runs)
        is_disputed[indices] = ~(is_match @ is_in_run | is_in_run).all(1)
    return np.split(is_disputed, np.cumsum(box_counts)[:-1])


def _build_gallery(
    run_count: int, differences: Sequence[ImageBoxes], create_panel: Callable[[int, int], Panel]
) -> Gallery:
    """Show the images with the most `differences`. `create_panel` takes a run and an image."""
    paths = differences[0].paths
    image_indices = np.concatenate([each.boxes.image_indices for each in differences])
    labels = np.concatenate([each.boxes.labels for each in differences])
    cards = [
        Card(
            paths[index],
            [create_panel(run_index, index) for run_index in range(run_count)],
            merge_tags(tag for each in differences for tag in each.create_tags(index)),
        )
        for index in select_by_count(image_indices, labels, MAX_PANELS // run_count)
    ]
    image_count = len(np.unique(image_indices))
    note = (
        f'The runs differ on {image_count} of {len(paths)} images, each run at its own suggested '
        'thresholds.'
    )
    if image_count > len(cards):
        note += f' These {len(cards)} have the most differences of each class.'
    return Gallery(cards, note, order='Most differences first')
