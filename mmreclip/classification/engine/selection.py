"""Choosing the target images whose classes are most worth labeling."""

from collections.abc import Sequence
from pathlib import Path

import torch

from mmreclip.classification.datasets.feature_cache import FeatureStore, get_default_cache_directory
from mmreclip.classification.datasets.image_source import ImageSource
from mmreclip.classification.engine.predictor import Classifier
from mmreclip.classification.evaluation.accuracy import iterate_probabilities
from mmreclip.classification.evaluation.outputs import write_labels
from mmreclip.engine.selection import ImageSelector
from mmreclip.methods.active_selection import select_representatives
from mmreclip.storage.run_files import OUTLIER_THRESHOLD, PSEUDO_LABELS, TARGET_PREDICTIONS
from mmreclip.utils.csv_files import read_csv
from mmreclip.utils.files import require_path

Prediction = tuple[str, float]  # a class name and its probability


class ClassificationSelector(ImageSelector):
    """Writes a CSV file with each image's predicted class."""

    suffix = '.csv'

    def list_target_images(self) -> list[Path]:
        path = self.work_dir.path / TARGET_PREDICTIONS / f'{self.results.initial_stage}.csv'
        rows = read_csv(require_path(path, "The run's list of target images"))
        return self.locate_images(path, [row['image'] for row in rows])

    @torch.no_grad()
    def select_images(
        self, predictor: Classifier, paths: Sequence[Path], count: int
    ) -> list[tuple[Path, Prediction]]:
        model, images = predictor.model, ImageSource([str(path) for path in paths])
        outliers = self._list_outliers()
        excluded = torch.tensor(self.find_redundant_images([each.hex() for each in images.digests]))
        excluded |= torch.tensor([path in outliers for path in paths])
        if not (count := min(count, int((~excluded).sum()))):
            return []
        encoder = model.towers
        store = FeatureStore(encoder.preprocess, encoder.device, get_default_cache_directory())
        probabilities = torch.cat(list(iterate_probabilities(model, store, images)))
        features = [store.get_features(images, each) for each in model.get_extractors()]
        indices = select_representatives(torch.cat(features, 1), probabilities, count, excluded)
        scores, labels = probabilities.max(1)
        return [
            (paths[index], (model.classes[labels[index]], float(scores[index])))
            for index in indices.tolist()
        ]

    def _list_outliers(self) -> set[Path]:
        """Return the images that probably show none of the classes."""
        path = self.work_dir.path / f'{PSEUDO_LABELS}.csv'
        rows = read_csv(path) if self.work_dir.is_owned(path) else []
        names = [r['image'] for r in rows if float(r.get('outlier_score') or 0) > OUTLIER_THRESHOLD]
        return set(self.locate_images(path, names)) if names else set()

    def write_labels(self, out: Path, selection: Sequence[tuple[Path, Prediction]]) -> None:
        names, scores = zip(*(prediction for _, prediction in selection), strict=True)
        write_labels(out, [str(path) for path, _ in selection], names, scores)
