"""One agent: everything that belongs to it and changes as it learns."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from pola_eqx.network import Network, ObservationSpace
from pola_eqx.settings import SettingError

# Called as `make(observation_space, outputs, key=key)`: a `Network` class, or a partial of one.
NetworkMaker = Callable[..., Network]


@runtime_checkable
class Seats(Protocol):
    """What agents have to fit. Every `Game` provides it."""

    @property
    def agents(self) -> Any: ...  # an int, but pyright cannot match a field with a converter
    @property
    def observation_space(self) -> ObservationSpace: ...
    @property
    def actions(self) -> int: ...
    def scripted(self) -> dict[str, Network]: ...


class Agent(eqx.Module):
    """A policy, an optional critic, and whatever its learner keeps between updates.

    `updates` counts the updates it has had. Being a scalar, it also tells one agent from a
    batch of them, whatever the shapes of the weights.
    """

    policy: Network
    critic: Network | None
    observation_size: int = eqx.field(static=True)
    actions: int = eqx.field(static=True)
    learner_state: PyTree = None
    updates: Int[Array, ""] = eqx.field(default_factory=lambda: jnp.zeros((), dtype=int))

    @classmethod
    def create(
        cls,
        game: Seats,
        *,
        policy: NetworkMaker,
        critic: NetworkMaker | None = None,
        action_values: bool = False,
        key: PRNGKeyArray,
    ) -> "Agent":
        """An agent with fresh random weights. With `action_values`, its critic is a Q-network."""
        policy_key, critic_key = jax.random.split(key)
        space, values = game.observation_space, game.actions if action_values else 1
        return cls(
            policy(space, game.actions, key=policy_key),
            None if critic is None else critic(space, values, key=critic_key),
            space.size,
            game.actions,
        )

    @classmethod
    def scripted(cls, game: Seats, name: str) -> "Agent":
        """An agent that plays one of the game's scripted strategies."""
        strategies = game.scripted()
        if name not in strategies:
            known = f"choose from {', '.join(strategies)}" if strategies else "it has none"
            raise SettingError("scripted", f"the game has no strategy {name!r}; {known}")
        return cls(strategies[name], None, game.observation_space.size, game.actions)

    def without_state(self) -> "Agent":
        """The agent as others may know it: without what its learner keeps."""
        return dataclasses.replace(self, learner_state=None)
