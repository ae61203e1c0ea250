"""All the agents of a game as one module."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, SupportsIndex, runtime_checkable

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray

from pola_eqx.agents.agent import Agent, NetworkMaker
from pola_eqx.axes import Batched, Index, agent_count, put, stack, take
from pola_eqx.network import ObservationSpace


@runtime_checkable
class Seats(Protocol):
    """What a population has to fit. Every `Game` provides it."""

    @property
    def agents(self) -> Any: ...  # an int, but pyright cannot match a field with a converter
    @property
    def observation_space(self) -> ObservationSpace: ...
    @property
    def actions(self) -> int: ...


def _with_agent_axis(agents: Agent) -> Agent:
    agent_count(agents)
    return agents


class Population(eqx.Module):
    """One `Agent` whose every array has a leading `agent` axis. Indices may be traced."""

    agents: Batched[Agent, "agent"] = eqx.field(converter=_with_agent_axis)

    @classmethod
    def create(
        cls,
        game: Seats,
        *,
        policy: NetworkMaker,
        critic: NetworkMaker | None = None,
        key: PRNGKeyArray,
    ) -> "Population":
        """An agent with its own random weights for each seat of `game`."""

        def create_agent(key: PRNGKeyArray) -> Agent:
            return Agent.create(
                game.observation_space, game.actions, policy=policy, critic=critic, key=key
            )

        return cls(eqx.filter_vmap(create_agent)(jax.random.split(key, game.agents)))

    @classmethod
    def stack(cls, agents: Sequence[Agent]) -> "Population":
        """A population from a list of agents of one architecture."""
        return cls(stack(agents))

    def unstack(self) -> list[Agent]:
        """The agents as a list, for use outside compiled code."""
        return [self[index] for index in range(len(self))]

    def replace(self, index: SupportsIndex, agent: Agent) -> "Population":
        """A copy with `agent` in place of agent `index`."""
        return Population(put(self.agents, self.checked_index(index), agent))

    def checked_index(self, index: SupportsIndex) -> Index:
        """`index`, counted from 0. JAX would silently clamp a known one that is out of range."""
        if isinstance(index, jax.core.Tracer):  # pyright: ignore[reportAttributeAccessIssue]
            return index  # pyright: ignore[reportReturnType]
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no agent {index} in a population of {len(self)}")
        return index % len(self)

    def __getitem__(self, index: SupportsIndex) -> Agent:
        return take(self.agents, self.checked_index(index))

    def __iter__(self) -> Iterator[Agent]:
        return iter(self.unstack())

    def __len__(self) -> int:
        return agent_count(self.agents)
