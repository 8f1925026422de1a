"""What `mmreclip.adapt` and `mmreclip.evaluate` return, as text and as a notebook's HTML."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import jinja2

from mmreclip.methods.bootstrap import CONFIDENCE, Difference
from mmreclip.storage.results import ZERO_SHOT, Results
from mmreclip.storage.run_files import REPORT

_HTML = """\
<div class="tex2jax_ignore mathjax_ignore">
{%- for text in warnings %}<p><strong>Warning:</strong> {{ text }}</p>{% endfor %}
{%- if table %}<table><caption>{{ table.caption }}</caption>
<thead><tr>{% for title in table.header %}<th scope="col">{{ title }}</th>{% endfor %}</tr></thead>
{%- for section in table.sections %}<tbody>
{%- for title, cells in section.items() %}<tr><th scope="row">{{ title }}</th>
{%- for cell in cells %}<td>{{ cell }}</td>{% endfor %}</tr>{% endfor %}</tbody>
{%- endfor %}</table>{% endif %}
{%- for text in lines %}<p>{{ text }}</p>{% endfor %}</div>"""


class DisplayedResults(Results):
    """`Results` whose `repr` is a summary. A subclass gives the lines below the table."""

    @property
    def score(self) -> float | None:
        """The final model's `metric` in percent, or None if nothing was scored."""
        return self.stages.get(self.finished or '', {}).get('score')

    @property
    def zero_shot_score(self) -> float | None:
        """The base model's `metric` in percent, or None if it was not scored."""
        return self.stages.get(ZERO_SHOT, {}).get('score')

    def list_summary_lines(self) -> list[str]:
        raise NotImplementedError

    def list_warnings(self) -> list[str]:
        return self.warnings

    def __repr__(self) -> str:
        table = [self.format_table()] if self.stages else []
        return '\n'.join([*table, *self.list_summary_lines()])

    def _repr_html_(self) -> str:
        template = jinja2.Environment(autoescape=True).from_string(_HTML)
        # The classes of the div keep MathJax from typesetting a name between dollar signs.
        return template.render(
            warnings=self.list_warnings(),
            table=self.build_table() if self.stages else None,
            lines=self.list_summary_lines(),
        )


class RunResults(DisplayedResults):
    """A finished run's `results.json`. As an `os.PathLike` it stands for the run's directory."""

    work_dir: Path

    @classmethod
    def from_results(cls, results: Results, work_dir: Path) -> Self:
        run = cls(**vars(results))
        run.work_dir = work_dir
        return run

    @property
    def report_path(self) -> Path:
        return self.work_dir / REPORT

    def __fspath__(self) -> str:
        return os.fspath(self.work_dir)

    def list_summary_lines(self) -> list[str]:
        unscored = (
            'No --val was given, so nothing was scored. The report shows label-free indicators.'
        )
        return [*([] if self.stages else [unscored]), f'Report: {self.report_path}']

    def list_warnings(self) -> list[str]:
        return [*filter(None, [self.describe_regression()]), *self.warnings]


@dataclass(repr=False)
class EvaluationResults(DisplayedResults):
    """The scores of `zero_shot` and of the stage `finished`, in the shape of `results.json`.

    Attributes:
        differences: by metric, that stage's score minus zero-shot's. It is empty if the
            evaluated model is the base model.
    """

    differences: dict[str, Difference] = field(default_factory=dict)

    def list_summary_lines(self) -> list[str]:
        lines = []
        for metric, difference in self.differences.items():
            verdict = 'not distinguishable from zero-shot on these images'
            if difference.lower > 0 or difference.upper < 0:
                verdict = f'{"better" if difference.lower > 0 else "worse"} than zero-shot'
            lines.append(
                f'{metric}: {difference.value:+.1f} points, {CONFIDENCE:.0%} interval '
                f'{difference.lower:+.1f} to {difference.upper:+.1f}: {verdict}'
            )
        return [*lines, *(f'note: {text}' for text in self.notes)]

    def __repr__(self) -> str:
        return '\n'.join([super().__repr__(), *(f'warning: {text}' for text in self.warnings)])
