"""Validating a config section, or a user's call, against the annotations of its function."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import torch
from pydantic import Field, PlainValidator, ValidationError, validate_call

from mmreclip.errors import InputError, suggest_choice

Count = Annotated[int, Field(ge=0, strict=True)]
PositiveCount = Annotated[int, Field(ge=1, strict=True)]
Fraction = Annotated[float, Field(ge=0, le=1, strict=True)]
NonNegative = Annotated[float, Field(ge=0, strict=True)]


def _convert_path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError('a path')
    return os.fsdecode(value)


def _convert_device(value: Any) -> str:
    if not isinstance(value, str | torch.device):
        raise ValueError("'cpu' or 'cuda[:N]'")
    return str(value)


# A validated function receives these two as strings.
PathArgument = Annotated[str | os.PathLike, PlainValidator(_convert_path)]
DeviceArgument = Annotated[str | torch.device, PlainValidator(_convert_device)]
NamePairs = Mapping[str, str] | Sequence[tuple[str, str]]


def get_argument_names(function: Callable, *excluded: str) -> list[str]:
    """Return the names of a callable's keyword arguments."""
    parameters = inspect.signature(function).parameters.values()
    return [
        each.name
        for each in parameters
        if each.name not in excluded and each.kind != each.VAR_KEYWORD
    ]


def validate_settings[F: Callable[..., Any]](section: str) -> Callable[[F], F]:
    """Decorate a constructor or function so that a bad argument raises `InputError`.

    Args:
        section: the arguments' dotted config key or the function's name, for the error message.
    """

    def decorate(function: F) -> Any:
        validated = validate_call(function)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return validated(*args, **kwargs)
            except ValidationError as error:
                raise InputError(_format_error(error, section, function)) from error

        return call

    return decorate


def _format_error(error: ValidationError, section: str, function: Callable) -> str:
    details = error.errors()
    # A misspelled name is also missing, and its spelling is the cause.
    first = min(details, key=lambda each: each['type'] != 'unexpected_keyword_argument')
    key = first['loc'][0]  # a name, or the index of a positional argument
    if first['type'] == 'unexpected_keyword_argument':
        names = get_argument_names(function, 'self')
        return f"Unknown key '{section}.{key}'. {suggest_choice(str(key), names)}"
    if first['type'] == 'unexpected_positional_argument':
        return f'{section} got {first["input"]!r} without a name. Give it as a keyword argument.'
    name = get_argument_names(function)[key] if isinstance(key, int) else key
    if first['type'].startswith('missing') and len(first['loc']) == 1:
        return f'{section}.{name} is required.'
    expected = dict.fromkeys(
        each['msg'].removeprefix('Input should be ').removeprefix('Value error, ')
        for each in details
        if each['loc'][0] == key
    )
    return f'{section}.{name} cannot be {first["input"]!r}. Expected: {", or ".join(expected)}.'
