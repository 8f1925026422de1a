"""Converting class names to captions."""

import re
from collections.abc import Sequence
from functools import cache

import open_clip

from mmreclip.errors import InputError


def humanize_class_name(name: str) -> str:
    """Convert `back_pack`, `AnnualCrop`, `001.ak47` or an ImageNet id to plain words.

    Stored models rebuild their prompts with this function, so its results must not change. New
    rules belong in `derive_wording`.
    """
    if re.fullmatch(r'n\d{8}', name) and name in _load_imagenet_names():
        return _load_imagenet_names()[name]
    if numbered := re.fullmatch(r'\d{2,}[._]([^\W\d].*?)(-101)?', name):  # Caltech-256, CUB
        name = numbered[1]
    if ' ' in name.strip():
        return ' '.join(name.replace('_', ' ').split())  # already prose, such as 'McLaren MP4'
    words = re.sub(r'(?<=[a-z])(?=[A-Z][a-z])', ' ', name)
    return ' '.join(re.split(r'[_/\s]+', words)).strip().lower()


def derive_wording(classes: Sequence[str]) -> dict[str, str]:
    """Return `model.wording` for the classes whose names start with an id that captions would keep.

    A WordNet id is always dropped (`n02085620-Chihuahua`). A number is dropped only if every class
    has a different one (`0_cat`, `1_dog`), because it may be part of a name (`3-wheeler`).
    """
    numbered = [re.fullmatch(r'(\d+)[-._) ]+([^\W\d].*)', name) for name in classes]
    is_enumerated = len({match[1] for match in numbered if match}) == len(classes)
    wording = {}
    for name, number_match in zip(classes, numbered, strict=True):
        match = number_match if is_enumerated else re.fullmatch(r'(n\d{8})[-._ ]+(.+)', name)
        if match and humanize_class_name(name).startswith(match[1]):
            wording[name] = humanize_class_name(match[2])
    # If only the ids distinguish two classes (`10 kg`, `20 kg`), they are part of the names.
    return {} if is_enumerated and len(set(wording.values())) < len(wording) else wording


@cache
def _load_imagenet_names() -> dict[str, str]:
    from timm.data import ImageNetInfo

    return dict(zip(ImageNetInfo().label_names(), open_clip.IMAGENET_CLASSNAMES, strict=True))


def format_caption(template: str, name: str, domain: str | None = None) -> str:
    """Fill a template's `{}` with the class, and its `{domain}`, if any, with a word or nothing."""
    if template.count('{}') != 1:
        raise InputError(f"The template {template!r} needs one '{{}}', where the class goes.")
    before, after = (part.replace('{domain}', domain or '') for part in template.split('{}'))
    return ' '.join(f'{before}{name}{after}'.split())
