"""The sections of a classifier's report that need no labels."""

import numpy as np

from mmreclip.engine.sampler import select_evenly_spaced
from mmreclip.report import charts
from mmreclip.report.classification.predictions import (
    ClassPredictions,
    read_pseudo_labels,
    read_target,
)
from mmreclip.report.gallery import Card, Gallery, Panel, Tag, select_images
from mmreclip.report.run import Run
from mmreclip.report.sections import Indicator, TargetSection, build_indicators
from mmreclip.storage.run_files import OUTLIER_THRESHOLD

MAX_SAMPLE_CARDS = 12
MAX_GALLERY_CARDS = 240
MAX_OUTLIER_CARDS = 60
MAX_POINTS = 5000


def build_target_section(run: Run) -> TargetSection | None:
    """Compare the initial and the final predictions on the target images."""
    results = run.results
    before, after = (read_target(run, name) for name in (results.initial_stage, run.final_stage))
    if before is None or after is None:
        return None
    image_count, is_outlier = len(after.paths), _get_outlier_mask(after)

    def create_card(index: int) -> Card:
        lines = [f'{results.initial_title}: {before.format_prediction(index)}']
        if is_outlier[index]:
            lines.append(f'outlier score {after.columns["outlier_score"][index]:.2f}')
        panel = Panel(after.format_prediction(index), lines)
        return Card(after.paths[index], [panel], [after.get_tag(index)])

    changed = np.flatnonzero(before.labels != after.labels)
    candidates = changed if len(changed) else np.arange(image_count)
    sample = candidates[select_evenly_spaced(len(candidates), MAX_SAMPLE_CARDS)]
    shown = select_images(
        np.arange(image_count), after.labels, after.scores, MAX_GALLERY_CARDS, is_spread=True
    )
    ascending = after.scores.argsort(kind='stable')
    pseudo_labels = read_pseudo_labels(run)
    target = TargetSection(
        sample_description=f'all {image_count} target images',
        indicators=_compute_indicators(run, before, after),
        before_and_after=Gallery(
            list(map(create_card, sample)),
            f'{len(changed)} of {image_count} images changed class. '
            'This is an evenly spaced sample.',
        ),
        gallery=Gallery(
            list(map(create_card, shown)),
            f'The final model on {len(shown)} of {image_count} target images. The sample is '
            "balanced over the predicted classes, and spread over each one's scores.",
            order='Mixed classes',
        ),
        review=Gallery(
            list(map(create_card, ascending[~is_outlier[ascending]][:MAX_SAMPLE_CARDS])),
            'The images with the lowest confidence under the final model.',
        ),
        outliers=_build_outlier_gallery(after, pseudo_labels),
        embedding=_plot_embedding(after),
    )
    if pseudo_labels:
        _add_pseudo_labels(target, pseudo_labels)
    return target


def _compute_indicators(
    run: Run, before: ClassPredictions, after: ClassPredictions
) -> list[Indicator]:
    def compute_values(predictions: ClassPredictions) -> list[str]:
        counts = np.bincount(predictions.labels)
        return [
            f'{np.count_nonzero(counts)} of {len(set(run.classes))}',
            f'{counts.max() / counts.sum():.0%}',
            f'{predictions.scores.mean():.2f}',
            f'{np.mean(predictions.labels == before.labels):.0%}',
        ]

    explanations = {
        'Classes predicted': 'A large drop suggests collapse, unless classes are absent.',
        'Fraction in the largest class': 'Should match the class distribution of your data.',
        'Mean confidence': 'Self-training tends to raise it even when the labels are wrong.',
        f'Agreement with {run.results.initial_title}': 'If it is very low, inspect the images.',
    }
    return build_indicators(explanations, compute_values(before), compute_values(after))


def _get_outlier_mask(predictions: ClassPredictions) -> np.ndarray:
    default = np.zeros(len(predictions.paths))
    return predictions.columns.get('outlier_score', default) > OUTLIER_THRESHOLD


def _build_outlier_gallery(
    final: ClassPredictions, pseudo_labels: ClassPredictions | None
) -> Gallery | None:
    """Show the final model's outliers, or the pseudo-labeler's if only that has outlier scores."""
    scored = [each for each in (final, pseudo_labels) if each and 'outlier_score' in each.columns]
    if not scored:
        return None
    predictions = scored[0]
    scores, count = predictions.columns['outlier_score'], _get_outlier_mask(predictions).sum()
    shown = np.argsort(-scores, kind='stable')[select_evenly_spaced(count, MAX_OUTLIER_CARDS)]
    cards = [
        Card(
            predictions.paths[index],
            [
                Panel(
                    f'outlier score {scores[index]:.2f}',
                    [f'nearest: {predictions.format_prediction(index)}'],
                )
            ],
            [Tag(int(predictions.labels[index]), float(scores[index]))],
        )
        for index in shown
    ]
    note = (
        f'{count} of {len(scores)} target images have an outlier score above {OUTLIER_THRESHOLD}.'
    )
    if scored[-1] is pseudo_labels and (excluded_count := _get_outlier_mask(scored[-1]).sum()):
        note += f' Training left out {excluded_count} as outliers.'
    if count > len(cards):
        note += f' This sample of {len(cards)} covers their range of scores.'
    if count:
        note += ' If many show the same thing, add it to --classes.'
    return Gallery(cards, note, order='Original order', score_name='outlier score')


def _plot_embedding(predictions: ClassPredictions) -> str:
    sample = predictions.select(select_evenly_spaced(len(predictions.paths), MAX_POINTS))
    points = np.stack([sample.columns['x'], sample.columns['y']], 1)
    return charts.plot_embedding(points, sample.labels, sample.classes)


def _add_pseudo_labels(target: TargetSection, pseudo_labels: ClassPredictions) -> None:
    scores = pseudo_labels.scores
    is_selected = pseudo_labels.columns.get('taught', np.ones(len(scores))) != 0
    target.add_pseudo_label_scores(
        pseudo_labels.classes,
        pseudo_labels.labels[is_selected],
        scores[is_selected],
        scores[~is_selected],
    )
