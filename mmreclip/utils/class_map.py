"""Matching the class names in labels to a model's classes."""

from collections.abc import Iterable, Mapping, Sequence

from mmreclip.errors import InputError, suggest_choice
from mmreclip.utils.directories import normalize_name

IGNORE_INDEX = -1


class ClassMap:
    """Maps label names to class indices, regardless of letter case, spacing and underscores.

    Args:
        classes: the model's classes. Of two equal names, the first gets the labels.
        merge: the class for labels of other names, as a dict or pairs: `dict(van='car')`.
        ignore: names that map to `IGNORE_INDEX`, even if they are classes.
        default_ignore: names that map to `IGNORE_INDEX` unless they are classes or are merged.
    """

    def __init__(
        self,
        classes: Sequence[str],
        merge: Mapping[str, str] | Iterable[tuple[str, str]] = (),
        ignore: Iterable[str] = (),
        default_ignore: Iterable[str] = (),
    ) -> None:
        self.classes = tuple(classes)
        self._indices = dict.fromkeys(map(normalize_name, default_ignore), IGNORE_INDEX)
        self._indices |= {
            normalize_name(name): index for index, name in reversed(list(enumerate(classes)))
        }
        for name, class_name in dict(merge).items():
            index = self._indices.get(normalize_name(class_name), IGNORE_INDEX)
            if index == IGNORE_INDEX:
                raise InputError(
                    f'{name!r} cannot merge into {class_name!r}. '
                    f'{suggest_choice(class_name, classes)}'
                )
            self._indices[normalize_name(name)] = index
        self._indices |= dict.fromkeys(map(normalize_name, ignore), IGNORE_INDEX)

    def get_index(self, name: str) -> int | None:
        """Return the index in `classes`, `IGNORE_INDEX`, or None for a name of no class."""
        return self._indices.get(normalize_name(name))

    def find_missing_classes(self, names: Iterable[str]) -> list[str]:
        """Return the classes to which none of `names` maps."""
        indices = set(map(self.get_index, names))
        return [name for index, name in enumerate(self.classes) if index not in indices]
