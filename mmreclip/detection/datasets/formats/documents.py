"""Loading XML and JSON label files, and identifying a label file's format by its content."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

from mmreclip.detection.datasets.formats.rows import split_fields
from mmreclip.errors import InputError
from mmreclip.utils.files import read_bytes

HEAD_BYTES = 2**16
LABEL_SUFFIXES = ('.txt', '.xml', '.json', '.jsonl', '.csv')
# For each suffix, the first pattern that occurs in a file's head names its format.
_SIGNATURES = {
    '.xml': {'CVAT': r'<(\w+:)?annotations[\s>]', 'VOC': r'<(\w+:)?annotation[\s>/]'},
    '.json': {
        'LabelMe': r'"(shapes|imagePath|imageData)"\s*:',
        'BDD100K frame': r'(?s)"frames"\s*:.*"objects"\s*:',
        'BDD100K': r'"box2d"\s*:',
        'COCO': r'"(images|annotations)"\s*:\s*\[',
    },
    '.jsonl': {'Hugging Face': r'"objects"\s*:'},
    '.csv': {'Hugging Face': r'\bobjects\b'},
}
SINGLE_FILE_FORMATS = ('COCO', 'CVAT', 'BDD100K', 'Hugging Face')


def identify_format(path: Path) -> str | None:
    """Return the label format that the first `HEAD_BYTES` of a file show, if any."""
    with path.open('rb') as file:
        content = file.read(HEAD_BYTES)
    # The signatures are ASCII, so they match in any encoding.
    head, suffix = content.replace(b'\0', b'').decode('ascii', 'ignore'), path.suffix.lower()
    if suffix == '.txt':
        for fields in filter(None, map(split_fields, head.splitlines()[:5])):
            if len(fields) >= 5 and all(re.fullmatch(r'[-+\d.,eE]+', text) for text in fields[1:]):
                return 'YOLO' if re.fullmatch(r'[\d.,e+]+', fields[0]) else 'KITTI'
        return None
    for name, pattern in _SIGNATURES.get(suffix, {}).items():
        if re.search(pattern, head, re.IGNORECASE):
            return name
    return 'COCO' if suffix == '.json' and len(content) == HEAD_BYTES else None


def read_xml(path: Path, root_tag: str, format_name: str) -> ElementTree.Element:
    """Return the root element, with tags in lower case and without namespaces.

    An empty file gives an empty element. Any root but `root_tag` raises `InputError`.
    """
    try:
        root = ElementTree.fromstring(read_bytes(path).strip() or f'<{root_tag}/>')
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f'{path} is not valid XML: {error}.') from error
    for element in root.iter():
        element.tag = element.tag.rpartition('}')[2].lower()
    if root.tag != root_tag:
        raise InputError(f'{path} is not a {format_name} file: it starts with <{root.tag}>.')
    return root


@contextmanager
def expect_structure(origin: object, description: str) -> Iterator[None]:
    """Convert a missing key or a value of the wrong type in parsed JSON to an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f'{origin} is not {description}: {error!r}.') from error
