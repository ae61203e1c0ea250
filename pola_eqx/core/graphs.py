"""Interaction graphs, which say who may meet whom in a pool or a society."""

import abc
import math
import operator
from collections.abc import Iterable
from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from pola_eqx.core.checking import is_tracer
from pola_eqx.core.overrides import claim, fallback, not_a_rule
from pola_eqx.core.settings import Configured, Setting
from pola_eqx.errors import SettingError

Neighbours = tuple[Int[Array, " most"], Bool[Array, " most"]]


class Graph(Configured):
    """Says whom each agent of a pool may draw as a co-player. A subclass defines `neighbours`."""

    @abc.abstractmethod
    def neighbours(self, agent: Int[Array, ""], agents: int) -> Neighbours:
        """Return the agents that `agent` may meet.

        Args:
            agent: Its index in the population, which is traced.
            agents: The size of the population.

        Returns:
            Indices, of one length for every agent, and a mask of those that count. Those must be
            distinct, and leave `agent` itself out.
        """

    def draw(
        self, agent: Int[Array, ""], count: int, agents: int, key: PRNGKeyArray
    ) -> Int[Array, " {count}"]:
        """Draw the co-players of one table. Override it to favour some neighbours.

        Args:
            agent: Its index in the population, which is traced.
            count: The number of co-players that it needs.
            agents: The size of the population.
            key: A random key.

        Returns:
            The indices of `count` different neighbours, by default drawn uniformly.
        """
        return self._draw_evenly(agent, count, agents, key)

    @not_a_rule
    def check(self, agents: int, seats: int) -> None:
        """Raise a `SettingError` if some agent has too few neighbours to fill a table.

        Args:
            agents: The size of the population.
            seats: The number of seats at a table.
        """
        if self._is_complete or any(map(is_tracer, found := self._all_neighbours(agents))):
            return
        for agent, (indices, counts) in enumerate(zip(*map(np.asarray, found), strict=True)):
            _check_agent(agent, indices[counts].tolist(), agents, seats)

    @property
    @claim(survives=["neighbours"], otherwise=False)
    def _draws_evenly(self) -> bool:
        return True

    @property
    @fallback(survives=["draw"])
    def _is_complete(self) -> bool:
        """True if all agents are neighbours, so that no list of N² of them need be made."""
        return False

    def _draw_evenly(
        self, agent: Int[Array, ""], count: int, agents: int, key: PRNGKeyArray
    ) -> Int[Array, " {count}"]:
        if self._is_complete:
            return (agent + 1 + _sample_without_replacement(agents - 1, count, key)) % agents
        indices, counts = self.neighbours(agent, agents)
        priorities = jnp.where(counts, jax.random.uniform(key, counts.shape), -1)
        return indices[jax.lax.top_k(priorities, count)[1]]

    def _all_neighbours(
        self, agents: int
    ) -> tuple[Int[Array, "{agents} most"], Bool[Array, "{agents} most"]]:
        """Return every agent's `neighbours`, traced only if the graph's own arrays are."""
        with jax.ensure_compile_time_eval():
            return jax.vmap(lambda agent: self.neighbours(agent, agents))(jnp.arange(agents))


class Everyone(Graph):
    """Any agent may meet any other."""

    def neighbours(self, agent: Int[Array, ""], agents: int) -> Neighbours:
        return (agent + jnp.arange(1, agents)) % agents, jnp.ones(agents - 1, dtype=bool)

    @property
    def _is_complete(self) -> bool:
        return True


class Ring(Graph):
    """Agents stand in a circle, in the order of their indices."""

    reach: Annotated[int, Setting("Neighbours on each side.", 1)] = 1

    def neighbours(self, agent: Int[Array, ""], agents: int) -> Neighbours:
        offsets = {offset % agents for offset in range(-self.reach, self.reach + 1)} - {0}
        return (agent + jnp.array(sorted(offsets))) % agents, jnp.ones(len(offsets), dtype=bool)


