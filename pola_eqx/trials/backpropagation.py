"""The check that backpropagation through a trial gives the true gradient.

A learner's own gradient may rightly hold something constant that the shaper's play still changes,
such as its anchor. The shaper's gradient would lack that term. So the learners' updates are
traced, and the equations on which their weights depend are searched for such constants.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

_JAX, _LIBRARY = f"{Path(str(jax.__file__)).parent}/", Path(__file__).parents[1]
# A stopped gradient here is a part of DiCE or of the exact solver, or is a network's fixed array.
_MAY_STOP_GRADIENTS = tuple(
    f"{_LIBRARY / name}/" for name in ("estimators", "distributions", "networks", "games")
)
_MEANS = ".per_round", ".returns"


def hidden_constant(learners_weights: Callable[[], Any], is_sampled: bool) -> str | None:
    """Name anything that hides from derivatives how the learners' weights depend on the shaper."""
    jaxpr = eqx.filter_make_jaxpr(learners_weights)()[0].jaxpr
    stacks = list(_call_stacks(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0]))
    for stack in stacks:
        names = [frame.function_name for frame in stack]
        if "Experience.anchor" in names and "stop_gradient" in names:
            return "`experience.anchor`, a constant in a rule that takes one step"
        # POLA's sampled penalty takes its histories as given, in its own gradient too.
        if "Sampled.divergence" not in names and any(x.endswith(_MEANS) for x in names):
            return "a play's `per_round`, `returns` or `entropy`, whose weights are constants"
        if "stop_gradient" in names and _is_stopped_by_a_rule(stack, names):
            return "the `stop_gradient` in the learners' rule"
    frames = [frame for stack in stacks for frame in stack]
    reads_play = any(frame.file_name.startswith(_MAY_STOP_GRADIENTS[0]) for frame in frames)
    if is_sampled and reads_play and all(frame.function_name != "magic_box" for frame in frames):
        return "a sampled loss that uses neither the estimator's `policy_loss` nor `magic_box`"
    return None


def _is_stopped_by_a_rule(stack: list[Any], names: list[str]) -> bool:
    """Judge a call of `stop_gradient` by its caller, or else by the library's code around that."""
    callers = [
        frame.file_name for frame in stack[len(names) - names[::-1].index("stop_gradient") :]
    ]
    owner = next((file for file in callers if file.startswith(f"{_LIBRARY}/")), "")
    return not callers[0].startswith(_JAX) and not owner.startswith(_MAY_STOP_GRADIENTS)


def _call_stacks(jaxpr: Jaxpr) -> Iterator[list[Any]]:
    """Yield the Python frames that made each equation, innermost first."""
    for equation in jaxpr.eqns:
        if (traceback := equation.source_info.traceback) is not None:
            yield traceback.frames
        for inner in jaxprs_in_params(equation.params):
            # JAX traces each of its own functions once, so their equations name the first caller.
            source = inner.debug_info.func_filename or ""
            if not (equation.primitive.name == "jit" and source.startswith(_JAX)):
                yield from _call_stacks(inner)
