"""The equations of a traced program: their number and their source lines."""

import collections
from pathlib import Path

import beartype
import equinox as eqx
import jax
import jaxtyping
import optax
from jax.extend.core import Jaxpr, jaxprs_in_params

from pola_eqx.core.call_stacks import call_stacks

_PACKAGES = jax, eqx, optax, jaxtyping, beartype
_LIBRARIES = "<@beartype", *(f"{Path(str(each.__file__)).parent}/" for each in _PACKAGES)


def count_equations(jaxpr: Jaxpr) -> int:
    """Count the equations in a program, those of its loops and calls included."""
    return sum(1 + sum(map(count_equations, jaxprs_in_params(each.params))) for each in jaxpr.eqns)


def equations_by_line(jaxpr: Jaxpr) -> collections.Counter[tuple[str, int]]:
    """Count the equations that come from each file and line outside JAX and its libraries."""

    def source_line(stack: list) -> tuple[str, int]:
        own = (frame for frame in stack if not frame.file_name.startswith(_LIBRARIES))
        return next(((frame.file_name, frame.line_num) for frame in own), ("unknown", 0))

    return collections.Counter(map(source_line, call_stacks(jaxpr)))
