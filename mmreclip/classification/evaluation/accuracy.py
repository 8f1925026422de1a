"""Accuracy on labeled images."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.evaluator import BaseMetric
from torch import Tensor

from mmreclip.classification.datasets.feature_cache import FeatureStore
from mmreclip.classification.datasets.image_source import ImageSource
from mmreclip.classification.datasets.images import BaseClassificationDataset
from mmreclip.classification.evaluation.outputs import draw_label, write_labels
from mmreclip.classification.models.base import CLIPClassifier
from mmreclip.errors import check_choice
from mmreclip.storage.labeled_target import exclude_labeled_images
from mmreclip.utils.class_map import ClassMap
from mmreclip.utils.drawn_images import plan_drawn_paths, save_drawn_image
from mmreclip.utils.progress import track_progress

CHUNK_SIZE = 8192
AVERAGE_DESCRIPTIONS = {
    'images': 'top-1 accuracy over images',
    'classes': "the mean of each class's top-1 accuracy",
}


@torch.no_grad()
def iterate_probabilities(
    model: CLIPClassifier, store: FeatureStore, images: ImageSource
) -> Iterator[Tensor]:
    """Yield the (n, K) class probabilities of up to `CHUNK_SIZE` images at a time, on the CPU."""
    extractors = model.get_extractors()
    chunks = [store.get_features(images, each).split(CHUNK_SIZE) for each in extractors]
    head, device = model.build_head(), model.towers.device
    for features in zip(*chunks, strict=True):
        yield head(*(each.to(device) for each in features)).softmax(1).cpu()


def predict_top_classes(
    model: CLIPClassifier, store: FeatureStore, images: ImageSource
) -> tuple[Tensor, Tensor]:
    """Return each image's highest probability and its class index, both (N,)."""
    scores, labels = zip(
        *(each.max(1) for each in iterate_probabilities(model, store, images)), strict=True
    )
    return torch.cat(scores), torch.cat(labels)


class ClassificationEvaluator:
    """Top-1 accuracy, and any further metrics.

    Args:
        metrics: each processes samples with MMPretrain's `pred_score`, `pred_label` and `gt_label`.
        average: over 'images', or over 'classes' as in VisDA.
    """

    name, suffix = 'accuracy', '.csv'

    def __init__(
        self,
        model: CLIPClassifier,
        store: FeatureStore,
        dataset: BaseClassificationDataset,
        metrics: Sequence[BaseMetric] = (),
        average: str = 'images',
    ) -> None:
        check_choice(average, list(AVERAGE_DESCRIPTIONS), 'val_evaluator.average')
        self.model, self.store, self.dataset, self.metrics = model, store, dataset, metrics
        self.average, self.rule = average, AVERAGE_DESCRIPTIONS[average]
        self.images, self.true_labels = dataset.select_labeled_images(model.classes)

    def exclude_labeled_images(self, labeled_digests: Collection[str]) -> None:
        """Leave out the images that a run trained on through `target_labels`."""
        if labeled_digests and self.images.are_files:
            names = self.images.names
            indices, notes = exclude_labeled_images(names, labeled_digests, self.dataset.path)
            self.images = ImageSource([names[index] for index in indices])
            self.true_labels = self.true_labels[indices]
            self.dataset.notes += notes

    def describe(self) -> dict[str, Any]:
        return self.dataset.build_summary(self.images, self.model.classes, self.true_labels)

    def evaluate(self) -> dict[str, float]:
        classes = self.model.classes
        self.scores, labels = predict_top_classes(self.model, self.store, self.images)
        self.predicted_names = [classes[label] for label in labels.tolist()]
        # A class that is listed twice has the labels of its first index.
        first_indices = torch.tensor(list(map(ClassMap(classes).get_index, classes)))
        is_correct = first_indices[labels] == self.true_labels
        per_image, counts = 100.0 * is_correct.double(), self.true_labels.bincount()
        present_labels = counts.nonzero()[:, 0]
        per_class = self.true_labels.bincount(per_image)[present_labels] / counts[present_labels]
        return {
            self.name: float((per_image if self.average == 'images' else per_class).mean()),
            **{
                f'{self.name}/{classes[label]}': accuracy
                for label, accuracy in zip(present_labels.tolist(), per_class.tolist(), strict=True)
            },
            **(self._compute_other_metrics() if self.metrics else {}),
        }

    def _compute_other_metrics(self) -> dict[str, float]:
        """Every process has all predictions, so nothing is gathered."""
        for metric in self.metrics:
            metric.dataset_meta = dict(classes=self.model.classes)
            metric.results.clear()
        chunks = iterate_probabilities(self.model, self.store, self.images)
        for probabilities, labels in zip(chunks, self.true_labels.split(CHUNK_SIZE), strict=True):
            samples = [
                dict(
                    pred_score=scores,
                    pred_label=scores.argmax(0, keepdim=True),
                    gt_label=label[None],
                )
                for scores, label in zip(probabilities, labels, strict=True)
            ]
            for metric in self.metrics:
                metric.process(None, samples)
        scores: dict[str, float] = {}
        for metric in self.metrics:
            # An entry `accuracy/...` would be read as a class's accuracy.
            prefix = (
                type(metric).__name__ if metric.prefix in (None, '', self.name) else metric.prefix
            )
            scores |= {
                f'{prefix}/{key}': float(value)
                for key, value in metric.compute_metrics(metric.results).items()
            }
        return scores

    def write_predictions(self, path: Path) -> None:
        true_names = [self.model.classes[label] for label in self.true_labels.tolist()]
        write_labels(
            path, self.images.names, self.predicted_names, self.scores.tolist(), truth=true_names
        )

    def write_stage_files(self, path: Path) -> None:
        self.write_predictions(path)  # its column `truth` is all that the report needs

    def draw_predictions(self, output_directory: Path) -> None:
        paths = plan_drawn_paths(output_directory, self.images.names, '--show-dir')
        for index, path in enumerate(track_progress(paths, 'Drawing')):
            name, score = self.predicted_names[index], float(self.scores[index])
            image = draw_label(
                self.images.load_image(index), self.model.classes.index(name), name, score
            )
            save_drawn_image(image, path)
