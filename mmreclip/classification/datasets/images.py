"""Classification datasets. Their labels are matched to the model's classes by name."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from mmengine.registry import DATASETS

from mmreclip.classification.datasets.image_source import (
    DatasetImageSource,
    ImageSource,
    compute_digest,
)
from mmreclip.classification.datasets.layouts import Layout, find_outside_images, resolve_layout
from mmreclip.classification.datasets.lists import (
    LabelColumnError,
    Sample,
    TableSamples,
    read_samples,
)
from mmreclip.errors import (
    InputError,
    check_choice,
    check_number,
    format_truncated_list,
    suggest_choice,
)
from mmreclip.utils.class_map import ClassMap
from mmreclip.utils.directories import resolve_data_path
from mmreclip.utils.files import require_path
from mmreclip.utils.image_lookup import list_nearby_directories, locate_files
from mmreclip.utils.images import ImageScan, check_images, scan_images
from mmreclip.utils.progress import track_progress
from mmreclip.utils.splits import parse_split_name


class BaseClassificationDataset:
    """The base class of the datasets. Nothing is read until its samples are used.

    Args:
        split: 'train', 'val' or 'test', for a dataset that has splits.
        merge: the class for labels of other names, as a dict or pairs.
        shots: keep this many images of each class, drawn with `shots_seed`.
        pipeline: unused here. MMPretrain's inferencer requires one.
    """

    def __init__(
        self,
        path: str,
        data_root: str | None = None,
        split: str = 'train',
        merge: Mapping[str, str] | Sequence[tuple[str, str]] = (),
        shots: int | None = None,
        shots_seed: int = 0,
        pipeline: Sequence[dict] = (),
    ) -> None:
        self.path, self.data_root, self.split = resolve_data_path(data_root, path), data_root, split
        self._merge_sources = ClassMap([str(name) for name in dict(merge)])
        self._merge_targets = list(dict(merge).values())
        if shots is not None:
            check_number(shots, 'shots', 1, is_integer=True)
        self.shots, self.shots_seed = shots, shots_seed
        self.skipped: dict[str, list[str]] = {}
        self.notes: list[str] = []

    def read(self) -> list[Sample]:
        """Return each image's name and its class name, if it has one."""
        raise NotImplementedError

    @cached_property
    def samples(self) -> list[Sample]:
        """The samples of `read`, after `merge`."""
        samples = self.read()
        merged = {name: self._merge_name(name) for name in {name for _, name in samples} if name}
        return [(image, name and merged[name]) for image, name in samples]

    def get_class_names(self) -> list[str]:
        return list(dict.fromkeys(name for _, name in self.samples if name))

    def require_class_names(self) -> list[str]:
        """Return `get_class_names()`, or raise `InputError` if there are none."""
        if not (names := self.get_class_names()):
            raise InputError(
                f'{self.path} has no labels. Put each class in a directory of its own, or give a '
                'table with an image and its class in each row.'
            )
        return names

    def load_image_source(
        self, indices: Sequence[int] | None = None
    ) -> tuple[ImageSource, list[int]]:
        """Return the readable images among `indices` (default: all), by path, and their indices."""
        indices = range(len(self.samples)) if indices is None else indices
        paths = self._locate_images([self.samples[index][0] for index in indices])
        index_by_path = dict(zip(paths, indices, strict=True))
        files, unreadable = check_images(sorted(index_by_path, key=lambda path: path.parts))
        self._record_skipped('unreadable images left out', unreadable)
        return (
            ImageSource([str(file.path) for file in files]),
            [index_by_path[file.path] for file in files],
        )

    def select_labeled_images(self, classes: Sequence[str]) -> tuple[ImageSource, torch.Tensor]:
        """Return the images of `classes`, and their (N,) indices into `classes`."""
        class_map = ClassMap(classes)
        names = self.require_class_names()
        label_by_name = {name: class_map.get_index(name) for name in names}
        indices_by_label = defaultdict(list)
        unlabeled, other_class_images = [], []
        for index, (image, name) in sorted(enumerate(self.samples), key=lambda pair: pair[1][0]):
            if not name:
                unlabeled.append(image)
            elif (label := label_by_name.get(name)) is None:
                other_class_images.append(image)
            else:
                indices_by_label[label].append(index)
        self._record_skipped('images without a label left out', unlabeled)
        self._record_skipped('images of no chosen class left out', other_class_images)
        if not indices_by_label:
            raise InputError(
                f'{self.path} has none of the classes {format_truncated_list(classes)}. '
                f'{suggest_choice(classes[0], names)}'
            )
        rng = np.random.default_rng(self.shots_seed)
        selected = [
            int(index)
            for _, indices in sorted(indices_by_label.items())
            for index in rng.permutation(indices)[: self.shots]
        ]
        images, indices = self.load_image_source(sorted(selected))
        return images, torch.tensor([label_by_name[self.samples[i][1] or ''] for i in indices])

    def build_summary(
        self, images: ImageSource, classes: Sequence[str] = (), labels: torch.Tensor | None = None
    ) -> dict[str, Any]:
        """Return the dataset's entry in `results.json`. `labels` are (N,) indices of `classes`."""
        summary: dict[str, Any] = dict(
            path=str(self.path), images=len(images), skipped=self.skipped, notes=self.notes
        )
        if labels is not None:
            counts = Counter(labels.tolist())
            summary['per_class'] = {}
            for label, name in enumerate(classes):
                summary['per_class'].setdefault(name, counts[label])
        return summary

    def _merge_name(self, name: str) -> str:
        index = self._merge_sources.get_index(name)
        return name if index is None else self._merge_targets[index]

    def _locate_images(self, names: list[str]) -> list[Path]:
        return [Path(name) for name in names]

    def _record_skipped(self, reason: str, names: Sequence[str | Path]) -> None:
        if names:
            self.skipped[reason] = list(map(str, names))


