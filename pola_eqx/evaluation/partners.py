"""The matches in which one agent meets its partners, made inside compiled code."""

import dataclasses
import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.agents.draws import Rows, check_tables, draw_co_players, draw_table, nth_table
from pola_eqx.agents.groups import Seats
from pola_eqx.agents.population import Population, seats_of
from pola_eqx.core.axes import in_seat_order
from pola_eqx.core.graphs import Everyone, Graph
from pola_eqx.core.sharding import shard_agents
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.evaluation.matches import Matches
from pola_eqx.games.base import Game
from pola_eqx.games.shapes import check_shapes

MIN_TABLES = 8  # for each of an agent's seats, however few the episodes
EXACT_TABLES = 128  # likewise, where values are exact and so there are no episodes to divide
_EPISODES_AT_ONCE = 128  # smaller matches are played side by side

Measures = TypeVar("Measures")


def partner_matches(
    seats: Seats, graph: Graph, agent: Int[Array, ""], tables: int, key: PRNGKeyArray
) -> Matches:
    """Seat `agent` as in training: at all the tables that it may meet, or `tables` a seat."""
    agents, size = seats.shape
    if agents == size:
        rows, seat = draw_table(seats, graph, agent, key)
        return Matches(rows[None], seat[None], jnp.ones(1))
    own_seats, shares = seat_shares(seats, agent)
    neighbours = len(graph.neighbours(agent, agents)[0])
    most = _most_tables(seats, neighbours)
    if graph._draws_evenly:
        # Whole rounds of the neighbours, so that a sample meets each equally often.
        tables = most if most <= tables else tables - tables % neighbours or tables
    numbers, focal = jnp.repeat(jnp.arange(tables), len(shares)), jnp.tile(own_seats, tables)
    shares = jnp.tile(shares, tables)

    def drawn() -> Matches:
        if seats.all() and graph._draws_evenly:
            rows = _in_shuffled_turns(graph, agent, seats.shape, numbers, focal, key)
        else:
            keys = jax.random.split(key, len(focal))
            rows = jax.vmap(lambda *turn: draw_co_players(seats, graph, agent, *turn))(focal, keys)
        return Matches(rows, focal, shares / tables, jnp.array(True))

    if not graph._draws_evenly or (graph._is_complete and seats.all() and most > tables):
        return drawn()  # listing every agent's neighbours would cost N²
    rows, chances = jax.vmap(lambda *turn: nth_table(seats, graph, agent, *turn))(focal, numbers)
    listed = Matches(rows, focal, shares * chances, jnp.array(False))
    if most <= tables:
        return listed
    is_whole = jnp.asarray(listed.weight).sum() > 1 - 1e-5
    return jax.tree.map(lambda *both: jnp.where(is_whole, *both), listed, drawn())


def seat_shares(
    seats: Seats, agent: Int[Array, ""]
) -> tuple[Int[Array, " most"], Float[Array, " most"]]:
    """Return `agent`'s seats and their shares, with repeats so that all agents list as many."""
    most, own = int(seats.sum(axis=1).max()), jnp.asarray(seats)[agent]
    listed = jnp.nonzero(own, size=most)[0][jnp.arange(most) % own.sum()]
    return listed, 1 / ((listed[:, None] == listed[None]).sum(axis=1) * own.sum()).astype(float)


def tables_for(game: Game, seats: Seats, estimator: Estimator) -> int:
    """Return how many tables an agent meets from each seat: more episodes buy more."""
    if len(seats) == game.agents or not isinstance(estimator, Sampled):
        return EXACT_TABLES
    return max(
        MIN_TABLES,
        estimator.batch // (fewest_episodes(game, estimator.batch) * int(seats.sum(axis=1).max())),
    )


def fewest_episodes(game: Game, episodes: int) -> int:
    """Return the least that a match should get of an agent's `episodes`.

    If episodes may end, a reward per round is biased over few of them, so these grow too.
    """
    return 8 if check_shapes(game)[1].done is None else max(8, math.isqrt(episodes))


