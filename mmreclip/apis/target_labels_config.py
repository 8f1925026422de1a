"""The config section that `--target-labels` gives both tasks."""

from typing import Any

from mmreclip.apis.request import AdaptRequest
from mmreclip.engine.target_labels import TARGET_LABELS
from mmreclip.utils.files import resolve_path


def build_target_labels_config(request: AdaptRequest) -> dict[str, Any]:
    """Return the entries to add to the method's section: `target_labels`, or none."""
    if not (paths := request.list_target_labels()):
        return {}
    options = {name: getattr(request, name) for name in ('merge', 'min_score', 'label_column')}
    settings = {name: value for name, value in options.items() if value not in (None, [])}
    return {TARGET_LABELS: dict(path=[resolve_path(path) for path in paths], **settings)}