class Lattice(Graph):
    """Agents fill a torus row by row, and meet those above, below, left and right."""

    width: Annotated[int | None, Setting("Agents in a row. If unset, it is a square.", 1)] = None

    def neighbours(self, agent: Int[Array, ""], agents: int) -> Neighbours:
        if self.width is None and math.isqrt(agents) ** 2 != agents:
            raise SettingError("graph.width", f"must be set, since {agents} agents are no square")
        width = self.width or math.isqrt(agents)
        if agents % width:
            raise SettingError("graph.width", f"must divide the {agents} agents, got {width}")
        height = agents // width
        # On a narrow torus, two moves may lead to one place.
        moves = {(-1 % height, 0), (1 % height, 0), (0, -1 % width), (0, 1 % width)} - {(0, 0)}
        down, right = jnp.array(sorted(moves)).T
        indices = (agent // width + down) % height * width + (agent + right) % width
        return indices, jnp.ones(len(moves), dtype=bool)


class Cliques(Graph):
    """Agents form groups in the order of their indices, and meet only their own group."""

    size: Annotated[int, Setting("Agents in each group. The last may have fewer.", 2)]

    def neighbours(self, agent: Int[Array, ""], agents: int) -> Neighbours:
        indices = agent - agent % self.size + jnp.arange(self.size)
        return jnp.minimum(indices, agents - 1), (indices != agent) & (indices < agents)


def _as_lists(lists: Any) -> tuple[tuple[int, ...], ...]:
    try:
        return tuple(tuple(map(operator.index, own)) for own in lists)
    except TypeError:
        raise SettingError("lists", "expected a list of agents' indices for each agent") from None


class Adjacency(Graph):
    """Any graph, as a list of neighbours for each agent. A link need not go both ways."""

    lists: Annotated[
        Iterable[Iterable[int]], Setting("For each agent, the agents that it may meet.")
    ] = eqx.field(converter=_as_lists, static=True)

    def neighbours(self, agent: Int[Array, ""], agents: int) -> Neighbours:
        lists = _as_lists(self.lists)
        if len(lists) != agents:
            raise SettingError("graph.lists", f"expected {agents} lists, got {len(lists)}")
        lengths = [len(own) for own in lists]
        padded = np.array([own + (0,) * (max(lengths) - len(own)) for own in lists], dtype=int)
        return jnp.asarray(padded)[agent], jnp.arange(max(lengths)) < jnp.array(lengths)[agent]


def _sample_without_replacement(
    limit: int, count: int, key: PRNGKeyArray
) -> Int[Array, " {count}"]:
    """Draw `count` different integers below `limit`, at a cost that does not depend on it."""
    if count == 1:
        return jax.random.randint(key, (1,), 0, limit)
    # Floyd's algorithm: draw i is from 0 to its ceiling, and is the ceiling if already taken.
    draw_key, order_key = jax.random.split(key)
    ceilings = jnp.arange(limit - count, limit)
    draws = jax.random.randint(draw_key, (count,), 0, ceilings + 1)

    def choose(index: Int[Array, ""], chosen: Int[Array, " count"]) -> Int[Array, " count"]:
        taken = (chosen == draws[index]).any()
        return chosen.at[index].set(jnp.where(taken, ceilings[index], draws[index]))

    chosen = jax.lax.fori_loop(0, count, choose, jnp.full(count, -1, dtype=int))
    return jax.random.permutation(order_key, chosen)


def _check_agent(agent: int, neighbours: list[int], agents: int, seats: int) -> None:
    if strangers := [other for other in neighbours if not 0 <= other < agents]:
        raise SettingError("graph", f"agent {agent} meets {strangers[0]}, who is not in the pool")
    if agent in neighbours or len(set(neighbours)) < len(neighbours):
        raise SettingError("graph", f"agent {agent} has itself as a neighbour, or one twice")
    if len(neighbours) < seats - 1:
        raise SettingError(
            "graph",
            f"agent {agent} has {len(neighbours)} neighbours, and a table of {seats} needs "
            f"{seats - 1}",
        )
