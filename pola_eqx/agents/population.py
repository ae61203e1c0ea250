"""All the agents of a game as one module."""

import operator
from collections.abc import Iterator, Sequence
from typing import SupportsIndex

import equinox as eqx
import jax
from jaxtyping import Array, PRNGKeyArray

from pola_eqx.agents.agent import Agent, NetworkMaker, Seats
from pola_eqx.agents.one_of import NoCritic, join_networks
from pola_eqx.axes import (
    AxisError,
    Batched,
    Index,
    agent_count,
    concatenate,
    put,
    repeat,
    stack,
    take,
)
from pola_eqx.network import Network
from pola_eqx.settings import Setting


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
        action_values: bool = False,
        count: int | None = None,
        key: PRNGKeyArray,
    ) -> "Population":
        """An agent with its own random weights for each seat of `game`, or for `count` of them."""
        agents: int = game.agents if count is None else count
        Setting(minimum=1).check("count", agents)

        def create_agent(key: PRNGKeyArray) -> Agent:
            return Agent.create(
                game, policy=policy, critic=critic, action_values=action_values, key=key
            )

        return cls(eqx.filter_vmap(create_agent)(jax.random.split(key, agents)))

    @classmethod
    def stack(cls, agents: Sequence[Agent]) -> "Population":
        """A population from a list of agents of one architecture."""
        return cls(stack(agents))

    @classmethod
    def mix(cls, parts: "Sequence[Agent | Population]") -> "Population":
        """Agents and populations of any architectures, seated in order, without learner state."""
        groups = [p.agents if isinstance(p, Population) else repeat(p, 1) for p in parts]
        sizes = {(group.observation_size, group.actions) for group in groups}
        if len(sizes) != 1:
            raise AxisError(f"expected agents for one game, got observations, actions of {sizes}")
        counts, critic = [len(group.updates) for group in groups], None
        if any(group.critic is not None for group in groups):
            critic = join_networks([group.critic or NoCritic() for group in groups], counts)
        policy = join_networks([group.policy for group in groups], counts)
        updates = concatenate([group.updates for group in groups])
        size, actions = sizes.pop()

        def agent(policy: Network, critic: Network | None, updates: Array) -> Agent:
            return Agent(policy, critic, size, actions, updates=updates)

        return cls(eqx.filter_vmap(agent)(policy, critic, updates))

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
