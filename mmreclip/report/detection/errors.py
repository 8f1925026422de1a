"""A detector's errors on the validation images."""

import numpy as np

from mmreclip.report.detection.predictions import MATCH_IOU, compute_ious, describe_thresholds
from mmreclip.report.detection.validation import LEGEND, NO_MATCH_SCORE, MatchedBoxes
from mmreclip.report.gallery import Card, Gallery, Panel, select_by_count
from mmreclip.report.run import Run
from mmreclip.report.sections import ErrorSection, Table
from mmreclip.report.statistics import (
    ERROR_KINDS,
    FALSE_ALARM,
    MISS,
    ErrorCounts,
    build_confusion_table,
)

MAX_CARDS = 36
MIN_OVERLAP_IOU = 0.1  # below it, a box is unrelated to an object


def build_error_section(run: Run, matched: MatchedBoxes) -> ErrorSection:
    classes, misses, false_alarms = run.classes, matched.misses, matched.false_alarms
    counts = ErrorCounts.from_labels(
        matched.correct.boxes.labels, misses.boxes.labels, false_alarms.boxes.labels, len(classes)
    )
    image_indices = np.concatenate([misses.boxes.image_indices, false_alarms.boxes.image_indices])
    labels = np.concatenate([misses.boxes.labels, false_alarms.boxes.labels])
    cards = [
        Card(
            matched.paths[index],
            [Panel(matched.format_counts(index), overlays=matched.create_overlays(index))],
            [*misses.create_tags(index, MISS), *false_alarms.create_tags(index, FALSE_ALARM)],
        )
        for index in select_by_count(image_indices, labels, MAX_CARDS)
    ]
    image_count = len(np.unique(image_indices))
    note = f'{image_count} of {len(matched.paths)} validation images have an error.'
    if image_count > len(cards):
        note += f' These {len(cards)} have the most errors of each class.'
    if cards:
        note += ' The score of a miss is that of its match below the threshold, or 0.'
    causes, confusions = _classify_errors(matched)
    return ErrorSection(
        f'Boxes count from {describe_thresholds(run)}, which no validation label has influenced.',
        counts.build_table(classes),
        confusions,
        Gallery(cards, note, order='Most errors first', kinds=ERROR_KINDS, legend=LEGEND),
        causes=causes,
        operating_points=counts.get_operating_points(),
    )


def _classify_errors(matched: MatchedBoxes) -> tuple[Table, Table]:
    """Return the errors by cause, and the most frequent of the wrong classes."""
    false_alarms, labels = matched.false_alarms, matched.false_alarms.boxes.labels
    # Each false alarm's best IoU with an object of its class, and with one of another class.
    same_ious, other_ious = np.zeros((2, len(labels)))
    other_labels = np.zeros_like(labels)
    for image_index in np.unique(false_alarms.boxes.image_indices):
        objects = matched.objects.get_image(image_index)
        if len(objects.labels):
            indices = false_alarms.get_indices(image_index)
            ious = compute_ious(false_alarms.get_image(image_index), objects)
            is_same = labels[indices, None] == objects.labels
            same_ious[indices] = (ious * is_same).max(1)
            other_ious[indices] = (ious * ~is_same).max(1)
            other_labels[indices] = objects.labels[(ious * ~is_same).argmax(1)]
    conditions = {
        'a second box on an object': same_ious >= MATCH_IOU,
        'the wrong class': other_ious >= MATCH_IOU,
        f'poorly located (IoU from {MIN_OVERLAP_IOU})': same_ious >= MIN_OVERLAP_IOU,
        'no object of its class there': np.ones(len(labels), bool),
    }
    causes = np.argmax(list(conditions.values()), 0)  # the first that applies
    is_below_threshold = matched.misses.boxes.scores != NO_MATCH_SCORE
    rows = [
        ('Miss: its box is below the threshold', is_below_threshold.sum()),
        ('Miss: no matching box at any score', (~is_below_threshold).sum()),
        *(
            (f'False alarm: {name}', (causes == index).sum())
            for index, name in enumerate(conditions)
        ),
    ]
    is_confused = causes == list(conditions).index('the wrong class')
    return Table(('Cause', 'Count'), rows), build_confusion_table(
        other_labels[is_confused], labels[is_confused], false_alarms.classes
    )
