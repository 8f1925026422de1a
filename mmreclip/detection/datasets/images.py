"""Detection datasets whose labels always follow the model's classes, matched by name."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmcv.transforms import Compose
from mmdet.datasets import CocoDataset
from mmdet.registry import DATASETS
from torch.utils.data import Dataset

from mmreclip.detection.datasets.formats import read_labels, read_unlabeled
from mmreclip.detection.datasets.formats.assembly import assemble_labels
from mmreclip.detection.datasets.formats.coco import read_coco
from mmreclip.detection.datasets.formats.records import (
    Annotation,
    Entry,
    Labels,
    ParsedLabels,
    add_skipped,
)
from mmreclip.detection.datasets.pipelines import build_evaluation_pipeline
from mmreclip.errors import InputError, format_truncated_list, suggest_choice
from mmreclip.storage import labeled_target
from mmreclip.utils.class_map import IGNORE_INDEX, ClassMap
from mmreclip.utils.directories import resolve_data_path
from mmreclip.utils.files import require_path
from mmreclip.utils.splits import ImageSet

IGNORED_NAMES = ('DontCare',)

_preloaded_labels: dict[tuple, Labels] = {}  # by the arguments of `read_labels`


def preload_labels(dataset: Mapping[str, Any] | None) -> Labels | None:
    """Read the labels of a `LabelledImages` config, and cache them for the dataset built from it.

    The cache has one entry, which the first such dataset or the next call removes. If `dataset` is
    None, the cache is only cleared.
    """
    _preloaded_labels.clear()
    if dataset is None:
        return None
    images = Path(dataset['images']) if dataset.get('images') else None
    arguments = (Path(dataset['path']), dataset['split'], images, dataset.get('min_score'))
    _preloaded_labels[arguments] = read_labels(*arguments)
    return _preloaded_labels[arguments]


class BaseDetectionDataset(Dataset):
    """Indexing returns an evaluation sample; `get_data_info` returns the input of any pipeline.

    Args:
        classes: the model's classes. Boxes of others are background.
        merge: the class for labels of other names, as a dict or pairs: `dict(van='car')`.
        ignore: labels whose boxes count neither as objects nor as background.
        min_score: the lowest score of a box that counts as a label. Without it, a model's
            predictions are refused.
    """

    def __init__(
        self,
        path: str,
        pipeline: Sequence[dict],
        classes: Sequence[str] = (),
        data_root: str | None = None,
        merge: Mapping[str, str] | Sequence[tuple[str, str]] = (),
        ignore: Sequence[str] = (),
        min_score: float | None = None,
        lazy_init: bool = False,
    ) -> None:
        self.path, self.min_score = resolve_data_path(data_root, path), min_score
        self.pipeline, self.metainfo = list(pipeline), dict(classes=tuple(classes))
        self.class_map = ClassMap(classes, merge, ignore, IGNORED_NAMES)
        if not lazy_init:
            self.labels = self.read()
            self._evaluation_pipeline = Compose(build_evaluation_pipeline(pipeline))

    def read(self) -> Labels:
        """Return the images and their boxes. Subclasses implement this."""
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.labels.images)

    def __getitem__(self, index: int) -> dict:
        return self._evaluation_pipeline(self.get_data_info(index))

    def get_data_info(self, index: int) -> dict[str, Any]:
        """Return an image's path and instances in mmdet's form. Boxes are xyxy, in pixels."""
        file, boxes = self.labels.images[index]
        instances = [
            dict(
                bbox=list(box.corners),
                bbox_label=label,
                ignore_flag=int(box.crowd or label == IGNORE_INDEX),
            )
            for box in boxes
            if (label := self.class_map.get_index(box.name)) is not None
        ]
        return dict(img_id=index, img_path=str(file.path), instances=instances)

    def get_image_set(self) -> ImageSet:
        return ImageSet(self.labels.origin, [image.file.path for image in self.labels.images])

    def exclude_labeled_images(self, labeled_digests: Collection[str]) -> None:
        """Remove the images that had target labels in training, with a note in `labels.notes`."""
        origin, paths = self.get_image_set()
        indices, notes = labeled_target.exclude_labeled_images(paths, labeled_digests, origin)
        self.labels.images = [self.labels.images[index] for index in indices]
        self.labels.notes += notes

    def count_boxes(self) -> dict[str, int]:
        """Return the count of boxes of each class, without ignored regions."""
        counts: Counter = Counter()
        for name, count in self._count_label_names().items():
            counts[self.class_map.get_index(name)] += count
        return {name: counts[label] for label, name in enumerate(self.class_map.classes)}

    def require_classes(self, require_all: bool) -> None:
        """Raise `InputError` unless the labels have all classes (`require_all`), or any."""
        missing = self.class_map.find_missing_classes(self.labels.classes)
        if missing and (require_all or len(missing) == len(self.class_map.classes)):
            raise InputError(
                f'The labels in {self.path} have no class {missing[0]!r}. '
                f'{suggest_choice(missing[0], self.labels.classes)} Correct or drop that class.'
            )
        if not any(self.count_boxes().values()):
            raise InputError(
                f'The labels in {self.path} have no box of these classes. Choose others.'
            )

    def describe(self) -> dict[str, Any]:
        """Return the summary that the console shows and `results.json` stores."""
        return {
            'path': str(self.path),
            'format': self.labels.format,
            'images': len(self),
            'per_class': self.count_boxes(),
            **self.labels.protocol,
            'skipped': self.labels.skipped,
            'notes': [*self.labels.notes, *self._describe_dropped_classes()],
        }

    def _count_label_names(self) -> Counter:
        images = self.labels.images
        return Counter(box.name for image in images for box in image.boxes if not box.crowd)

    def _describe_dropped_classes(self) -> list[str]:
        unmapped = [name for name in self.labels.classes if self.class_map.get_index(name) is None]
        empty = ClassMap(unmapped).find_missing_classes(self._count_label_names())
        background = [name for name in unmapped if name not in empty]
        notes = []
        if empty:
            notes.append(
                f'Classes that have no boxes are dropped: {format_truncated_list(empty, 20)}.'
            )
        if background:
            notes.append(
                f'Boxes of other classes count as background: '
                f'{format_truncated_list(background, 20)}.'
            )
        return notes


@DATASETS.register_module()
class LabelledImages(BaseDetectionDataset):
    """Labeled data in any format. `split` and `images` are passed to `read_labels`."""

    def __init__(
        self, path: str, split: str = 'train', images: str | None = None, **kwargs: Any
    ) -> None:
        self.split = split
        self.images = resolve_data_path(kwargs.get('data_root'), images) if images else None
        super().__init__(path, **kwargs)

    def read(self) -> Labels:
        arguments = (self.path, self.split, self.images, self.min_score)
        return _preloaded_labels.pop(arguments, None) or read_labels(*arguments)


@DATASETS.register_module()
class UnlabelledImages(BaseDetectionDataset):
    """A directory's images that match `pattern`. Of a dataset's root, its training split."""

    def __init__(self, path: str, pattern: str | None = None, **kwargs: Any) -> None:
        self.pattern = pattern
        super().__init__(path, **kwargs)

    def read(self) -> Labels:
        labels = read_unlabeled(self.path, self.pattern)
        if labels.images[0].file.path.is_relative_to(labels.origin):
            self.path = labels.origin
        return labels

    def describe(self) -> dict[str, Any]:
        summary = {key: value for key, value in super().describe().items() if key != 'per_class'}
        return {**summary, 'pattern': self.pattern}


@DATASETS.register_module()
class MMDetImages(BaseDetectionDataset):
    """The images and boxes of mmdet's own datasets, given as their configs in `parts`."""

    def __init__(self, parts: Sequence[dict], **kwargs: Any) -> None:
        self.parts = [DATASETS.build({**part, 'pipeline': [], 'lazy_init': True}) for part in parts]
        self._part_indices = [part.get('indices') for part in parts]
        super().__init__(self.parts[0].ann_file, **kwargs)

    def read(self) -> Labels:
        first, *others = (
            assemble_labels(self._read_part(part, indices), self.min_score)
            for part, indices in zip(self.parts, self._part_indices, strict=True)
        )
        for labels in others:
            first.images += labels.images
            first.classes += labels.classes
            first.notes += labels.notes
            add_skipped(first.skipped, labels.skipped)
        first.origin = self.path
        return first

    def _read_part(self, dataset: Any, indices: int | Sequence[int] | None) -> ParsedLabels:
        path = require_path(dataset.ann_file, 'The annotation file')
        if isinstance(dataset, CocoDataset):
            # It would number the labels in the file's order of categories, not in `metainfo`'s.
            parsed = read_coco(
                path, require_path(dataset.data_prefix['img'] or '.', 'The image directory')
            )
            if dataset.filter_cfg and not dataset.test_mode:
                parsed.entries = [
                    entry
                    for entry in parsed.entries
                    if self._passes_filter(entry, dataset.filter_cfg)
                ]
            parsed.entries = _select_indices(parsed.entries, indices, path)
            return parsed
        names = list(dataset.metainfo['classes'])
        entries = []
        for info in map(dataset.get_data_info, range(len(dataset))):
            annotations = [
                Annotation(names[box['bbox_label']], tuple(box['bbox']), bool(box['ignore_flag']))
                for box in info['instances']
            ]
            entries.append(Entry(Path(info['img_path']), annotations, str(path)))
        return ParsedLabels(type(dataset).__name__, entries, names)

    def _passes_filter(self, entry: Entry, filter_cfg: Mapping[str, Any]) -> bool:
        """Apply `filter_empty_gt` and `min_size` as `CocoDataset.filter_data` does."""
        if filter_cfg.get('filter_empty_gt') and all(
            self.class_map.get_index(annotation.name) is None for annotation in entry.annotations
        ):
            return False
        return not any(0 < side < filter_cfg.get('min_size', 0) for side in entry.size or ())


def _select_indices(
    entries: list[Entry], indices: int | Sequence[int] | None, path: Path
) -> list[Entry]:
    """Apply mmengine's `indices`: the first n entries, the last n if negative, or those listed."""
    if indices is None:
        return entries
    if isinstance(indices, int):
        selected_indices: Sequence[int] = range(indices) if indices >= 0 else range(indices, 0)
    else:
        selected_indices = indices
    try:
        return [entries[index] for index in selected_indices]
    except IndexError as error:
        raise InputError(
            f'indices={indices} is out of range for the {len(entries)} images of {path}.'
        ) from error
