"""Reading the last round's actions from an observation, as scripted strategies do."""

from typing import Literal, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

DEFECT, COOPERATE, START = range(3)
COOPERATION = "cooperation"  # the metric

Observation = Literal["full", "own_and_share", "share"]


class LastRound(NamedTuple):
    """`cooperators` counts the agent itself too. `own` is None if the agent is not shown it."""

    is_start: Bool[Array, ""]
    own: Int[Array, ""] | None
    cooperators: Int[Array, ""]


class LastRoundReader(eqx.Module):
    """Reads observations that begin as those of a `RepeatedGame` with two actions do."""

    observation: Observation = eqx.field(static=True)
    agents: int = eqx.field(static=True)

    def __call__(self, seen: Float[Array, " feature"]) -> LastRound:
        if self.observation == "share":
            return LastRound(seen[1] > 0, None, jnp.round(seen[0] * self.agents).astype(int))
        if self.observation == "full":
            cooperators = seen[COOPERATE : 3 * self.agents : 3].sum()
        else:
            cooperators = seen[COOPERATE] + seen[3] * (self.agents - 1)
        own = seen[COOPERATE].astype(int)
        return LastRound(seen[START] > 0, own, jnp.round(cooperators).astype(int))
