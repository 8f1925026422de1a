"""The report's charts. Each `plot_*` function returns a PNG data URI."""

import io
import warnings
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mmreclip.report.thumbnails import encode_data_uri

PRIMARY_COLOR = '#2563a8'
MAX_LABELED_CLASSES = 40  # with more, labels would overlap


def _create_axes(width: float = 6.4, height: float = 2.9) -> Axes:
    axes = Figure((width, height), dpi=130, layout='constrained').add_subplot()
    axes.spines[['top', 'right']].set_visible(False)
    return axes


def _encode_figure(axes: Axes) -> str:
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')  # about scripts that the font lacks
        axes.figure.savefig(content, format='png')  # type: ignore[union-attr]
    return encode_data_uri(content.getvalue(), 'png')


def _format_label(name: str) -> str:
    """Truncate `name`, and escape dollar signs, which would start a matplotlib formula."""
    return (name if len(name) <= 22 else name[:21] + '…').replace('$', r'\$')


def plot_losses(losses: dict[str, list[list[float]]]) -> str:
    """Plot the [step, mean loss] pairs of each stage."""
    axes = _create_axes()
    for stage, points in losses.items():
        axes.plot(
            *np.transpose(points),
            marker='.',
            markersize=3,
            label=_format_label(stage.replace('_', ' ')),
        )
    axes.set(xlabel='step', ylabel='training loss')
    axes.legend(frameon=False)
    return _encode_figure(axes)


def plot_validation_scores(points: list[list[float]], metric: str) -> str:
    """Plot [step, score] pairs, with scores of `metric` in percent."""
    axes = _create_axes()
    axes.plot(*np.transpose(points), marker='.', color=PRIMARY_COLOR)
    axes.set(xlabel='step', ylabel=f'validation {_format_label(metric)}')
    return _encode_figure(axes)


def plot_score_histogram(selected: np.ndarray, excluded: np.ndarray) -> str:
    """Plot the scores, in [0, 1], of the pseudo-labels that were and were not trained on."""
    axes = _create_axes()
    series = [('used for training', PRIMARY_COLOR, selected)]
    if len(excluded):
        series.append(('not used', '#c3c9d1', excluded))
    names, colors, scores = zip(*series, strict=True)
    axes.hist(
        list(scores),
        bins=40,
        range=(0, 1),
        stacked=True,
        color=colors,
        label=names,
    )
    axes.set(xlabel='score', ylabel='pseudo-labels')
    axes.legend(frameon=False)
    return _encode_figure(axes)


def plot_confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: Sequence[str]) -> str:
    """Plot the row-normalized matrix of (N,) true and (N,) predicted class indices."""
    counts = np.zeros((len(classes), len(classes)), np.float32)
    np.add.at(counts, (truth, predicted), 1)
    axes = _create_axes(6.4, 6.4)
    axes.imshow(counts / counts.sum(1, keepdims=True).clip(min=1), cmap='Blues', vmin=0, vmax=1)
    if len(classes) <= MAX_LABELED_CLASSES:
        names = [_format_label(name) for name in classes]
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize=7)
        axes.set_yticks(range(len(names)), names, fontsize=7)
    axes.set(xlabel='predicted', ylabel='true')
    return _encode_figure(axes)


def plot_embedding(points: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> str:
    """Plot (N, 2) `points`, colored by their (N,) class indices, and name the largest classes."""
    axes = _create_axes(6.4, 6.4)
    axes.scatter(
        points[:, 0],
        points[:, 1],
        c=labels % 20,
        cmap='tab20',
        vmin=-0.5,
        vmax=19.5,
        s=12,
        linewidths=0,
        alpha=0.8,
    )
    for label in np.argsort(-np.bincount(labels))[:12]:
        if (labels == label).any():
            axes.annotate(
                _format_label(classes[label]),
                tuple(np.median(points[labels == label], 0)),
                fontsize=8,
                ha='center',
            )
    axes.set_axis_off()
    return _encode_figure(axes)
