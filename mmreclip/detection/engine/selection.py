"""Choosing the target images whose boxes are most worth labeling."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mmreclip.detection.datasets.formats import read_unlabeled
from mmreclip.detection.datasets.formats.coco_writer import write_coco
from mmreclip.detection.datasets.formats.records import Box, LabeledImage
from mmreclip.detection.engine.predictor import Detections, Detector
from mmreclip.engine.sampler import select_evenly_spaced
from mmreclip.engine.selection import ImageSelector
from mmreclip.methods.box_selection import compute_uncertainty, select_uncertain_images
from mmreclip.storage.run_files import PSEUDO_LABELS
from mmreclip.utils.files import read_json
from mmreclip.utils.images import ImageFile, prefetch_images
from mmreclip.utils.progress import track_progress

MIN_CANDIDATES = 1000  # of a larger target, evenly spaced, since each needs a forward pass
CANDIDATES_PER_IMAGE = 20
THUMBNAIL_SIZE = (4, 4)  # enough to tell lighting and scenes apart, and to group similar frames


class DetectionSelector(ImageSelector):
    """Writes COCO JSON with the boxes that reach their class's threshold."""

    suffix = '.json'

    def list_target_images(self) -> list[Path]:
        path = self.work_dir.path / f'{PSEUDO_LABELS}.json'
        if not self.work_dir.is_owned(path):  # the run did not adapt, or the file was edited
            target = self.results.protocol['target']
            images = read_unlabeled(target['path'], target.get('pattern')).images
            return [image.file.path for image in images]
        content = read_json(path)
        directory = content['info']['mmreclip']['images']
        names = [f'{directory}/{image["file_name"]}' for image in content['images']]
        return self.locate_images(path, names)

    def select_images(
        self, predictor: Detector, paths: Sequence[Path], count: int
    ) -> list[tuple[Path, LabeledImage]]:
        paths = self.remove_redundant_images(paths)
        candidate_count = max(MIN_CANDIDATES, CANDIDATES_PER_IMAGE * count)
        paths = [paths[index] for index in select_evenly_spaced(len(paths), candidate_count)]
        if not paths:
            return []
        descriptors, uncertainty, images = [], [], []
        decoded = track_progress(prefetch_images(paths), 'Predicting', len(paths))
        for path, image in zip(paths, decoded, strict=True):
            detections = predictor(image)
            descriptors.append(np.asarray(image.resize(THUMBNAIL_SIZE, Image.Resampling.BOX)))
            uncertainty.append(self._compute_uncertainty(detections))
            boxes = [
                Box(row.label, row.box)
                for row in detections.rows(sure_only=True)
                if row.label in self.results.classes
            ]
            images.append(LabeledImage(ImageFile(path, *image.size), boxes))
        indices = select_uncertain_images(
            torch.from_numpy(np.stack(descriptors)).flatten(1) / 255,
            torch.stack(uncertainty),
            min(count, len(paths)),
        )
        return [(paths[index], images[index]) for index in indices.tolist()]

    def _compute_uncertainty(self, detections: Detections) -> Tensor:
        classes = self.results.classes  # a closed head also reports its other classes
        rows = [row for row in detections.rows() if row.label in classes]
        boxes = torch.tensor([row.box for row in rows]).view(-1, 4)
        relative_sizes = (boxes[:, 2:] - boxes[:, :2]) / torch.tensor(detections.size)
        return compute_uncertainty(
            torch.tensor([row.score / max(detections.thresholds[row.label], 1e-6) for row in rows]),
            torch.tensor([classes.index(row.label) for row in rows], dtype=torch.long),
            relative_sizes.prod(1).abs().sqrt(),
            len(classes),
        )

    def write_labels(self, out: Path, selection: Sequence[tuple[Path, LabeledImage]]) -> None:
        # Without scores: a labeling tool keeps them, and readers then refuse the corrected boxes.
        images = [(file._replace(path=path), boxes) for path, (file, boxes) in selection]
        write_coco(out, images, self.results.classes)
