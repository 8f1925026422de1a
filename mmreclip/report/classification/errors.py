"""A classifier's errors on the validation images."""

import numpy as np

from mmreclip.report import charts
from mmreclip.report.classification.predictions import ClassPredictions
from mmreclip.report.gallery import Card, Gallery, Panel, Tag, select_images
from mmreclip.report.run import Run
from mmreclip.report.sections import ErrorSection
from mmreclip.report.statistics import (
    ERROR_KINDS,
    FALSE_ALARM,
    MISS,
    ErrorCounts,
    build_confusion_table,
)

MAX_CARDS = 120
MAX_MATRIX_CLASSES = 1000


def build_error_section(run: Run, predictions: ClassPredictions) -> ErrorSection:
    labels, scores, is_correct, true_labels = predictions.get_outcomes()
    classes = run.classes
    errors = np.flatnonzero(~is_correct)
    shown = select_images(errors, true_labels[errors], scores[errors], MAX_CARDS)
    cards = [
        Card(
            predictions.paths[index],
            [Panel(predictions.format_prediction(index), [predictions.format_truth(index)])],
            [
                Tag(int(true_labels[index]), float(scores[index]), MISS),
                predictions.get_tag(index, FALSE_ALARM),
            ],
        )
        for index in shown
    ]
    note = f'{len(errors)} of {len(labels)} validation images are misclassified.'
    if len(errors) > len(cards):
        note += f' These {len(cards)} are the most confident errors of each true class.'
    counts = ErrorCounts.from_labels(
        labels[is_correct], true_labels[errors], labels[errors], len(classes)
    )
    section = ErrorSection(
        'A misclassified image is a miss of its true class and a false alarm of the predicted one.',
        counts.build_table(classes),
        build_confusion_table(true_labels[errors], labels[errors], classes),
        Gallery(cards, note, order='Mixed classes', kinds=ERROR_KINDS),
    )
    if len(classes) <= MAX_MATRIX_CLASSES:
        section.confusion_matrix = charts.plot_confusion_matrix(true_labels, labels, classes)
    return section
