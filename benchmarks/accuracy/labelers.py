"""The pseudo-labelers on stored features of OpenAI's and LAION's CLIP."""

import runpy
from statistics import fmean
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

import mmreclip
from benchmarks.accuracy.samples import Samples
from benchmarks.tables import format_markdown_table
from mmreclip.methods.pseudo_labeling import graph

Problem = tuple[Any, Any, Any]  # images, texts, labels
DATASETS = ('amazon', 'dslr', 'webcam', 'eurosat', 'mnist', 'cifar100')
ROWS: dict[str, dict[str, Any]] = {
    **{name: dict(method=name) for name in ('zero_shot', 'reclip', 'transclip', 'stata', 'robust')},
    **{
        f'robust, {part}=0': {part: 0}
        for part in ('clusters', 'smoothing', 'debias', 'sparsity', 'balancing')
    },
}


def _load_aerial_problems(samples: Samples) -> dict[str, list[Problem]]:
    protocol = runpy.run_path(str(samples.directory / 'tools/score_pseudo_labels.py'))
    files = [np.load(path) for path in sorted(samples.directory.glob('data/whurs19/*.npz'))]
    return {
        regime: [
            (file['images'][rows], file['texts'], file['labels'][rows])
            for file in files
            for rows in protocol['subsets'](file['labels'], regime)
        ]
        for regime in protocol['REGIMES']
    }


def _load_laion_problems(samples: Samples) -> dict[str, list[Problem]]:
    """Load the features of LAION's ViT-B/32."""
    files = {
        name: np.load(samples.directory / f'data/clip_features/{name}.npz') for name in DATASETS
    }
    return {name: [(file['images'], file['texts'], file['labels'])] for name, file in files.items()}


def _format_accuracy(problems: list[Problem], options: dict[str, Any]) -> str:
    is_correct = (
        mmreclip.pseudo_label(images, texts, **options).argmax(1) == torch.as_tensor(labels)
        for images, texts, labels in problems
    )
    return f'{fmean(100 * float(each.float().mean()) for each in is_correct):.1f}'


def format_table(samples: Samples) -> str:
    columns = {**_load_aerial_problems(samples), **_load_laion_problems(samples)}
    rows = {
        name: [_format_accuracy(problems, options) for problems in columns.values()]
        for name, options in ROWS.items()
    }
    images = torch.nn.functional.normalize(torch.as_tensor(columns['amazon'][0][0]).float())
    exact = graph.find_nearest_neighbors(images, 4)[1]
    # As at 500,000 images, a search on amazon then sees about a twentieth of the cells.
    with patch.multiple(graph, MAX_EXACT_ROWS=0, CELL_SIZE=6):
        rows['robust, approximate neighbors'] = [
            _format_accuracy(problems, {}) for problems in columns.values()
        ]
        approximate = graph.find_nearest_neighbors(images, 4)[1]
    is_recalled = (approximate[:, None] == exact[..., None]).any(2)
    recall = f'\nRecall of the approximate neighbors on amazon: {is_recalled.float().mean():.1%}\n'
    return format_markdown_table(['Accuracy', *columns], rows) + recall
