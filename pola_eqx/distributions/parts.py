"""Working on each part of an action, whether or not it is a `Composite` one."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from pola_eqx.core.overrides import overridden
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.distributions.composite import Composite
from pola_eqx.errors import SettingError

INNER = "action"  # the name of a plain action, once parts have been added to it


def with_parts(inner: Distribution, added: dict[str, Distribution]) -> Distribution:
    """`inner`, with more parts after its own."""
    if not added:
        return inner
    parts = dict(inner.parts) if type(inner) is Composite else {INNER: inner}
    for name in sorted(parts.keys() & added.keys()):
        raise SettingError("game", f"its actions have a part named {name!r} already")
    return Composite(parts | added)


def inner_part(inner: Distribution, actions: dict[str, Any]) -> PyTree[Array]:
    """What `inner` is given of actions to which `with_parts` has added."""
    if type(inner) is Composite:
        return {name: actions[name] for name, _ in inner.parts}
    return actions[INNER]


def as_parts(inner: Distribution, masks: PyTree[Array]) -> dict[str, Any] | None:
    """The masks of `inner`, as those of what `with_parts` makes of it."""
    return masks if masks is None or type(inner) is Composite else {INNER: masks}


def choice_counts(distribution: Distribution) -> list[int] | None:
    """How many choices each part has, in the order of outputs, or None unless all are discrete."""
    if isinstance(distribution, Composite):
        counts = [choice_counts(part) for _, part in distribution.parts]
        return None if None in counts else list(itertools.chain(*filter(None, counts)))
    return [distribution.count] if isinstance(distribution, Categorical) else None


def parts_replacing(distribution: Distribution, method: str) -> Iterator[str]:
    """The names of the subclasses in a discrete distribution that have their own `method`."""
    is_composite = isinstance(distribution, Composite)
    if overridden(distribution, Composite if is_composite else Categorical, method):
        yield type(distribution).__name__
    for _, part in distribution.parts if is_composite else ():
        yield from parts_replacing(part, method)


def over_logits(distribution: Distribution | None, outputs: int) -> Distribution:
    """`distribution`, or else a `Categorical`, for a wrapper that outputs its log-probabilities.

    The game passes those through `parameters` again, which must then leave them as they are.
    """
    distribution = distribution or Categorical(outputs)
    for name in parts_replacing(distribution, "parameters"):
        problem = f"exploring or trembling policies need logits, but {name} replaces `parameters`"
        raise SettingError("game", problem)
    return distribution


def map_choices(
    function: Callable[[Float[Array, " choice"]], Float[Array, " choice"]],
    distribution: Distribution,
    log_policy: Float[Array, " output"],
) -> Float[Array, " output"]:
    """`function` of the log-probabilities of each part of a discrete action."""
    if isinstance(distribution, Categorical):
        return function(log_policy)
    ends = np.cumsum(choice_counts(distribution) or [])[:-1].tolist()
    return jnp.concatenate(jax.tree.map(function, jnp.split(log_policy, ends)))


def joint_choices(
    distribution: Distribution, by_choice: Float[Array, "output *batch"]
) -> Float[Array, "joint *batch"]:
    """For each combination of the parts' choices, the sum of their entries."""
    counts = choice_counts(distribution) or []
    if len(counts) == 1:
        return by_choice
    starts = np.cumsum([0, *counts[:-1]])
    return by_choice[np.array(list(np.ndindex(*counts))) + starts[None]].sum(1)


def joint_number(distribution: Distribution, actions: PyTree[Array]) -> Int[Array, "..."]:
    """The place of each action among the combinations of `joint_choices`."""
    if not isinstance(distribution, Composite):
        return actions
    number = 0
    for name, part in distribution.parts:
        combinations = int(np.prod(choice_counts(part) or []))
        number = number * combinations + joint_number(part, actions[name])
    return jnp.asarray(number)
