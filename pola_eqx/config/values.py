"""Turning a value from a file or the command line into the type that its setting has."""

import contextlib
import inspect
import tomllib
import types
import typing
from typing import Any, Literal

import numpy as np
from jaxtyping import AbstractArray

from pola_eqx.config.errors import nearest
from pola_eqx.config.layers import Typed
from pola_eqx.core.settings import Argument, Setting
from pola_eqx.errors import SettingError

_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}
_LARGEST = {int: int(np.iinfo(np.int32).max), float: float(np.finfo(np.float32).max)}


def choices(argument: Argument) -> tuple[Any, ...]:
    """The values of a `Literal` setting, and nothing for any other."""
    is_literal = typing.get_origin(argument.annotation) is Literal
    return typing.get_args(argument.annotation) if is_literal else ()


def is_per_agent(value: Any, argument: Argument) -> bool:
    """Whether `value` is a list where one agent takes a single number."""
    return isinstance(value, list) and expected_type(argument) is float


def interpret(key: str, value: Any, argument: Argument, per_agent: bool = False) -> Any:
    """`value` as `argument` expects it, or a `SettingError` that names `key`.

    With `per_agent`, a list may stand for a number.
    """
    expected = expected_type(argument)
    if isinstance(value, Typed):
        value = _parse(value, expected)
    if per_agent and is_per_agent(value, argument):
        return [interpret(key, item, argument) for item in value]
    if expected is not None:
        value = _convert(key, value, expected)
    if (options := choices(argument)) and value not in options:
        hint = nearest(str(value), map(str, options))
        raise SettingError(key, f"{_shown(value)} is not a choice; {hint}")
    _check_numbers(key, value, argument.setting)
    return value


def expected_type(argument: Argument) -> type | None:
    """`bool`, `int`, `float` or `str`, or `None` if the constructor must judge for itself."""
    if options := choices(argument):
        return type(options[0])
    annotation = argument.annotation
    if annotation is inspect.Parameter.empty:
        annotation = type(argument.default)
    members = _plain_types(annotation) - {type(None)}
    if float in members and members <= {bool, int, float}:
        return float
    if len(members) == 1 and members <= _WORDS.keys():
        return members.pop()
    return None


def _plain_types(annotation: Any) -> set[Any]:
    """Return the members of a union, with a scalar array as the type of its number."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _plain_types(parts[0])
    if origin in (typing.Union, types.UnionType):
        return {member for part in parts for member in _plain_types(part)}
    if (
        isinstance(annotation, type)
        and issubclass(annotation, AbstractArray)
        and not annotation.dims
    ):
        return {float if "float32" in str(annotation.dtypes) else int}
    return {annotation}


def _parse(text: Typed, expected: type | None) -> Any:
    if expected is str:
        quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
        return str(text[1:-1] if quoted else text)
    return parse_untyped(text)


def parse_untyped(text: str) -> Any:
    """A truth value, a number or a TOML value if `text` reads as one, and otherwise text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for parse in (int, float, lambda text: tomllib.loads(f"value = {text}")["value"]):
        with contextlib.suppress(ValueError, RecursionError):
            return parse(text)
    return str(text)


def _convert(key: str, value: Any, expected: type) -> Any:
    if expected in _LARGEST and type(value) in _LARGEST:
        Setting().check(key, value)
        if abs(value) > _LARGEST[expected]:
            raise SettingError(key, f"{_shown(value)} is too large")
        if expected is float or value == int(value):
            return expected(value)
    elif type(value) is expected:
        return value
    raise SettingError(key, f"expected {_WORDS[expected]}, got {_shown(value)}")


def _check_numbers(key: str, value: Any, setting: Setting) -> None:
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _check_numbers(key, item, setting)
    else:
        setting.check(key, value)


def _shown(value: Any) -> str:
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    text = text if len(text) <= 40 else f"{text[:37]}..."
    return f"the text {text}" if isinstance(value, str) else text
