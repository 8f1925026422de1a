"""`results.json`: each stage's scores, with the protocol needed to reproduce them."""

from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

import mmreclip
from mmreclip.errors import InputError, format_truncated_list
from mmreclip.utils.files import read_json, write_json

VERSION = 1
RESULTS_FILE = 'results.json'
ZERO_SHOT = 'zero_shot'
LOADED = 'loaded'  # the initial stage of a run that starts from an adapted checkpoint
_LIBRARIES = (
    *('torch', 'torchvision', 'transformers', 'open_clip_torch', 'pycocotools'),
    *('onedl-mmengine', 'onedl-mmcv', 'onedl-mmdetection'),
)


def get_versions() -> dict[str, str]:
    """Return the installed versions of mmreclip and its main dependencies."""
    versions = {'mmreclip': mmreclip.__version__}
    for name in _LIBRARIES:
        for distribution in metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)
    return versions


class ScoreTable(NamedTuple):
    """Formatted scores. Each of `sections` holds the cells of its rows, by row title."""

    caption: str
    header: list[str]
    sections: list[dict[str, list[str]]]


@dataclass
class Results:
    """The content of `results.json`.

    Scores of `metric` are in percent, and None for a class that the validation data lacks. Other
    metrics keep their evaluator's unit.
    """

    metric: str | None = None
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)
    protocol: dict[str, Any] = field(default_factory=dict)
    pseudo_labels: dict[str, dict[str, int]] = field(default_factory=dict)
    losses: dict[str, list[list[float]]] = field(default_factory=dict)  # [step, mean loss] pairs
    validation: list[list[float]] = field(default_factory=list)  # [step, score] within stages
    thresholds: dict[str, float] = field(default_factory=dict)  # a detector's, for drawing
    classes: list[str] = field(default_factory=list)
    finished: str | None = None  # the last stage's name, once it has ended
    guard: dict[str, dict[str, Any]] = field(default_factory=dict)  # check results by stage
    seconds: float = 0.0  # summed over resumptions, each up to its last checkpoint
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # automatic decisions of the run
    paper: dict[str, dict[str, Any]] = field(default_factory=dict)  # published scores by stage
    seed: int = 0
    versions: dict[str, str] = field(default_factory=get_versions)
    format_version: int = VERSION

    @classmethod
    def read(cls, directory: Path) -> 'Results':
        path = directory / RESULTS_FILE
        content = read_json(path) if path.is_file() else None
        try:
            if content['format_version'] > VERSION:  # type: ignore[index]
                raise InputError(f'{path} was written by a newer mmreclip. Upgrade to read it.')
            if 'mmreclip' in content['versions']:  # type: ignore[index]
                return cls(**content)  # type: ignore[arg-type]
        except (KeyError, TypeError):
            pass
        raise InputError(f"{directory} has no {RESULTS_FILE} of mmreclip. Give a run's --work-dir.")

    def write(self, directory: Path) -> None:
        write_json(directory / RESULTS_FILE, asdict(self), indent=2)

    @property
    def initial_stage(self) -> str:
        """The stage name of the model before training."""
        return LOADED if 'load_from' in self.protocol else ZERO_SHOT

    @property
    def initial_title(self) -> str:
        """The model before training, as messages name it."""
        return 'the loaded checkpoint' if self.initial_stage == LOADED else 'zero-shot'

    def continue_with(self, current: 'Results') -> str | None:
        """Merge the warnings, notes and protocol of a resuming process into these results.

        Returns:
            A warning if the validation data differs, since its scores are not comparable.
        """
        self.warnings = list(dict.fromkeys([*self.warnings, *current.warnings]))
        self.notes = list(dict.fromkeys([*self.notes, *current.notes]))
        previous_data, current_data = (
            _identify_data(results.protocol.get('evaluation')) for results in (self, current)
        )
        if current_data in (None, previous_data):
            return None
        path = current.protocol['evaluation']['path']
        if self.finished:
            return f'The run had finished, so {path} was not scored. Use mmreclip evaluate.'
        dropped = [f'{name} {entry["score"]:.1f}' for name, entry in self.stages.items()]
        self.metric, self.stages = current.metric, {}
        self.protocol.update({key: current.protocol[key] for key in ('evaluation', 'rule')})
        return f'Only the remaining stages are scored on {path}.' + (
            f' The scores on the previous validation data were {format_truncated_list(dropped)}.'
            if dropped
            else ''
        )

    def describe_regression(self) -> str | None:
        """Return a sentence if the final score, to one decimal, is below the initial one."""
        if self.initial_stage not in self.stages or self.finished not in self.stages:
            return None
        before, after = (
            round(self.stages[name]['score'], 1) for name in (self.initial_stage, self.finished)
        )
        if after >= before:
            return None
        return (
            f'The adapted model is worse than {self.initial_title} on the validation data: '
            f'{self.metric} fell from {before:.1f} to {after:.1f}. Validation labels select '
            'nothing, so the run still delivers the adapted model.'
        )

    def add_stage(self, name: str, metrics: dict[str, float], classes: tuple[str, ...]) -> None:
        """Store an evaluator's output: `<metric>`, `<metric>/<class>`, and any other metrics."""
        others = {key: value for key, value in metrics.items() if key.split('/')[0] != self.metric}
        self.stages[name] = dict(
            score=metrics[str(self.metric)],
            per_class={label: metrics.get(f'{self.metric}/{label}') for label in classes},
            **others,
        )

    def build_table(self, max_classes: int = 40) -> ScoreTable:
        """Return the stages side by side, with any figures of the paper."""
        columns = {}
        for name, entry in self.stages.items():
            columns[name] = entry
            if name in self.paper:
                columns[f'{name} (paper)'] = self.paper[name]
        first = next(iter(self.stages.values()))
        labels = first['per_class'] if len(first['per_class']) <= max_classes else {}
        per_class = {
            label: [
                format_score(entry.get('per_class', {}).get(label)) for entry in columns.values()
            ]
            for label in labels
        }
        overall = {
            f'{self.metric}, all': [format_score(entry['score']) for entry in columns.values()]
        }
        for key in first:
            if key not in ('score', 'per_class'):
                values = [entry.get(key) for entry in columns.values()]
                is_fraction = all(value is None or abs(value) <= 1 for value in values)
                overall[key] = [format_score(value, 3 if is_fraction else 1) for value in values]
        data = self.protocol.get('evaluation')
        caption = f'Scored on {data["images"]} images in {data["path"]}' if data else ''
        return ScoreTable(caption, [self.metric or '', *columns], [per_class, overall])

    def format_table(self, max_classes: int = 40) -> str:
        """Format `build_table` as text."""
        caption, header, sections = self.build_table(max_classes)
        lines = [*filter(None, [caption]), format_table(header, sections)]
        lines += [
            f"The paper's {name} score is from {weights}."
            for name in self.stages
            if (weights := self.paper.get(name, {}).get('weights'))
        ]
        return '\n'.join(lines)


def _identify_data(description: dict[str, Any] | None) -> tuple | None:
    """Return the parts of a data set's description that do not change when it is moved."""
    if description is None:
        return None
    return Path(description['path']).name, description['images'], description.get('per_class')


def format_score(value: float | None, decimals: int = 1) -> str:
    return '-' if value is None else f'{value:.{decimals}f}'


def format_table(header: list[str], sections: list[dict[str, list[str]]]) -> str:
    """Format rows of cells, by row title, as text with a separator line between sections."""
    table = Table(header[0], *(Column(title, justify='right') for title in header[1:]))
    for rows in sections:
        for title, cells in rows.items():
            table.add_row(Text(title), *cells)
        table.add_section()
    console = Console(width=160, color_system=None)
    with console.capture() as capture:
        console.print(table)
    return capture.get().rstrip()
