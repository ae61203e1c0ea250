"""One agent: everything that belongs to it and changes as it learns."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from pola_eqx.network import Network, ObservationSpace

# Called as `make(observation_space, outputs, key=key)`: a `Network` class, or a partial of one.
NetworkMaker = Callable[..., Network]


class Agent(eqx.Module):
    """A policy, an optional critic, and the optimiser state that `Learner.init` fills in.

    `updates` counts the updates it has had. Being a scalar, it also tells one agent from a
    batch of them, whatever the shapes of the weights.
    """

    policy: Network
    critic: Network | None
    observation_size: int = eqx.field(static=True)
    actions: int = eqx.field(static=True)
    optimizer_state: PyTree = None
    updates: Int[Array, ""] = eqx.field(default_factory=lambda: jnp.zeros((), dtype=int))

    @classmethod
    def create(
        cls,
        observation_space: ObservationSpace,
        actions: int,
        *,
        policy: NetworkMaker,
        critic: NetworkMaker | None = None,
        key: PRNGKeyArray,
    ) -> "Agent":
        """An agent with fresh random weights."""
        policy_key, critic_key = jax.random.split(key)
        return cls(
            policy(observation_space, actions, key=policy_key),
            None if critic is None else critic(observation_space, 1, key=critic_key),
            observation_space.size,
            actions,
        )
