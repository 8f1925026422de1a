"""A config's `paper` section: published scores, each with the setting that it was measured in."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from mmengine import Config

Comparators = Mapping[str, Callable[[Any, Any], bool]]


def select_paper_scores(cfg: Config, comparators: Comparators | None = None) -> dict[str, Any]:
    """Return the entries of `cfg.paper` whose `setting`, a subset of a config, `cfg` has.

    In a `setting`, None and False match any absent or empty value.

    Args:
        comparators: by dotted key, a function of the actual and the expected value that replaces
            equality.
    """
    return {
        stage: entry
        for stage, entry in (cfg.get('paper') or {}).items()
        if _matches(cfg, entry.get('setting', {}), comparators or {}, '')
    }


def _matches(actual: Any, expected: Any, comparators: Comparators, key: str) -> bool:
    if isinstance(expected, dict):
        section = actual if isinstance(actual, dict | Config) else {}
        return all(
            _matches(section.get(name), value, comparators, f'{key}.{name}'.lstrip('.'))
            for name, value in expected.items()
        )
    return comparators.get(key, operator.eq)(actual or None, expected or None)
