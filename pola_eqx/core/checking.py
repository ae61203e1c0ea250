"""The type checker behind the import hook. It and what it imports are not checked."""

import contextlib
import dataclasses
import functools
import inspect
import io
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, SupportsIndex

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from beartype import BeartypeConf, FrozenDict
from beartype.door import is_bearable
from jaxtyping import ArrayLike, PRNGKeyArray, Real, print_bindings

from pola_eqx.core.definitions import is_flax, is_of_library
from pola_eqx.core.overrides import declaring_classes
from pola_eqx.errors import ArgumentError

CHECKER = f"{__name__}.beartype_by_hint"
MAX_SHOWN = 60

# NumPy's numbers serve wherever Python's do.
_CONFIGURATION = BeartypeConf(
    hint_overrides=FrozenDict(
        {
            bool: bool | np.bool_,
            int: int | np.integer,
            float: float | int | np.floating | np.integer,
        }
    )
)
_IN_WORDS = [
    (bool, "True or False"),
    (int, "a whole number"),
    (SupportsIndex, "a whole number"),
    (float, "a number"),
    (int | float, "a number"),
    (Real[ArrayLike, ""], "one number"),
    (typing.Optional[Real[ArrayLike, ""]], "one number or None"),  # noqa: UP045
    (PRNGKeyArray, "a random key, such as jax.random.key(0)"),
    (type(None), "None"),
]


def beartype_by_hint(stand_in: Callable[..., Any]) -> Callable[..., Any]:
    """Check the calls of a `stand_in`, which has a real function's signature and does no work.

    jaxtyping calls one with the arguments, and then one that is annotated with the result.
    Decorating each with `beartype` would add a second to every start. This way, beartype compiles
    one check for each distinct hint.
    """
    owner = stand_in.__qualname__.removesuffix(".__init__").rpartition("<locals>.")[2]
    signature = functools.cache(lambda: inspect.signature(stand_in))

    def check_result(*arguments: Any, **keywords: Any) -> None:
        _require(stand_in(*arguments, **keywords), result_hint, f"{owner} must return")

    def check_arguments(*arguments: Any, **keywords: Any) -> None:
        if arguments and any(is_flax(arguments[0], x) for x in ("linen.Module", "nnx.Module")):
            return  # Flax changes a field's type, as from dict to FrozenDict
        for name, value in signature().bind(*arguments, **keywords).arguments.items():
            parameter = signature().parameters[name]
            if isinstance(parameter.annotation, typing.ParamSpecArgs | typing.ParamSpecKwargs):
                continue
            if parameter.kind is parameter.VAR_KEYWORD:
                values = value.values()
            else:
                values = value if parameter.kind is parameter.VAR_POSITIONAL else [value]
            for each in values:
                _require(each, parameter.annotation, f"{owner}: {name} must be")

    result_hint = stand_in.__annotations__.get("return", Any)
    return check_arguments if result_hint is Any else check_result


def check_inherited_arguments(cls: type, arguments: tuple, keywords: dict[str, Any]) -> None:
    """Check what the library declares in a subclass's constructor, as it would in its own.

    A subclass gets a constructor of its own from `dataclasses`, which the import hook never sees.
    """
    if hints := _inherited_hints(cls):
        positional = zip(_parameters(cls), arguments, strict=False)
        for name, value in (dict(positional) | keywords).items():
            if name in hints:
                _require(value, hints[name], f"{cls.__name__}: {name} must be")


@functools.cache
def _inherited_hints(cls: Any) -> dict[str, Any]:
    if is_of_library(cls.__module__) or not cls.__dataclass_params__.init:
        return {}
    declared_by = declaring_classes(cls)
    parameters = _parameters(cls)
    owners = {
        field.name: field.metadata.get("converter", declared_by[field.name])
        for field in dataclasses.fields(cls)
        if field.init
    }
    return {
        name: parameters[name].annotation
        for name, owner in owners.items()
        if is_of_library(getattr(owner, "__module__", None))
    }


def _parameters(cls: type) -> dict[str, inspect.Parameter]:
    _, *parameters = inspect.signature(cls.__init__).parameters.items()
    return dict(parameters)


def _require(value: Any, hint: Any, subject: str) -> None:
    """Raise unless `value` fits `hint`. A NumPy array serves in place of JAX's."""
    if hint in (Any, inspect.Parameter.empty) or is_bearable(value, hint, conf=_CONFIGURATION):
        return
    if is_bearable(jax.tree.map(_as_jax, value), hint, conf=_CONFIGURATION):
        return
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        print_bindings()
    expected = _describe_hint(hint)
    sizes = [
        line
        for line in printed.getvalue().splitlines()
        if "=" in line and line.partition("=")[0] in expected
    ]
    where = f" with {', '.join(sizes)}" if sizes else ""
    raise ArgumentError(f"{subject} {expected}{where}, got {describe(value)}")


def _as_jax(leaf: Any) -> Any:
    is_numeric = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biufc"
    return jnp.asarray(leaf) if is_numeric else leaf


def _describe_hint(hint: Any) -> str:
    for known, words in _IN_WORDS:
        if str(hint) == str(known):  # jaxtyping makes a new class for each use of a shape
            return words
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return _describe_hint(members[0])
    if origin is Literal:
        return f"one of {', '.join(map(repr, members))}"
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_describe_hint, members))
    if isinstance(hint, typing.TypeVar):
        return _describe_hint(hint.__bound__)
    if origin is Callable:
        return "a class or a function"
    if origin is Sequence:
        return f"a list, each {_describe_hint(members[0])}"
    if origin is Mapping:
        is_of_lists = typing.get_origin(members[1]) in (Sequence, Iterable)
        return "a dictionary of lists" if is_of_lists else "a dictionary"
    if origin in (tuple, list, dict):
        return f"a {origin.__name__} of ({', '.join(map(_describe_hint, members))})"
    name = getattr(origin or hint, "__name__", str(hint)).replace("jaxlib._jax.", "")
    return name if "[" in name or hint is ... else _with_article(name)


def is_tracer(value: Any) -> bool:
    """Return True if `value` is being traced, so that only its shape can be checked."""
    return isinstance(value, jax.core.Tracer)  # pyright: ignore[reportAttributeAccessIssue]


def describe(value: Any) -> str:
    """Describe a value briefly, for an error message."""
    if eqx.is_array(value) or isinstance(value, jax.ShapeDtypeStruct):
        return f"an array of {value.dtype}{list(value.shape)}"
    if isinstance(value, type):
        return f"the class {value.__name__} itself, not an instance"
    if isinstance(value, eqx.Module):
        shapes = [list(leaf.shape) for leaf in jax.tree.leaves(value) if eqx.is_array(leaf)]
        leading = f" whose first array has the shape {shapes[0]}" if any(shapes) else ""
        return _with_article(type(value).__name__) + leading
    if isinstance(value, tuple | list | dict) and value:
        items = list(value.values() if isinstance(value, dict) else value)
        shown = ", ".join([*map(describe, items[:2]), *(["..."] if items[2:] else [])])
        return f"{_with_article(type(value).__name__)} of ({shown})"
    text = " ".join(repr(value).split())
    return text if len(text) <= MAX_SHOWN else _with_article(type(value).__name__)


def first_line(error: Exception) -> str:
    """Return an error's message, without the page that JAX may add."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _with_article(name: str) -> str:
    return f"{'an' if name[0] in 'AEIOUaeiou' else 'a'} {name}"
