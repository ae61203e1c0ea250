"""ε-greedy exploration around any policy."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from pola_eqx.network import Network
from pola_eqx.settings import Scalar


class Exploring(Network):
    """Acts uniformly at random with probability `chance`, and otherwise as `policy`."""

    policy: Network
    chance: Scalar

    def initial_memory(self) -> PyTree[Array]:
        return self.policy.initial_memory()

    def prepared(self) -> Network:
        return Exploring(self.policy.prepared(), self.chance)

    def __call__(
        self, memory: PyTree[Array], observation: Float[Array, " feature"]
    ) -> tuple[PyTree[Array], Float[Array, " action"]]:
        memory, logits = self.policy(memory, observation)
        own = jax.nn.log_softmax(logits) + jnp.log1p(-self.chance)
        return memory, jnp.logaddexp(own, jnp.log(self.chance / len(logits)))
