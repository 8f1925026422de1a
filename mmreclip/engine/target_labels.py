"""Users' labels for part of the target: their settings, and the checks that both tasks share.

An image with such labels is pinned: no pseudo-label replaces them.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmreclip.engine.sampler import select_evenly_spaced
from mmreclip.errors import InputError, suggest_choice
from mmreclip.utils.class_map import ClassMap
from mmreclip.utils.directories import resolve_data_path
from mmreclip.utils.files import require_path
from mmreclip.utils.image_index import ImageIndex
from mmreclip.utils.settings import validate_settings
from mmreclip.utils.splits import ImageSet

TARGET_LABELS = 'target_labels'  # the key in a method's config section, and in `results.protocol`
SOURCE_SAMPLE_SIZE = 50  # source images that are looked up in the target

LabelPaths = str | Path | Sequence[str | Path]
TargetLabelsConfig = LabelPaths | Mapping[str, Any]  # a mapping has `TargetLabelFiles`' arguments


class TargetLabelFiles:
    """The settings of `dapl.target_labels`.

    Args:
        path: a label file, or several, such as one for each labeling round.
        merge: the class for labels of other names, as a dict or pairs.
        ignore: a detector's labels whose boxes count neither as objects nor as background.
        min_score: the lowest score of a box that counts as a label.
        label_column: the column of a classifier's table that holds the class.
    """

    @validate_settings(TARGET_LABELS)
    def __init__(
        self,
        path: LabelPaths,
        data_root: str | Path | None = None,
        merge: Mapping[str, str] | Sequence[tuple[str, str]] = (),
        ignore: Sequence[str] = (),
        min_score: float | None = None,
        label_column: str | int | None = None,
    ) -> None:
        self.merge, self.ignore = merge, ignore
        self.min_score, self.label_column = min_score, label_column
        self.paths = [
            require_path(resolve_data_path(data_root, each), 'The target label file')
            for each in ([path] if isinstance(path, str | Path) else path)
        ]
        for each in filter(Path.is_dir, self.paths):
            raise InputError(
                f'{each} is a directory, and target labels are a file: CSV for a classifier, and '
                'COCO JSON or CVAT XML for a detector.'
            )

    @classmethod
    def from_config(cls, config: TargetLabelsConfig) -> 'TargetLabelFiles':
        return cls(**config) if isinstance(config, Mapping) else cls(path=config)

    def describe(self, image_count: int, class_counts: dict[str, int]) -> dict[str, Any]:
        """Return the entry of `results.protocol`, given the labels of each class."""
        if not image_count:
            raise InputError(
                f'{", ".join(map(str, self.paths))} labels no image. Add labels, or omit '
                '--target-labels.'
            )
        files = [str(path) for path in self.paths]
        return dict(path=files[0], files=files, images=image_count, per_class=class_counts)


def require_class_index(class_map: ClassMap, name: str, origin: str) -> int:
    """Return the index of the label `name`. A misspelled one must not pass as another class."""
    if (index := class_map.get_index(name)) is None:
        raise InputError(
            f'{origin}: {name!r} is not one of the classes. '
            f'{suggest_choice(name, class_map.classes)} Correct it, add it to --classes, or map '
            'it to a class with --merge.'
        )
    return index


def describe_source_in_target(source: ImageSet, target: ImageSet) -> str | None:
    """Return a warning if most source images are target images or copies of them."""
    target_index = ImageIndex(target.paths)
    indices = select_evenly_spaced(len(source.paths), SOURCE_SAMPLE_SIZE)
    copies = [target_index.find_copy(Path(source.paths[index])) for index in indices]
    if 2 * copies.count(None) >= len(copies):
        return None
    return (
        f'The source {source.origin} consists of images of the target. A source is trained as '
        'another domain, and its images are pseudo-labeled again, which can lower the score. Give '
        'labels of target images as --target-labels.'
    )
