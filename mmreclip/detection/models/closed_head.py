"""Matching the classes to adapt on with the outputs of a closed-set detector's head."""

from collections import Counter
from collections.abc import Mapping, Sequence

from torch import Tensor

from mmreclip.errors import InputError, format_truncated_list
from mmreclip.utils.directories import normalize_name

MAX_LISTED_NAMES = 100


def list_default_classes(head_classes: Sequence[str]) -> list[str]:
    """Return a head's names, except repeated ones: those mark unused outputs, as DETR's 'N/A'."""
    counts = Counter(map(normalize_name, head_classes))
    return [name for name in head_classes if counts[normalize_name(name)] == 1]


class ClosedHead:
    """Converts between labels, which follow `names`, and the head's own indices.

    Args:
        head_classes: the head's names by index.
        classes: the names to adapt on.
        wording: the head's name for a class whose own name differs.

    Attributes:
        names: `classes`, followed by the head's other names.
        indices: the head's index of each of `classes`.
    """

    def __init__(
        self, head_classes: Sequence[str], classes: Sequence[str], wording: Mapping[str, object]
    ) -> None:
        head_keys = list(map(normalize_name, head_classes))
        labels: dict[str, int] = {}  # by the head's normalized name
        for label, name in enumerate(classes):
            words = wording.get(name, name)
            head_name = words.get('name', name) if isinstance(words, Mapping) else str(words)
            if (key := normalize_name(head_name)) not in head_keys:
                choices = format_truncated_list(
                    list_default_classes(head_classes), MAX_LISTED_NAMES
                )
                raise InputError(
                    f'The detector has no class {head_name!r}. Its classes are: {choices}. Select '
                    'among them with --classes, or map a name to one with --wording NAME=CLASS.'
                )
            if labels.setdefault(key, label) != label:
                raise InputError(
                    f'{classes[labels[key]]!r} and {name!r} are both the class {head_name!r} of '
                    'the detector. Combine them with --merge.'
                )
        self.indices = [head_keys.index(key) for key in labels]
        names = list(classes)
        for key, name in zip(head_keys, head_classes, strict=True):
            if labels.setdefault(key, len(names)) == len(names):
                names.append(f'{name} (base model)' if name in classes else name)
        self.names, self.has_other_classes = tuple(names), len(names) > len(classes)
        self._labels = [labels[key] for key in head_keys]

    def convert_to_indices(self, labels: Tensor) -> Tensor:
        """Return the head's index for each of the (N,) labels of `classes`."""
        return labels.new_tensor(self.indices)[labels]

    def convert_to_labels(self, indices: Tensor) -> Tensor:
        """Return the position in `names` of each of the head's (N,) indices."""
        return indices.new_tensor(self._labels)[indices]
