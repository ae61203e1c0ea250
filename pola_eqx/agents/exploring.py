"""ε-greedy exploration around any policy."""

import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from pola_eqx import maths
from pola_eqx.network import Network, ObservationSpace, Tabulating, prepare, tabulate
from pola_eqx.settings import Scalar


class Exploring(Tabulating):
    """With probability `chance`, takes any action that `policy` has not ruled out."""

    policy: Network
    chance: Scalar

    def initial_memory(self) -> PyTree[Array]:
        return self.policy.initial_memory()

    def prepared(self) -> Network:
        return Exploring(prepare(self.policy), self.chance)

    def tabulated(self, space: ObservationSpace) -> Network:
        return Exploring(tabulate(self.policy, space), self.chance)

    def __call__(
        self, memory: PyTree[Array], observation: Float[Array, " feature"]
    ) -> tuple[PyTree[Array], Float[Array, " action"]]:
        memory, logits = self.policy(memory, observation)
        log_policy = maths.log_softmax(logits.astype(float), axis=0)
        allowed = log_policy > maths.LOG_ZERO / 2
        uniform = jnp.where(allowed, jnp.log(self.chance / allowed.sum()), -jnp.inf)
        return memory, jnp.logaddexp(maths.floored(log_policy + jnp.log1p(-self.chance)), uniform)
