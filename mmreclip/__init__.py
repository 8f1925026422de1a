"""Adapt GLIP and CLIP to a new domain from unlabeled images.

Importing this package loads no dependencies. Configs register the components with
`custom_imports = dict(imports=['mmreclip.detection'])`.
"""

import pkgutil
from pathlib import Path
from typing import Any

from mmreclip.errors import InputError, suggest_choice, translate_import_errors

__version__ = '0.1.0'
__all__ = ['InputError', 'adapt', 'config_path', 'evaluate', 'load', 'pseudo_label', 'select']
_LAZY_ATTRIBUTES = {
    'adapt': 'mmreclip.apis.adaptation:adapt',
    'evaluate': 'mmreclip.apis.evaluation:evaluate',
    'load': 'mmreclip.apis.inference:load',
    'pseudo_label': 'mmreclip.methods.pseudo_labeling.api:pseudo_label',
    'select': 'mmreclip.apis.selection:select_images',
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_ATTRIBUTES:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    with translate_import_errors('pip install ".[clip]" in the mmreclip checkout'):
        return pkgutil.resolve_name(_LAZY_ATTRIBUTES[name])


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_ATTRIBUTES})


def config_path(name: str) -> str:
    """Return the path of a bundled config, such as `config_path('dapl_glip_foggy')`."""
    package = Path(__file__).parent
    # A wheel holds the configs inside the package, a checkout beside it.
    directory = (
        package / 'configs' if (package / 'configs').is_dir() else package.parent / 'configs'
    )
    path_by_name = {
        path.relative_to(directory).with_suffix('').as_posix(): path
        for path in directory.rglob('*.py')
    }
    name = name.removesuffix('.py')
    if name not in path_by_name:
        raise InputError(
            f'No shipped config is named {name!r}. {suggest_choice(name, path_by_name)}'
        )
    return str(path_by_name[name])
