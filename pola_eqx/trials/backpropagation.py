"""The check that backpropagation through a trial gives the true gradient.

A learner's own gradient may rightly hold something constant that the shaper's play still changes,
such as its anchor. The shaper's gradient would lack that term. So the learners' updates are
traced, and the equations on which their weights depend are searched for such constants.
"""

import itertools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax.interpreters.partial_eval import dce_jaxpr

from pola_eqx.core.call_stacks import JAX_FOLDER, LIBRARY_FOLDER, call_stacks
from pola_eqx.learners.lola import LOLA
from pola_eqx.learners.pola import POLA
from pola_eqx.learners.ppo import PPO
from pola_eqx.learners.taylor import FirstOrderLearner
from pola_eqx.learners.update import Algorithm
from pola_eqx.networks.base import Network

_MATHS = tuple(f"{JAX_FOLDER}_src/{name}/" for name in ("nn", "numpy", "ops", "scipy"))
_MEANS = ".per_round", ".returns"


def known_obstacle(rule: Algorithm) -> str | None:
    """Name what stops backpropagation through a built-in rule, before anything is traced."""
    name, is_unrolled = type(rule).__name__, isinstance(rule, LOLA) and rule.form == "unrolled"
    if isinstance(rule, PPO):
        return f"{name}, which takes its batch as given"
    if isinstance(rule, FirstOrderLearner) and not is_unrolled:
        return f"the stopped gradients of {name}'s Taylor terms"
    if rule._has_while_loop or (isinstance(rule, POLA) and rule.outer_tolerance is not None):
        return f"{name}'s loop, whose length is not fixed"
    return None


def hidden_constant(learners_weights: Callable[[], Any], is_sampled: bool) -> str | None:
    """Name anything that hides from derivatives how the learners' weights depend on the shaper."""
    jaxpr = eqx.filter_make_jaxpr(learners_weights)()[0].jaxpr
    stacks = list(call_stacks(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0]))
    for stack in stacks:
        names = [frame.function_name for frame in stack]
        # POLA's sampled penalty takes its histories as given, in its own gradient too.
        if "Sampled.divergence" not in names and any(x.endswith(_MEANS) for x in names):
            return "a play's `per_round`, `returns` or `entropy`, whose weights are constants"
        if _is_stopped_by_a_rule(stack):
            if "Experience.anchor" in names:
                return "`experience.anchor`, a constant in a rule that takes one step"
            return "the `stop_gradient` in the learners' rule"
    frames = [frame for stack in stacks for frame in stack]
    reads_play = any(_package(frame) == "estimators" for frame in frames)
    if is_sampled and reads_play and all(frame.function_name != "magic_box" for frame in frames):
        return "a sampled loss that uses neither the estimator's `policy_loss` nor `magic_box`"
    return None


def _is_stopped_by_a_rule(stack: list[Any]) -> bool:
    """Judge a call of `stop_gradient` by the nearest part of the library that led to it.

    Elsewhere than in a rule, it belongs to DiCE or the exact solver, or fixes a network's array.
    """
    callers = _callers_of_stop(stack)
    package = next((each for each in map(_package, callers) if each not in (None, "core")), None)
    return package in ("learners", "matchmaking", "trials")


def stops_a_result(policy: Network, observation_size: int) -> str | None:
    """Name a `stop_gradient` in the learners' policy, unless it only fixes one of its arrays."""
    program = eqx.filter_make_jaxpr(lambda x: x(x.initial_memory(), jnp.zeros(observation_size)))
    jaxpr = program(policy)[0].jaxpr
    arrays = {id(each) for each in (*jaxpr.invars, *jaxpr.constvars)}
    computed = [x for x in jaxpr.eqns if not x.invars or set(map(id, x.invars)) - arrays]
    callers = map(_callers_of_stop, call_stacks(jaxpr.replace(eqns=computed)))
    is_stopped = any(each and _package(each[0]) is None for each in callers)
    return "the `stop_gradient` in the learners' policy" if is_stopped else None


def _callers_of_stop(stack: list[Any]) -> list[Any]:
    """Return the frames that led to `stop_gradient`, unless JAX's own mathematics called it."""
    stops = [i for i, frame in enumerate(stack) if frame.function_name == "stop_gradient"]
    callers = stack[stops[-1] + 1 :] if stops else []
    in_jax = list(itertools.takewhile(lambda x: x.file_name.startswith(JAX_FOLDER), callers))
    return [] if any(x.file_name.startswith(_MATHS) for x in in_jax) else callers[len(in_jax) :]


def _package(frame: Any) -> str | None:
    """Return the library's subpackage that a frame is in, if any."""
    is_of_library = frame.file_name.startswith(LIBRARY_FOLDER)
    return frame.file_name.removeprefix(LIBRARY_FOLDER).partition("/")[0] if is_of_library else None
