"""ε-greedy exploration around any policy."""

import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from pola_eqx.core.settings import Scalar
from pola_eqx.distributions import log_probs
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.networks.base import NetworkWrapper
from pola_eqx.networks.context import Context


class Exploring(NetworkWrapper):
    """By `chance`, takes any action that neither `policy` nor the game rules out."""

    chance: Scalar

    def initial_memory(self) -> tuple[Context, PyTree[Array]]:
        return Context(), self.policy.initial_memory()

    def __call__(
        self, memory: tuple[Context, PyTree[Array]], observation: Float[Array, " feature"]
    ) -> tuple[tuple[Context, PyTree[Array]], Float[Array, " action"]]:
        context, own_memory = memory
        own_memory, logits = self.policy(own_memory, observation)
        log_policy = Categorical(len(logits)).parameters(logits.astype(float), context.mask)
        allowed = log_policy > log_probs.LOG_ZERO / 2
        uniform = jnp.where(allowed, jnp.log(self.chance / allowed.sum()), -jnp.inf)
        greedy = log_probs.floored(log_policy + jnp.log1p(-self.chance))
        return (context, own_memory), jnp.logaddexp(greedy, uniform)
