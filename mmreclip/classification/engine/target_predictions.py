"""Saving a classifier's target predictions and pseudo-labels, for the report and for export."""

from pathlib import Path

import torch

from mmreclip.classification.datasets.domain_pair import ClassificationDomainPair
from mmreclip.classification.evaluation.accuracy import CHUNK_SIZE, predict_top_classes
from mmreclip.classification.evaluation.outputs import write_labels
from mmreclip.classification.models.base import CLIPClassifier
from mmreclip.engine.model import TARGET


@torch.no_grad()
def predict_target(
    model: CLIPClassifier, data: ClassificationDomainPair, path: Path | None
) -> None:
    """Save each target image's class, and its coordinates in a 2-D projection of the features.

    Every process must call it. `path` is None in all but the one that writes.
    """
    store, images = data.feature_store, data.image_sources[TARGET]
    scores, labels = predict_top_classes(model, store, images)
    features = torch.cat([store.get_features(images, each) for each in model.get_extractors()], 1)
    if path:
        x, y = _project_to_plane(features, labels).round(decimals=4).T.tolist()
        names = [model.classes[label] for label in labels.tolist()]
        columns = _compute_outlier_column(model, features)
        write_labels(path, images.names, names, scores.tolist(), x=x, y=y, **columns)


@torch.no_grad()
def _compute_outlier_column(model: CLIPClassifier, features: torch.Tensor) -> dict[str, list]:
    if (scorer := model.build_outlier_scorer()) is None:
        return {}
    scores = torch.cat(
        [scorer(each.to(model.towers.device)) for each in features.split(CHUNK_SIZE)]
    )
    return dict(outlier_score=[round(score, 6) for score in scores.tolist()])


def _project_to_plane(features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Project onto the two directions in which the predicted classes' means differ most."""
    features = features.double() - features.mean(0)
    counts = labels.bincount()
    sums = features.new_zeros(len(counts), features.shape[1]).index_add_(0, labels, features)
    between = sums.T @ (sums / counts.clamp(min=1)[:, None])
    # With fewer than three classes `between` has a rank below 2; the total scatter breaks the tie.
    return features @ torch.linalg.eigh(between + 1e-3 * features.T @ features).eigenvectors[:, -2:]


def save_pseudo_labels(model: CLIPClassifier, data: ClassificationDomainPair, path: Path) -> None:
    """Save every target image's pseudo-label, and whether it was selected for training."""
    assert data.pseudo_labels is not None
    columns = (data.pseudo_labels.labels, data.pseudo_labels.scores, data.pseudo_labels.is_selected)
    labels, scores, is_selected = (column.tolist() for column in columns)
    names = [model.classes[label] for label in labels]
    write_labels(
        path,
        data.image_sources[TARGET].names,
        names,
        scores,
        taught=[int(each) for each in is_selected],
        **_compute_outlier_column(model, data.frozen_features.get(TARGET, torch.empty(0))),
    )
