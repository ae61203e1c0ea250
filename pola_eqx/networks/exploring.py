"""ε-greedy exploration around any policy."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from pola_eqx.core.axes import replace_unchecked
from pola_eqx.core.settings import Scalar
from pola_eqx.distributions import log_probs
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.parts import map_choices, over_logits
from pola_eqx.networks.base import Network, NetworkWrapper
from pola_eqx.networks.context import Context


class Exploring(NetworkWrapper):
    """By `chance`, takes any action that neither `policy` nor the game rules out.

    If actions have the parts of a `distribution`, it explores in each by itself.
    """

    chance: Scalar
    distribution: Distribution | None = eqx.field(default=None, static=True)

    def initial_memory(self) -> tuple[Context, PyTree[Array]]:
        return Context(), self.policy.initial_memory()

    def __call__(
        self, memory: tuple[Context, PyTree[Array]], observation: Float[Array, " feature"]
    ) -> tuple[tuple[Context, PyTree[Array]], Float[Array, " action"]]:
        context, own_memory = memory
        own_memory, logits = self.policy(own_memory, observation)
        distribution = over_logits(self.distribution, len(logits))
        log_policy = distribution.parameters(logits.astype(float), context.mask)
        return (context, own_memory), map_choices(self._mix_with_uniform, distribution, log_policy)

    def _mix_with_uniform(self, log_policy: Float[Array, " choice"]) -> Float[Array, " choice"]:
        allowed = log_policy > log_probs.LOG_ZERO / 2
        uniform = jnp.where(allowed, jnp.log(self.chance / allowed.sum()), -jnp.inf)
        greedy = log_probs.floored(log_policy + jnp.log1p(-self.chance))
        return jnp.logaddexp(greedy, uniform)


def exploring_in(distribution: Distribution | None, network: Network) -> Network:
    """Set the game's `distribution` in every `Exploring` of `network`, however it is wrapped."""

    def set_distribution(node: object) -> object:
        if not isinstance(node, Exploring):
            return node
        policy = exploring_in(distribution, node.policy)
        return replace_unchecked(node, policy=policy, distribution=distribution)

    return jax.tree.map(set_distribution, network, is_leaf=lambda x: isinstance(x, Exploring))
