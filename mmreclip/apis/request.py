"""The arguments of `mmreclip.adapt`, and the part of its config that both tasks share."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from mmengine import Config

import mmreclip
from mmreclip.apis.class_names import parse_class_names
from mmreclip.errors import InputError, check_number, suggest_choice
from mmreclip.utils.device import count_loader_workers
from mmreclip.utils.directories import normalize_name
from mmreclip.utils.files import require_path, resolve_path

MAX_SEED = 2**32 - 1  # NumPy's limit
TASK_BY_FLAG = dict(size='detector', min_score='detector', label_column='classifier')


def check_task_flags(task: str, flags: Mapping[str, Any]) -> None:
    """Refuse a flag that is set, but exists only for the other task."""
    for name, flag_task in TASK_BY_FLAG.items():
        if flags.get(name) is not None and task != flag_task:
            raise InputError(
                f'--{name.replace("_", "-")} applies to a {flag_task}, not to a {task}. Remove it.'
            )


def build_dataset_arguments(
    path: str, split: str, images: str | None, **options: Any
) -> dict[str, Any]:
    """Return the arguments of either task's labeled dataset, with those `options` that are set."""
    return dict(
        path=resolve_path(path),
        split=split,
        **({'images': resolve_path(images)} if images else {}),
        **{name: value for name, value in options.items() if value not in (None, [])},
    )


@dataclass
class AdaptRequest:
    """The flags of `mmreclip adapt`, one field each. `size` is (width, height) in pixels."""

    target: str
    work_dir: str
    source: str | None = None
    val: str | None = None
    target_labels: str | Sequence[str] | None = None
    source_images: str | None = None
    val_images: str | None = None
    label_column: str | None = None
    min_score: float | None = None
    classes: list[str] = field(default_factory=list)
    wording: list[tuple[str, str]] = field(default_factory=list)
    merge: list[tuple[str, str]] = field(default_factory=list)
    source_domain: str | None = None
    target_domain: str | None = None
    model: str | None = None
    weights: str | None = None
    size: tuple[int, int] | None = None
    recipe: str = 'robust'
    seed: int = 0
    resume: bool = False
    device: str | None = None

    @classmethod
    def from_flags(cls, task: str, flags: Mapping[str, Any]) -> Self:
        """Convert the keywords of `mmreclip.adapt`, which may have several forms."""
        check_task_flags(task, flags)
        converted: dict[str, Any] = dict(
            classes=_convert_classes(flags['classes']),
            wording=_convert_to_pairs(flags['wording']),
            merge=_convert_to_pairs(flags['merge']),
            size=_parse_size(flags['size']) if isinstance(flags['size'], str) else flags['size'],
        )
        return cls(**{each.name: flags[each.name] for each in fields(cls)} | converted)

    def __post_init__(self) -> None:
        check_number(self.seed, '--seed', 0, MAX_SEED, is_integer=True)
        for role in ('source', 'val'):
            if getattr(self, f'{role}_images') and getattr(self, role) is None:
                raise InputError(f'--{role}-images needs the labels in --{role}. Give both.')
        has_labels = self.source is not None or self.val is not None or self.target_labels
        for option in ('label_column', 'min_score'):
            if getattr(self, option) is not None and not has_labels:
                flag = option.replace('_', '-')
                raise InputError(
                    f'--{flag} applies to --source and --val, or to --target-labels, and none of '
                    'them is given.'
                )

    def list_target_labels(self) -> list[str]:
        """Return the files of `--target-labels`, which may be one path or several."""
        paths = self.target_labels or []
        return [paths] if isinstance(paths, str) else list(paths)

    def build_dataset_config(self, role: str, dataset_type: str) -> dict[str, Any] | None:
        """Return the dataset config of 'source' or 'val'."""
        if (path := getattr(self, role)) is None:
            return None
        arguments = build_dataset_arguments(
            path,
            'val' if role == 'val' else 'train',
            getattr(self, f'{role}_images'),
            label_column=self.label_column,
            min_score=self.min_score,
            merge=self.merge,
        )
        return dict(type=dataset_type, **arguments)

    def choose_classes(self, label_names: list[str]) -> list[str]:
        """Return `--classes`, or else the names found in the labels, after merging."""
        merged = {normalize_name(name): class_name for name, class_name in self.merge}
        names = [merged.get(normalize_name(name), name) for name in label_names]
        classes = self.classes or list({normalize_name(name): name for name in names}.values())
        if not classes:
            raise InputError(
                'Name the classes with --classes A,B, or give labeled data as --source.'
            )
        return classes

    def resolve_wording(self, classes: list[str]) -> list[tuple[str, str]]:
        """Return the `--wording` pairs, with each name spelled as in `classes`."""
        class_by_key = {normalize_name(name): name for name in classes}
        for name, _ in self.wording:
            if normalize_name(name) not in class_by_key:
                raise InputError(
                    f'--wording names {name!r}, which is no class. {suggest_choice(name, classes)}'
                )
        return [(class_by_key[normalize_name(name)], words) for name, words in self.wording]

    def build_config(self, base: str, settings: dict[str, Any]) -> Config:
        """Return `configs/_base_/{base}.py` with `settings` merged in by dotted key.

        User text must only occur in the values of `settings`.
        """
        cfg = Config.fromfile(mmreclip.config_path(f'_base_/{base}'))
        for unused in ('data_root', 'train_pipeline', 'test_pipeline'):
            cfg.pop(unused, None)
        worker_count = count_loader_workers(self.device)
        loader_options = {
            f'{part}_dataloader.num_workers': worker_count for part in ('train', 'val')
        }
        cfg.merge_from_dict(
            {
                **loader_options,
                'work_dir': resolve_path(self.work_dir),
                'randomness.seed': self.seed,
                'device': self.device,
            }
        )
        cfg.merge_from_dict(
            {**settings, 'recipe': 'robust' if self.recipe == 'robust' else 'paper'}
        )
        if self.val is None:
            cfg.val_dataloader = None
        return cfg


def _convert_classes(classes: str | os.PathLike | Sequence[str] | None) -> list[str]:
    if isinstance(classes, os.PathLike):
        classes = str(require_path(os.fsdecode(classes), 'The class list'))
    if classes is None or isinstance(classes, str):
        return parse_class_names(classes)
    if not classes or not all(name.strip() for name in classes):
        raise InputError(f'classes={classes!r} lacks a name. Give each class one, or omit classes.')
    return [name.strip() for name in classes]


def _convert_to_pairs(entries: Mapping | Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return one (key, value) pair for each value. A mapping may hold lists of values."""
    return [
        (key, value)
        for key, values in (entries.items() if isinstance(entries, Mapping) else entries)
        for value in ([values] if isinstance(values, str) else values)
    ]


def _parse_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r'\s*(\d+)\s*[xX]\s*(\d+)\s*', text)):
        raise InputError(f'--size {text!r} is not of the form WxH, such as 1333x800.')
    return int(match[1]), int(match[2])
