"""The images to which several classifiers give different classes."""

from collections.abc import Sequence

import numpy as np

from mmreclip.report.classification.predictions import ClassPredictions
from mmreclip.report.gallery import Card, Gallery, Panel, Tag, select_images, shorten_name
from mmreclip.report.run import Run
from mmreclip.report.sections import DifferenceSection, Table

MAX_CARDS = 180


def compare_validation(
    runs: Sequence[Run], predictions: Sequence[ClassPredictions]
) -> DifferenceSection:
    is_correct = [each.get_outcomes().is_correct for each in predictions]
    rows = [
        (
            run.name,
            f'{mask.mean():.1%}',
            (mask & ~is_correct[0]).sum(),
            (~mask & is_correct[0]).sum(),
        )
        for run, mask in zip(runs, is_correct, strict=True)
    ]
    reference = runs[0].name
    header = ('Run', 'Correct', f'Correct, unlike {reference}', f'Wrong, unlike {reference}')
    true_labels = predictions[0].columns['truth']
    indices, note = _select_differences(predictions, true_labels)
    cards = []
    for index in indices:
        lines = [
            f'{"✓" if mask[index] else "✗"} {line}'
            for mask, line in zip(is_correct, _format_lines(runs, predictions, index), strict=True)
        ]
        tags = [
            Tag(int(true_labels[index]), float(each.scores[index]), run_index)
            for run_index, each in enumerate(predictions)
            if not is_correct[run_index][index]
        ]
        panel = Panel(predictions[0].format_truth(index), lines)
        cards.append(Card(predictions[0].paths[index], [panel], tags))
    gallery = Gallery(
        cards,
        f'{note} The filter applies to the true class, and the order to the wrong predictions.',
        order='Mixed classes',
        kinds=[f'Errors of {shorten_name(run.name)}' for run in runs],
    )
    return DifferenceSection(Table(header, rows), gallery)


def compare_target(
    runs: Sequence[Run], predictions: Sequence[ClassPredictions]
) -> DifferenceSection:
    first = predictions[0]
    rows = [
        (
            run.name,
            f'{np.mean(each.labels == first.labels):.1%}',
            len(np.unique(each.labels)),
            f'{each.scores.mean():.2f}',
        )
        for run, each in zip(runs, predictions, strict=True)
    ]
    header = ('Run', f'Agreement with {runs[0].name}', 'Classes predicted', 'Mean confidence')
    indices, note = _select_differences(predictions, first.labels)
    cards = [
        Card(
            first.paths[index],
            [Panel('', _format_lines(runs, predictions, index))],
            [each.get_tag(index) for each in predictions],
        )
        for index in indices
    ]
    return DifferenceSection(Table(header, rows), Gallery(cards, note, order='Mixed classes'))


def _select_differences(
    predictions: Sequence[ClassPredictions], labels: np.ndarray
) -> tuple[list[int], str]:
    """Return the images to show, with each class of the (N,) `labels` in turn, and a sentence."""
    is_different = np.any([each.labels != predictions[0].labels for each in predictions], 0)
    indices = np.flatnonzero(is_different)
    confidences = np.mean([each.scores[indices] for each in predictions], 0)
    shown = select_images(indices, labels[indices], confidences, MAX_CARDS)
    note = f'The runs differ on {len(indices)} of {len(labels)} images.'
    if len(shown) < len(indices):
        note += f' These {len(shown)} are the most confident disagreements of each class.'
    return shown, note


def _format_lines(
    runs: Sequence[Run], predictions: Sequence[ClassPredictions], index: int
) -> list[str]:
    return [
        f'{shorten_name(run.name)}: {each.format_prediction(index)}'
        for run, each in zip(runs, predictions, strict=True)
    ]
