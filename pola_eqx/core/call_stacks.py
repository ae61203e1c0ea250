"""The Python calls that made each equation of a traced program."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

JAX_FOLDER = f"{Path(str(jax.__file__)).parent}/"
LIBRARY_FOLDER = f"{Path(__file__).parents[1]}/"


def call_stacks(jaxpr: Jaxpr, caller: Sequence[Any] = (), in_jax: bool = False) -> Iterator[list]:
    """Yield each equation's frames, innermost first, with those of its loop or call after them."""
    for equation in jaxpr.eqns:
        traceback = None if in_jax else equation.source_info.traceback
        yield (stack := [*(traceback.frames if traceback else ()), *caller])
        for inner in jaxprs_in_params(equation.params):
            yield from call_stacks(inner, stack, in_jax or calls_jax(equation))


def calls_jax(equation: JaxprEqn) -> bool:
    """Return True for a function of JAX's own, whose equations name only its first caller."""
    sources = (inner.debug_info.func_filename or "" for inner in jaxprs_in_params(equation.params))
    return equation.primitive.name == "jit" and any(x.startswith(JAX_FOLDER) for x in sources)