def mean_over(
    matches: Matches,
    estimator: Estimator,
    measure: Callable[[Estimator, Rows, Int[Array, ""], PRNGKeyArray], Measures],
    key: PRNGKeyArray,
) -> Measures:
    """Average the scalars of `measure(estimator, rows, focal, key)`, dividing the episodes."""
    weight = jnp.asarray(matches.weight)
    share, at_once = divided(estimator, len(weight)), None
    if isinstance(share, Sampled) and len(weight) > 2 * MIN_TABLES:
        fitting = range(1, max(1, _EPISODES_AT_ONCE // share.batch) + 1)
        at_once = max(size for size in fitting if len(weight) % size == 0)
    turns = matches.rows, matches.focal, jax.random.split(key, len(weight))
    measures = jax.lax.map(lambda turn: measure(share, *turn), turns, batch_size=at_once)
    return jax.tree.map(lambda values: jnp.where(weight == 0, 0, weight * values).sum(), measures)


def checked_graph(graph: Graph | None, game: Game, population: Population) -> Graph:
    """Return `graph` or else `Everyone`, if every agent can fill a table on it."""
    graph = Everyone() if graph is None else graph
    check_tables(seats_of(game, population), graph)
    return graph


def for_each_agent(
    function: Callable[[Int[Array, ""], PRNGKeyArray], Measures], agents: int, key: PRNGKeyArray
) -> Measures:
    """Call `function(agent, key)` for one agent at a time, each with a key of its own."""
    return shard_agents(
        lambda agent: function(agent, jax.random.fold_in(key, agent)), jnp.arange(agents)
    )


def with_episodes(estimator: Estimator, episodes: int) -> Estimator:
    """Return `estimator` with that many episodes in a batch, if it samples them."""
    if isinstance(estimator, Sampled):
        return dataclasses.replace(estimator, batch=episodes)
    return estimator


def divided(estimator: Estimator, matches: int) -> Estimator:
    """Return `estimator` for one of so many `matches`, which together play as many episodes."""
    if isinstance(estimator, Sampled):
        return with_episodes(estimator, math.ceil(estimator.batch / matches))
    return estimator


def _in_shuffled_turns(
    graph: Graph,
    agent: Int[Array, ""],
    shape: tuple[int, ...],
    numbers: Int[Array, " match"],
    focal: Int[Array, " match"],
    key: PRNGKeyArray,
) -> Int[Array, "match seat"]:
    """Shuffle the neighbours, and give table t the t-th of them and those that follow it."""
    (agents, size), (_, are_real) = shape, graph.neighbours(agent, shape[0])
    tables = len(numbers) // size
    taken = min(len(are_real), tables + size - 2)
    keys = jax.random.split(key, size * math.ceil(tables / taken))
    orders = jax.vmap(lambda key: graph._draw_evenly(agent, taken, agents, key))(keys)
    real = jnp.minimum(are_real.sum(), taken)  # which come first in every order
    places = (numbers[:, None] + jnp.arange(size - 1)[None]) % real
    co_players = orders[((numbers // real * size + focal) % len(keys))[:, None], places]
    return jax.vmap(in_seat_order)(
        jnp.column_stack([jnp.full(len(focal), agent), co_players]), focal
    )


def _most_tables(seats: Seats, neighbours: int) -> int:
    """Return a bound on the tables that an agent may meet from one seat."""
    kinds, counts = np.unique(seats, axis=1, return_counts=True)
    sizes, kind = kinds.sum(axis=0), np.arange(len(counts))

    def from_a_seat_of(own: int) -> int:
        left = np.minimum(sizes - (kind == own), neighbours).tolist()
        return math.prod(map(math.perm, left, (counts - (kind == own)).tolist()))

    return max(map(from_a_seat_of, range(len(counts))))
