"""The equations of a traced program: their number, their arrays and their source lines."""

import collections
from collections.abc import Iterator
from pathlib import Path

import beartype
import equinox as eqx
import jax
import jaxtyping
import optax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

_JAX = f"{Path(str(jax.__file__)).parent}/"
_LIBRARIES = (
    _JAX,
    *(f"{Path(str(each.__file__)).parent}/" for each in (eqx, optax, jaxtyping, beartype)),
    "<@beartype",
)


def count_equations(jaxpr: Jaxpr) -> int:
    """The equations in a program, those of its loops and calls included."""
    return sum(1 + sum(map(count_equations, jaxprs_in_params(each.params))) for each in jaxpr.eqns)


def equations_by_line(jaxpr: Jaxpr) -> collections.Counter[tuple[str, int]]:
    """How many equations come from each file and line outside JAX and its libraries."""
    return collections.Counter(_lines(jaxpr, ("unknown", 0), own_lines=True))


def _lines(jaxpr: Jaxpr, caller: tuple[str, int], own_lines: bool) -> Iterator[tuple[str, int]]:
    for equation in jaxpr.eqns:
        line = (_source_line(equation) if own_lines else None) or caller
        yield line
        for inner in jaxprs_in_params(equation.params):
            # JAX traces each of its own functions once, so their equations name the first caller.
            source = inner.debug_info.func_filename or ""
            is_shared = equation.primitive.name == "jit" and source.startswith(_JAX)
            yield from _lines(inner, line, own_lines and not is_shared)


def _source_line(equation: JaxprEqn) -> tuple[str, int] | None:
    traceback = equation.source_info.traceback
    frames = () if traceback is None else traceback.frames
    outside = (frame for frame in frames if not frame.file_name.startswith(_LIBRARIES))
    return next(((frame.file_name, frame.line_num) for frame in outside), None)