@DATASETS.register_module()
class ClassifiedImages(BaseClassificationDataset):
    """Class directories, or a list, CSV or JSON Lines file, or a directory with such a table.

    Once it is read, `path` is the selected split's directory or table.

    Args:
        images: the directory of a table's images, if they are not near it.
        label_column: the header of a table's label column, or its 1-based number if the table has
            no header. By default a known header is required.
    """

    with_labels = True

    def __init__(
        self,
        path: str,
        images: str | None = None,
        label_column: str | int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(path, **kwargs)
        self.images = resolve_data_path(self.data_root, images) if images else None
        self.label_column = label_column
        self._root = self.path

    @cached_property
    def layout(self) -> Layout | None:
        """The directory's layout, or None if `path` named a file."""
        if self.images and not self.images.is_dir():
            raise InputError(f'The image directory {self.images} does not exist. Check the path.')
        if not require_path(self._root, 'The data').is_dir():
            return None
        require_table = self.images is not None or self.label_column is not None
        layout = resolve_layout(self._root, self.split, self.with_labels, require_table)
        if self.images and layout.table is None:
            raise InputError(
                f'{self._root} has no table that names images, so the image directory '
                f'{self.images} would be unused. Give the table, or omit --source-images, '
                '--val-images or `images`.'
            )
        self.path = layout.table or layout.directory
        return layout

    def get_class_names(self) -> list[str]:
        layout = self.layout
        if self.with_labels and layout and layout.table is None and layout.class_names:
            # Resolving a config needs only the names, so the images are not scanned.
            return list(dict.fromkeys(map(self._merge_name, layout.class_names)))
        return super().get_class_names()

    def read(self) -> list[Sample]:
        if (layout := self.layout) is None:
            table = read_samples(self.path, self.split, self.label_column, self.with_labels)
            self.notes += table.notes
            return table.samples
        self.notes += layout.notes
        if self.with_labels:
            self._record_skipped('tables left out', layout.unused_tables)
        scan = scan_images(self.images or layout.directory)
        self.skipped.update(scan.skipped)
        outside = find_outside_images(self._root, layout.directory)
        self._record_skipped(f'images outside {layout.directory} left out', outside)
        if layout.table is None:
            return self._label_by_directory(scan.paths, layout.directory)
        return self._read_directory_table(layout, scan)

    def _label_by_directory(self, paths: Sequence[Path], parent: Path) -> list[Sample]:
        """Label each image with the subdirectory of `parent` that it is in, if any."""
        depth = len(parent.parts)
        return [
            (
                str(path),
                path.parts[depth] if self.with_labels and len(path.parts) > depth + 1 else None,
            )
            for path in paths
        ]

    def _read_directory_table(self, layout: Layout, scan: ImageScan) -> list[Sample]:
        """Return the samples of `layout.table` in the split's directory, by their full paths."""
        has_class_directories = len(layout.class_names) > 1 and self.images is None
        try:
            table = read_samples(self.path, self.split, self.label_column, self.with_labels)
        except LabelColumnError:
            if not has_class_directories:
                raise
            table = read_samples(self.path, self.split, with_labels=False)
        self.notes += table.notes
        paths = self._locate_table_images(table, layout)
        # A table at the root may also list other splits' directories.
        directory = self.images or layout.directory
        samples = [
            (path, label)
            for path, (_, label) in zip(paths, table.samples, strict=True)
            if path.is_relative_to(directory) or not layout.has_split_directories
        ]
        if not samples:
            raise InputError(f'{self.path} names no image in {directory}. Label that split.')
        if not (table.has_splits or layout.has_split_tables):
            unlisted = sorted(set(scan.paths).difference(paths))
            self._record_skipped(f'images that {self.path.name} does not list left out', unlisted)
        if has_class_directories and not any(label for _, label in samples):
            return self._label_by_directory([path for path, _ in samples], layout.directory)
        return [(str(path), label) for path, label in samples]

    def _locate_table_images(self, table: TableSamples, layout: Layout) -> list[Path]:
        names = [image for image, _ in table.samples]
        if self.images:
            return locate_files(names, [self.images], self.path)
        # A file name may occur in several splits. Only a split's own table disambiguates it.
        is_split_table = self.path.parent != self._root or parse_split_name(self.path.stem)[0]
        directories = [layout.directory, self._root] if is_split_table else [self._root]
        return locate_files(names, list(dict.fromkeys(directories)), self.path)

    def _locate_images(self, names: list[str]) -> list[Path]:
        if self.layout:
            return super()._locate_images(names)
        directories = [self.images] if self.images else list_nearby_directories(self.path)
        return locate_files(names, directories, self.path)


@DATASETS.register_module()
class BareImages(ClassifiedImages):
    """The images of a directory or table. Directory names and labels are not read."""

    with_labels = False


@DATASETS.register_module()
class TorchvisionImages(BaseClassificationDataset):
    """One of torchvision's datasets, with `path` as its root.

    Args:
        name: its class, such as 'CIFAR10'.
        options: its other arguments, such as `dict(train=False, download=True)`.
        names: the class names in label order, if it has none or they are not words.
    """

    def __init__(
        self,
        name: str,
        path: str = '',
        options: dict | None = None,
        names: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        check_choice(name, torchvision.datasets.__all__, "torchvision's dataset")
        super().__init__(path, **kwargs)
        self.name, self.options, self.names = name, options or {}, names

    @cached_property
    def _dataset(self) -> Any:
        try:
            return getattr(torchvision.datasets, self.name)(str(self.path), **self.options)
        except (RuntimeError, OSError, ValueError) as error:
            raise InputError(
                f"torchvision's {self.name} could not be opened in {self.path}: {error} Its "
                'documentation says which files belong there.'
            ) from error

    def get_class_names(self) -> list[str]:
        return [self._merge_name(name) for name in self._get_names()]

    def _get_names(self) -> Sequence[str]:
        for attribute in ('wnids', 'classes', 'categories'):
            if names := self.names or getattr(self._dataset, attribute, None):
                return names
        raise InputError(f"torchvision's {self.name} has no class names. Give them as `names`.")

    def read(self) -> list[Sample]:
        names = self._get_names()
        if isinstance(self._dataset, torchvision.datasets.DatasetFolder):
            return [(path, names[label]) for path, label in self._dataset.samples]
        samples, self._digests = [], []
        for index in track_progress(range(len(self._dataset)), f'Reading {self.name}'):
            image, label = self._dataset[index]
            samples.append((f'{index:09d}', None if label is None else names[label]))
            self._digests.append(
                compute_digest(f'{image.mode}{image.size}'.encode() + image.tobytes())
            )
        return samples

    def load_image_source(
        self, indices: Sequence[int] | None = None
    ) -> tuple[ImageSource, list[int]]:
        if isinstance(self._dataset, torchvision.datasets.DatasetFolder):
            return super().load_image_source(indices)
        indices = list(range(len(self.samples)) if indices is None else indices)
        digests = [self._digests[index] for index in indices]
        return DatasetImageSource(self._dataset, indices, digests), indices


@DATASETS.register_module()
class MMPretrainImages(BaseClassificationDataset):
    """The files and labels of one of MMPretrain's datasets, given as its config."""

    def __init__(self, dataset: dict, data_root: str | None = None, **kwargs: Any) -> None:
        self._dataset = DATASETS.build({**dataset, 'pipeline': []})
        super().__init__(self._dataset.img_prefix or self._dataset.ann_file, **kwargs)

    def read(self) -> list[Sample]:
        infos = [self._dataset.get_data_info(index) for index in range(len(self._dataset))]
        if not all('img_path' in info for info in infos):
            raise InputError('Only datasets of image files are supported. Use TorchvisionImages.')
        names = self._dataset.CLASSES
        return [
            (info['img_path'], names[info['gt_label']] if names and 'gt_label' in info else None)
            for info in infos
        ]
