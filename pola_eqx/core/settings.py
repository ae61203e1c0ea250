"""The meaning and range of a constructor's argument, stated once in its annotation.

The constructors, experiment files and `pola-eqx show` all read the same `Setting`.
"""

import dataclasses
import functools
import inspect
import math
import operator
import typing
from typing import Annotated, Any, Literal, SupportsIndex

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import wadler_lindig as wl
from jaxtyping import Array, ArrayLike, Float, Real

from pola_eqx.core.checking import check_inherited_arguments, describe, is_tracer
from pola_eqx.core.definitions import is_of_library
from pola_eqx.core.overrides import Extensible, declaring_classes
from pola_eqx.errors import SettingError

Scalar = Float[Array, ""]
MAX_NUMBERS_SHOWN = 16  # of one array in a repr


@dataclasses.dataclass(frozen=True)
class Setting:
    """Gives an argument its meaning and range, for `pola-eqx show` and for errors.

    It goes in the annotation: `batch: Annotated[int, Setting("Episodes in a batch.", minimum=1)]`.

    Attributes:
        meaning: One sentence for the user.
        minimum: The least value allowed.
        maximum: The greatest value allowed.
    """

    meaning: str = ""
    minimum: int | float = -math.inf
    maximum: int | float = math.inf

    def check(self, key: str, value: Any) -> None:
        """Raise a `SettingError` for a number that is not finite or not in range.

        Args:
            key: The setting's name, for the error.
            value: A number or an array. Traced values pass.
        """
        if is_tracer(value) or not eqx.is_array_like(value):
            return
        for number in np.ravel(value).tolist():
            if isinstance(number, float) and not math.isfinite(number):
                raise SettingError(key, f"must be finite, got {number}")
            if number < self.minimum:
                raise SettingError(key, f"must be at least {self.minimum}, got {number:.7g}")
            if number > self.maximum:
                raise SettingError(key, f"must be at most {self.maximum}, got {number:.7g}")


@dataclasses.dataclass(frozen=True)
class Argument:
    """One argument of a constructor. `default` is `inspect.Parameter.empty` if it has none."""

    annotation: Any
    default: Any
    setting: Setting


def as_scalar(value: Real[ArrayLike, ""]) -> Scalar:
    """The converter for rates and payoffs: `eqx.field(default=0.1, converter=as_scalar)`.

    Args:
        value: One number, from Python, NumPy or JAX.

    Returns:
        The number as a float array, so that a new value does not recompile.
    """
    return jnp.asarray(value, dtype=float)


def as_optional_scalar(value: Real[ArrayLike, ""] | None) -> Scalar | None:
    """`as_scalar` for a setting that may be left unset."""
    return None if value is None else as_scalar(value)


def as_count(value: SupportsIndex) -> int:
    """The converter for sizes, which may come from NumPy."""
    return operator.index(value)


def as_optional_count(value: SupportsIndex | None) -> int | None:
    """`as_count` for a size that may be left unset."""
    return None if value is None else as_count(value)


def as_flag(value: bool) -> bool:
    """The converter for switches, which may come from NumPy."""
    return bool(value)


def checked_count(key: str, value: SupportsIndex, minimum: int = 1) -> int:
    """Convert the size argument `key` to a Python integer, or raise if below `minimum`."""
    Setting(minimum=minimum).check(key, count := as_count(value))
    return count


@functools.cache
def arguments_of(cls: type) -> dict[str, Argument]:
    """Return the named arguments of a class's constructor."""
    # A converter replaces the field's annotation in the generated constructor.
    fields = {
        name: inspect.get_annotations(base, eval_str=True)[name]
        for name, base in declaring_classes(cls).items()
        if dataclasses.is_dataclass(base)
    }
    arguments = {}
    for name, parameter in inspect.signature(cls.__init__, eval_str=True).parameters.items():
        if name == "self" or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        annotation, setting = parameter.annotation, Setting()
        for candidate in (fields.get(name), parameter.annotation):
            if typing.get_origin(candidate) is Annotated:
                annotation, *notes = typing.get_args(candidate)
                setting = next((note for note in notes if isinstance(note, Setting)), setting)
        arguments[name] = Argument(annotation, parameter.default, setting)
    return arguments


def check_settings(cls: type, values: dict[str, Any]) -> None:
    """Check `values` against the ranges in the annotations of `cls`."""
    for name, argument in arguments_of(cls).items():
        # Without a `Setting`, a user's field may hold anything, such as an infinite limit.
        if name in values and argument.setting != Setting():
            argument.setting.check(name, values[name])


_CONVERTERS = {int: as_count, int | None: as_optional_count, bool: as_flag}


class Configured(Extensible):
    """A module whose fields are checked against their `Setting` when it is made.

    In the library's own classes, an `Annotated` count, flag or `Literal` with a plain default
    becomes a static field, converted from NumPy's types.
    """

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        hints = inspect.get_annotations(cls) if is_of_library(cls.__module__) else {}
        for name, hint in hints.items():
            default = vars(cls).get(name, dataclasses.MISSING)
            if typing.get_origin(hint) is not Annotated or isinstance(default, dataclasses.Field):
                continue
            if (kind := hint.__origin__) in _CONVERTERS or typing.get_origin(kind) is Literal:
                field = eqx.field(default=default, converter=_CONVERTERS.get(kind), static=True)
                setattr(cls, name, field)

    if not typing.TYPE_CHECKING:  # which must go on reading the constructor from the fields

        def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
            check_inherited_arguments(cls, arguments, keywords)
            return super().__new__(cls)

    def __check_init__(self) -> None:
        check_settings(type(self), vars(self))

    def __pdoc__(self, **options: Any) -> wl.AbstractDoc:
        """Show the numbers in its repr, and in that of any module that holds it."""
        options |= {"hide_defaults": False, "respect_pdoc": False, "seen_ids": None}
        of_equinox = options.pop("custom")
        return wl.pdoc(self, custom=lambda x: _numbers_in(x) or of_equinox(x), **options)


def _numbers_in(value: Any) -> wl.AbstractDoc | None:
    """Format a small array of known numbers on one line. Any other keeps its type and shape."""
    is_known = eqx.is_array(value) and not is_tracer(value) and isinstance(value.dtype, np.dtype)
    if not is_known or value.size > MAX_NUMBERS_SHOWN:
        return None
    text = np.array2string(np.asarray(value), separator=", ", formatter={"all": str})
    return wl.TextDoc(" ".join(text.split()))


def checked_number(what: str, value: Any) -> Scalar:
    """Convert a loss or a metric from a rule's subclass to a float array, or raise."""
    if not eqx.is_array_like(value) or jnp.ndim(value):
        raise SettingError("learner", f"{what} must be one number, got {describe(value)}")
    return as_scalar(value)
