"""Errors whose message names the cause and the fix, and the checks that raise them."""

import difflib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

HEADLESS_OPENCV = 'pip install --force-reinstall --no-deps "opencv-python-headless<4.13"'


class InputError(ValueError):
    """The data, weights or config cannot be used as given."""


class DivergedError(RuntimeError):
    """Training produced weights that are not finite."""


class InstallError(ImportError):
    """A library is missing or broken."""


def format_truncated_list(items: Sequence[object], max_count: int = 5) -> str:
    """Join the first `max_count` of `items` with commas, and append the count of the others."""
    suffix = f' and {len(items) - max_count} more' if len(items) > max_count else ''
    return ', '.join(map(str, items[:max_count])) + suffix


def suggest_choice(value: str, choices: Iterable[str]) -> str:
    """Return a sentence with the choice closest to `value`, or with all if none is similar."""
    choices = sorted(choices)
    matches = difflib.get_close_matches(value, choices, n=1)
    return (
        f'Did you mean {matches[0]!r}?'
        if matches
        else f'Choose from: {format_truncated_list(choices, 30)}.'
    )


def check_keys(keys: Iterable[str], valid_keys: Iterable[str], section: str) -> None:
    """Raise `InputError` if one of the `keys` of the config `section` is not in `valid_keys`."""
    valid_keys = set(valid_keys)
    for key in keys:
        if key not in valid_keys:
            raise InputError(f"Unknown key '{section}.{key}'. {suggest_choice(key, valid_keys)}")


def check_choice(value: object, choices: Sequence[str], key: str) -> None:
    """Raise `InputError` if `value`, the setting named `key`, is not in `choices`."""
    if value not in choices:
        raise InputError(f'{key} cannot be {value!r}. {suggest_choice(str(value), choices)}')


@contextmanager
def translate_import_errors(install_command: str) -> Iterator[None]:
    """Convert an `ImportError` in the block to an `InstallError` that names `install_command`."""
    try:
        yield
    except InstallError:
        raise
    except ImportError as error:
        if 'libGL' in str(error) or 'libgthread' in str(error):
            install_command = HEADLESS_OPENCV
        raise InstallError(f'{error}. Run: {install_command}') from error


def check_number(
    value: object, key: str, minimum: float = 0, maximum: float = math.inf, is_integer: bool = False
) -> None:
    """Raise `InputError` unless `value` is a number from `minimum` to `maximum`, inclusive.

    Args:
        key: the name of the setting, for the message.
        is_integer: require an integer.
    """
    types = (int,) if is_integer else (int, float)
    if isinstance(value, bool) or not isinstance(value, types) or not minimum <= value <= maximum:
        limits = f'of at least {minimum}' if maximum == math.inf else f'from {minimum} to {maximum}'
        raise InputError(f'{key} must be a {"whole " * is_integer}number {limits}, not {value!r}.')
