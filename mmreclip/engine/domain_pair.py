"""The interface of a task's training data, and the pseudo-labels of its target."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from mmreclip.engine.model import AdaptedModel

# The field names of `PseudoLabels` that differ in a checkpoint.
_STORED_NAMES = {'image_indices': 'images', 'is_selected': 'taught'}


@dataclass
class PseudoLabels:
    """One row per pseudo-label, on the CPU, sorted by image.

    Attributes:
        image_indices: (N,) the index of each row's image in the target.
        labels: (N,) class indices.
        scores: (N,) from 0 to 1.
        is_selected: (N,) True for a row to train on. Other rows are ignored by the loss.
        bboxes: (N, 4) as x1, y1, x2, y2 in pixels of the upright image. None for classification.
        top_labels, top_scores: (N, k) a classifier's most probable classes and their probabilities.
    """

    image_indices: Tensor
    labels: Tensor
    scores: Tensor
    is_selected: Tensor
    bboxes: Tensor | None = None
    top_labels: Tensor | None = None
    top_scores: Tensor | None = None

    def count_selected(self, class_count: int) -> Tensor:
        """Return the (class_count,) number of selected rows of each class."""
        return self.labels[self.is_selected].bincount(minlength=class_count)

    def state_dict(self) -> dict[str, Tensor]:
        fields = {name: value for name, value in vars(self).items() if value is not None}
        return {_STORED_NAMES.get(name, name): value for name, value in fields.items()}

    @classmethod
    def from_state_dict(cls, state: dict[str, Tensor]) -> Self:
        names = {stored: name for name, stored in _STORED_NAMES.items()}
        return cls(**{names.get(key, key): value for key, value in state.items()})


@dataclass
class PinnedLabels:
    """Users' labels of some target images, which take precedence over pseudo-labels.

    Attributes:
        image_indices: (M,) the sorted indices of these images. One may have no row.
        rows: their labels, with scores of 1.
        summary: for the log and `results.json`.
    """

    image_indices: Tensor
    rows: PseudoLabels
    summary: dict[str, Any]

    def replace_rows(self, pseudo_labels: PseudoLabels) -> PseudoLabels:
        """Return `pseudo_labels` with `rows` in place of the pinned images' rows."""
        is_kept = ~torch.isin(pseudo_labels.image_indices, self.image_indices)
        pinned = self.rows.state_dict()
        merged = {
            key: torch.cat([column[is_kept], pinned[key].to(column.dtype)])
            for key, column in pseudo_labels.state_dict().items()
        }
        order = merged[_STORED_NAMES['image_indices']].argsort(stable=True)
        return PseudoLabels.from_state_dict({key: column[order] for key, column in merged.items()})

    def compute_fingerprint(self) -> str:
        """Return a hash of the labels that does not depend on their file's path or format."""
        columns = [self.image_indices, *self.rows.state_dict().values()]
        return hashlib.sha256(repr([each.tolist() for each in columns]).encode()).hexdigest()[:16]


class SampleSpec(NamedTuple):
    """One sample of a batch."""

    domain: str
    image_index: int
    seed: int  # of its augmentation


class AutoSchedule(NamedTuple):
    """The length of a stage whose step count is 'auto'."""

    passes: dict[str, float]  # over the source in stage 1, and over the target in stage 3
    min_steps: int
    max_steps: int


class DomainPairDataset(ABC):
    """A labeled source and an unlabeled target, either of which may be absent.

    It never holds evaluation labels, and is copied to the loader's workers when a stage begins.

    Attributes:
        sizes: the image count of each domain that is present.
        pseudo_labels: the target's labels, once a pseudo-labeler has run.
        pinned: the labels of `target_labels`, if the config has any.
        is_online: whether the teacher relabels each batch.
        loads_images: False if a batch is so cheap that loader workers would only slow it.
    """

    auto_schedule: AutoSchedule
    sizes: dict[str, int]
    pseudo_labels: PseudoLabels | None = None
    pinned: PinnedLabels | None = None
    is_online = False
    loads_images = True

    def prepare(self, model: AdaptedModel) -> None:  # noqa: B027
        """Precompute what `build_batch` needs. All input has been validated by now."""

    def get_pinned_fraction(self) -> float:
        """Return the fraction of the target's samples that is drawn from the pinned images alone.

        The other samples are drawn from the whole target.
        """
        return 0.0

    def describe_choices(self) -> dict[str, Any]:
        """Return the settings that follow from the pseudo-labels, for `results.json`."""
        return {}

    @abstractmethod
    def build_batch(self, specs: Sequence[SampleSpec]) -> Any:
        """Return the input of the model's `train_step` for these samples."""

    @abstractmethod
    def compute_fingerprint(self) -> str:
        """Return a hash of the images and source labels that does not depend on their location."""

    @abstractmethod
    def describe(self) -> dict[str, dict[str, Any]]:
        """Return a summary of each domain, for the log and `results.json`."""

    def state_dict(self) -> dict[str, Any]:
        return dict(pseudo_labels=self.pseudo_labels and self.pseudo_labels.state_dict())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        stored = state['pseudo_labels']
        self.pseudo_labels = None if stored is None else PseudoLabels.from_state_dict(stored)
