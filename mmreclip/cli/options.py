"""Parsing `--cfg-options`."""

import re
from typing import Any

from mmengine import DictAction

PLACEHOLDER = '\0'  # no command-line argument can contain it


def _restore_spaces(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_restore_spaces, value))
    return value.replace(PLACEHOLDER, ' ') if isinstance(value, str) else value


class OptionsAction(DictAction):
    """mmengine's syntax, but a value keeps its spaces. Those around a list's items are dropped."""

    @staticmethod
    def _parse_iterable(text: str) -> Any:
        if ',' in text or text.lstrip('\'" ').startswith(('[', '(')):
            text = re.sub(r' *(,) *|(?<=[\[(]) +| +(?=[\])])', r'\1', text.strip())
        return _restore_spaces(DictAction._parse_iterable(text.replace(' ', PLACEHOLDER)))
