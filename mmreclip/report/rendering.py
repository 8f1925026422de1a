"""Filling the pages' templates."""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from mmreclip.report import classification, detection
from mmreclip.report.gallery import Gallery, shorten_name
from mmreclip.report.thumbnails import render_thumbnails
from mmreclip.utils.drawing import get_class_color

TASK_REPORTS = {'classification': classification.TASK_REPORT, 'detection': detection.TASK_REPORT}
# The datasets in `results.protocol`, with their titles.
ROLE_TITLES = dict(
    source='source', target='target', target_labels='labeled target', evaluation='evaluation'
)


def render_page(
    template_name: str,
    task: str | None,
    classes: Sequence[str],
    galleries: Iterable[Gallery | None],
    **context: Any,
) -> str:
    """Return a page's HTML.

    Args:
        classes: the names of the page's class indices.
        galleries: those in `context`, whose images are embedded.
    """
    # Users' text reaches a page only through this escaping, or rendered into a chart. The script
    # is a constant, and the only one that the page's content security policy allows.
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= dict(
        shorten_name=shorten_name,
        shorten_path=_shorten_path,
        class_color=get_class_color,
        stage_title=format_stage_title,
    )
    script = (files(__package__) / 'templates/gallery.js').read_text(encoding='utf-8')
    paths = [card.path for gallery in galleries if gallery for card in gallery.cards]
    limits = TASK_REPORTS[task].thumbnail_limits if task else None
    return environment.get_template(template_name).render(
        task=task,
        role_titles=ROLE_TITLES,
        classes=classes,
        curve_note=TASK_REPORTS[task].curve_note if task else '',
        thumbnails=render_thumbnails(paths, limits) if limits else {},
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **context,
    )


def format_stage_title(stage: str) -> str:
    return stage.replace('zero_shot', 'zero-shot').replace('_', ' ').capitalize()


def _shorten_path(path: str) -> str:
    return '/'.join(Path(path).parts[-2:])
