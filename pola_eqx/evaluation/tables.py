"""The few tables at which each agent of a pool is scored, and play at one of them."""

import dataclasses
import math
from collections.abc import Callable
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.core.axes import Batched, Index, in_seat_order, tree_index
from pola_eqx.core.graphs import Everyone, Graph
from pola_eqx.core.sharding import shard_agents
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.play import Lineup, Play
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.games.base import Game
from pola_eqx.networks.base import Network

TABLES = 8
SCRIPTED = -1  # the identity of a scripted partner

Measures = TypeVar("Measures")


class Match(eqx.Module):
    """Who plays one match, from the side of the agent that is scored.

    Attributes:
        members: Population indices in the order of roles: that agent first, and then its
            co-players in cyclic order.
        seat: That agent's seat.
        weight: This table's share in the agent's score.
    """

    members: Int[Array, "*table role"]
    seat: Int[Array, "*table"]
    weight: Float[Array, "*table"]

    def game_at(self, game: Game) -> Game:
        """`game` as these members play it."""
        return game.at_table(in_seat_order(self.members, self.seat))

    def lineup(self, policies: Batched[Network, "agent"]) -> Lineup:
        """The members' policies, out of the population's."""
        return lineup_of(policies, self.members, self.seat)


def lineup_of(
    policies: Batched[Network, "agent"], members: Int[Array, " role"], seat: Index
) -> Lineup:
    """The policies of `members`, the first of whom is in `seat`."""
    return Lineup(tree_index(policies, members[0]), tree_index(policies, members[1:]), seat)


def partner_tables(
    agent: Int[Array, ""], agents: int, seats: int, graph: Graph, key: PRNGKeyArray
) -> Match:
    """The tables at which `agent` is scored with its partners, along a leading axis.

    In a pool these are up to `TABLES` sets of co-players, each met from every seat. Otherwise
    there is one table, with everyone in their own seat.
    """
    if agents == seats:
        return Match((agent + jnp.arange(seats))[None] % seats, agent[None], jnp.ones(1))
    co_players, weights = _co_players(agent, agents, seats, graph, key)
    members = jnp.column_stack([jnp.full(len(co_players), agent), co_players])
    return from_every_seat(members, weights)


def from_every_seat(members: Int[Array, "table role"], weights: Float[Array, " table"]) -> Match:
    """Each row of `members`, once for each seat that its first member can take."""
    tables, seats = members.shape
    return Match(
        jnp.repeat(members, seats, axis=0),
        jnp.tile(jnp.arange(seats), tables),
        jnp.repeat(weights, seats) / seats,
    )


def mean_over(
    tables: Match, measure: Callable[[Match, PRNGKeyArray], Measures], key: PRNGKeyArray
) -> Measures:
    """The weighted mean of `measure(table, key)`, whose arrays are scalars, a table at a time."""
    keys = jax.random.split(key, len(tables.weight))
    measures = jax.lax.map(lambda pair: measure(*pair), (tables, keys))
    return jax.tree.map(lambda values: (tables.weight * values).sum(), measures)


def checked_graph(graph: Graph | None, agents: int, game: Game) -> Graph:
    """`graph` or else `Everyone`, if every one of `agents` agents can fill a table on it."""
    graph = Everyone() if graph is None else graph
    graph.check(agents, game.agents)
    return graph


def for_each_agent(
    function: Callable[[Int[Array, ""], PRNGKeyArray], Measures], agents: int, key: PRNGKeyArray
) -> Measures:
    """`function(agent, key)` for one agent at a time, each with a key of its own."""
    return shard_agents(
        lambda agent: function(agent, jax.random.fold_in(key, agent)), jnp.arange(agents)
    )


def with_episodes(estimator: Estimator, episodes: int) -> Estimator:
    """`estimator` with that many episodes in a batch, if it samples them."""
    if isinstance(estimator, Sampled):
        return dataclasses.replace(estimator, batch=episodes)
    return estimator


def divided(estimator: Estimator, tables: int) -> Estimator:
    """`estimator` for one of so many `tables`, which together play as many episodes as it."""
    if isinstance(estimator, Sampled):
        return with_episodes(estimator, math.ceil(estimator.batch / tables))
    return estimator


def reward_of(play: Play, role: Index) -> Float[Array, ""]:
    """The reward per round of the agent in `role`."""
    return play.per_round(play.rewards[role])


def _co_players(
    agent: Int[Array, ""], agents: int, seats: int, graph: Graph, key: PRNGKeyArray
) -> tuple[Int[Array, "table other"], Float[Array, " table"]]:
    """Sets of co-players, and their weights."""
    keys = jax.random.split(key, TABLES)
    drawn = jax.vmap(lambda key: graph.draw(agent, seats - 1, agents, key))(keys)
    even_weights = jnp.full(TABLES, 1 / TABLES, dtype=float)
    if not graph._draws_evenly:
        return drawn, even_weights  # it may favour some neighbours
    if type(graph) is Everyone and agents - 1 > TABLES:
        return drawn, even_weights  # listing every agent's neighbours would cost N²

    # Few neighbours are met in turn: table t has neighbour t and those that follow it.
    indices, counts = graph.neighbours(agent, agents)
    tables, degree = min(len(indices), TABLES), counts.sum()
    listed = indices[jnp.nonzero(counts, size=tables)[0]]
    in_turn = listed[(jnp.arange(tables)[:, None] + jnp.arange(seats - 1)[None]) % degree]
    weights = (jnp.arange(tables) < degree).astype(float) / degree
    if len(indices) <= TABLES:
        return in_turn, weights
    few = degree <= TABLES
    return jnp.where(few, in_turn, drawn), jnp.where(few, weights, even_weights)
