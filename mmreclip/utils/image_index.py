"""Identifying images among a fixed set of files, by their content or by a label file's names."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from mmreclip.errors import InputError, format_truncated_list
from mmreclip.utils.image_lookup import (
    Parts,
    index_suffixes,
    is_file,
    list_nearby_directories,
    match_names,
    split_path,
)

# Label Studio prefixes a file's name with 8 hexadecimal digits, in uploads and in exports.
_UPLOAD_PREFIX = re.compile(r'^[0-9a-f]{8}(-|__)')


def _compute_digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


class ImageIndex:
    """The image files `paths` of the target. Results are indices into `paths`."""

    def __init__(self, paths: Sequence[str | Path]) -> None:
        self.paths = [Path(path) for path in paths]
        self._index_by_path = {path: index for index, path in enumerate(self.paths)}
        self._digests: dict[int, bytes] = {}

    @cached_property
    def _indices_by_size(self) -> dict[int, list[int]]:
        indices = defaultdict(list)
        for index, path in enumerate(self.paths):
            indices[path.stat().st_size].append(index)
        return dict(indices)

    @cached_property
    def _index_by_real_path(self) -> dict[str, int]:
        return {os.path.realpath(path): index for index, path in enumerate(self.paths)}

    @cached_property
    def _paths_by_suffix(self) -> dict[Parts, list[Path]]:
        return index_suffixes(((path, path.absolute().parts[1:]) for path in self.paths), True)

    def get_index(self, path: Path) -> int:
        """Return the index of one of `paths`."""
        return self._index_by_path[path]

    def find_copy(self, path: Path) -> int | None:
        """Return the image that is the file `path`, or else the first one with its content."""
        if (index := self._index_by_real_path.get(os.path.realpath(path))) is not None:
            return index
        candidates = self._indices_by_size.get(path.stat().st_size, [])
        if not candidates:
            return None
        digest = _compute_digest(path)
        return next((index for index in candidates if self._get_digest(index) == digest), None)

    def _get_digest(self, index: int) -> bytes:
        if index not in self._digests:  # uncompressed images all have one size
            self._digests[index] = _compute_digest(self.paths[index])
        return self._digests[index]

    def locate_names(
        self, names: Sequence[str], label_file: Path, directory: Path | None = None
    ) -> list[Path]:
        """Return the one of `paths` that each name in `label_file` refers to.

        A name that leads to a file from `directory` or from `label_file` is identified by that
        file's content. Other names are matched by their trailing path components.

        Raises:
            InputError: a name matches none of `paths`, or several.
        """
        nearby = list_nearby_directories(label_file)
        roots = [*filter(None, [directory]), *nearby, *(root / 'images' for root in nearby)]
        located, other_names = {}, []
        for name in dict.fromkeys(names):
            files = [root / name.strip().replace('\\', '/') for root in roots]
            if file := next(filter(is_file, files), None):
                if (index := self.find_copy(file)) is None:
                    raise InputError(
                        f'{label_file} labels {file}, which is neither an image of the target nor '
                        'an exact copy of one. Remove its entry. If it is a converted copy, move '
                        'the label file to another directory, and names are matched instead.'
                    )
                located[name] = self.paths[index]
            else:
                other_names.append(name)
        if other_names:
            located |= self._match_names(other_names, label_file)
        return [located[name] for name in names]

    def _match_names(self, names: list[str], label_file: Path) -> dict[str, Path]:
        original_names = [self._restore_name(name) for name in names]
        matches = dict(zip(names, match_names(original_names, self._paths_by_suffix), strict=True))
        if missing := [name for name, paths in matches.items() if not paths]:
            raise InputError(
                f'{label_file} labels images that are not in the target ({len(missing)}): '
                f'{format_truncated_list(missing)}. Remove their entries, or check --target.'
            )
        for name, paths in matches.items():
            if len(paths) > 1:
                raise InputError(
                    f'{name!r} in {label_file} could be any of {format_truncated_list(paths)}. '
                    'Give more of its path.'
                )
        return {name: paths[0] for name, paths in matches.items()}

    def _restore_name(self, name: str) -> str:
        """Undo a labeling tool's renaming, unless an image has the name as it is."""
        if match_names([name], self._paths_by_suffix)[0]:
            return name
        *parents, file_name = split_path(unquote(name.rpartition('?d=')[2])) or ['']
        original_name = _UPLOAD_PREFIX.sub('', file_name)
        return '/'.join([*parents, file_name]) if original_name == file_name else original_name
