"""Saving a detector's target predictions and pseudo-labels, for the report and for export."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from torchvision.ops import box_iou

from mmreclip.detection.datasets.domain_pair import DetectionDomainPair
from mmreclip.detection.evaluation.outputs import Detection, write_detections
from mmreclip.detection.models.base import BaseAdaptedDetector
from mmreclip.detection.models.overlap_decay import SAME_OBJECT_IOU
from mmreclip.engine.model import TARGET
from mmreclip.engine.sampler import select_evenly_spaced
from mmreclip.storage.run_files import IGNORED_BOXES, PSEUDO_LABELS
from mmreclip.utils.progress import track_progress

SAMPLE_SIZE = 32  # target images that are predicted before and after
MIN_LABELS = 10  # of a class in the sample, below which no threshold is fitted


@torch.no_grad()
def sample_target(
    model: BaseAdaptedDetector, data: DetectionDomainPair, path: Path
) -> dict[int, list[Detection]]:
    """Save and return the detections on evenly spaced target images, by image index."""
    target = data.datasets[TARGET]
    indices = select_evenly_spaced(len(target), SAMPLE_SIZE)
    predictions = {}
    for index in track_progress(indices, 'Sampling the target'):
        (sample,) = model.test_step(pseudo_collate([data.load_test_view(index)]))
        boxes = sample.pred_instances
        predictions[index] = list(
            map(Detection, boxes.bboxes.tolist(), boxes.label_names, boxes.scores.tolist())
        )
    write_detections(
        path,
        [target.labels.images[index].file for index in indices],
        list(predictions.values()),
        model.classes,
    )
    return predictions


def save_pseudo_labels(
    data: DetectionDomainPair, classes: Sequence[str], directory: Path
) -> list[list[Detection]]:
    """Save stage 2's selected and ignored boxes in two files, and return the selected ones."""
    labels = data.pseudo_labels
    assert labels is not None and labels.bboxes is not None
    files = [image.file for image in data.datasets[TARGET].labels.images]
    predictions: dict[bool, list[list[Detection]]] = {
        is_selected: [[] for _ in files] for is_selected in (True, False)
    }
    columns = (
        labels.image_indices,
        labels.is_selected,
        labels.bboxes,
        labels.labels,
        labels.scores,
    )
    for image, is_selected, box, label, score in zip(
        *(each.tolist() for each in columns), strict=True
    ):
        predictions[is_selected][image].append(Detection(box, classes[label], score))
    write_detections(
        directory / f'{PSEUDO_LABELS}.json', files, predictions[True], classes, 'pseudo_labels'
    )
    write_detections(directory / IGNORED_BOXES, files, predictions[False], classes)
    return predictions[True]


def suggest_threshold(
    name: str,
    predictions: dict[int, list[Detection]],
    selected: Sequence[Sequence[Detection]],
    default: float,
) -> float:
    """Return the score with a class's best F1 against its pseudo-labels, at most `default`.

    Training can lower the scores below the pseudo-labeler's threshold. A best match above it
    only reflects the objects that the pseudo-labels miss. No true label is used.
    """
    ranked, label_count = [], 0
    for image, detections in predictions.items():
        labels = torch.tensor([each.box for each in selected[image] if each.label == name]).view(
            -1, 4
        )
        label_count += len(labels)
        for each in (each for each in detections if each.label == name):
            overlap = box_iou(torch.tensor([each.box]), labels)[0]
            is_match = bool((overlap > SAME_OBJECT_IOU).any())
            ranked.append((each.score, is_match))
            if is_match:
                labels = labels[overlap < overlap.max()]
    if label_count < MIN_LABELS or not any(is_match for _, is_match in ranked):
        return default
    scores, matches = np.array(sorted(ranked, reverse=True)).T
    f1 = matches.cumsum() / (np.arange(1, len(matches) + 1) + label_count)
    return min(default, float(np.floor(100 * scores[f1.argmax()]) / 100))
