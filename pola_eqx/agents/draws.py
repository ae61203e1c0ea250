"""Sampling the co-players of an agent, in training and in every tool."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.agents.groups import Seats, home_seats
from pola_eqx.core.axes import in_seat_order
from pola_eqx.core.checking import is_tracer
from pola_eqx.core.graphs import Graph
from pola_eqx.errors import SettingError

Rows = Int[Array, " seat"]  # the agent in each seat


def draw_table(
    seats: Seats, graph: Graph, agent: Int[Array, ""], key: PRNGKeyArray
) -> tuple[Rows, Int[Array, ""]]:
    """Draw one of `agent`'s seats, and neighbours for the rest. Return everyone, and that seat."""
    (agents, size), (seat_key, others_key) = seats.shape, jax.random.split(key)
    if agents == size:
        homes = home_seats(seats)
        return jnp.asarray(np.argsort(homes)), jnp.asarray(homes)[agent]
    if seats.all():
        seat = jax.random.randint(seat_key, (), 0, size)
    else:
        seat = jax.random.choice(seat_key, size, p=jnp.asarray(seats)[agent].astype(float))
    return draw_co_players(seats, graph, agent, seat, others_key), seat


def draw_co_players(
    seats: Seats, graph: Graph, agent: Int[Array, ""], seat: Int[Array, ""], key: PRNGKeyArray
) -> Rows:
    """Draw a table of a pool, with `agent` in `seat`."""
    agents, size = seats.shape
    if seats.all():
        return in_seat_order(jnp.append(agent, graph.draw(agent, size - 1, agents, key)), seat)
    shifts = jax.random.randint(key, (size,), 0, 2**30)
    return nth_table(seats, graph, agent, seat, jnp.array(0), shifts)[0]


def nth_table(
    seats: Seats,
    graph: Graph,
    agent: Int[Array, ""],
    seat: Int[Array, ""],
    number: Int[Array, ""],
    shifts: Int[Array, " seat"] | None = None,
) -> tuple[Rows, Float[Array, ""]]:
    """Return one of all the tables with `agent` in `seat`, and its chance: 0 past the last.

    Each other seat in turn takes one of the neighbours who are left and may sit there. The digits
    of `number` say which, so random `shifts` of those digits give a random table.
    """
    agents, size = seats.shape
    if graph._is_complete:  # each agent has a stretch of one list, as its own would cost N²
        neighbours, is_valid = jnp.arange(2 * agents) % agents, jnp.ones(2 * agents, dtype=bool)
        first, end = agent + 1, agent + agents
    else:
        neighbours, is_valid = graph.neighbours(agent, agents)
        first, end = 0, len(neighbours)
    may_sit = jnp.asarray(seats)[neighbours].T & is_valid[None]
    ranks = jnp.pad(may_sit.cumsum(axis=1), ((0, 0), (1, 0)))  # how many before it may sit there

    def fill_seat(carry: tuple, inputs: tuple) -> tuple[tuple, Int[Array, ""]]:
        (taken, number, chance), (place, shift) = carry, inputs
        is_seated, is_own = (taken >= 0) & may_sit[place, taken], place == seat
        choices = jnp.where(is_own, 1, ranks[place, end] - ranks[place, first] - is_seated.sum())
        rank = ranks[place, first] + (number + shift) % choices
        seated = jnp.sort(jnp.where(is_seated, ranks[place, taken], len(neighbours) + size))
        rank += (seated - jnp.arange(size) <= rank).sum()  # step over those who sit already
        chosen = jnp.searchsorted(ranks[place], rank, side="right") - 1
        taken = taken.at[place].set(jnp.where(is_own, -1, chosen).astype(taken.dtype))
        row = jnp.where(is_own, agent, neighbours[chosen])
        return (taken, number // choices, chance / choices), row

    order = jnp.asarray(_filling_order(seats))
    inputs = order, jnp.zeros_like(order) if shifts is None else shifts
    (_, rest, chance), rows = jax.lax.scan(
        fill_seat, (jnp.full(size, -1), number.astype(int), jnp.ones(())), inputs
    )
    return rows[jnp.argsort(order)], jnp.where(rest == 0, chance, 0)


def check_tables(seats: Seats, graph: Graph) -> None:
    """Refuse a pool in which some table might not be filled."""
    agents, size = seats.shape
    graph.check(agents, size)
    if agents == size or seats.all():
        return
    if not graph._draws_evenly:
        raise SettingError("graph", "its own draw knows no seats, but a group lists some")
    # Seats that are open to the same agents are of one kind.
    kinds, first_seats, counts = np.unique(seats, axis=1, return_index=True, return_counts=True)
    in_both = kinds[:, :, None] & kinds[:, None, :]
    if graph._is_complete:
        shared = in_both.sum(axis=0) - in_both
    else:
        neighbours, is_valid = graph._all_neighbours(agents)
        if is_tracer(neighbours) or is_tracer(is_valid):
            return
        shared = (in_both[np.asarray(neighbours)] & np.asarray(is_valid)[..., None, None]).sum(1)
    turn = np.argsort(_filling_order(seats))[first_seats]
    for own in range(len(counts)):
        needed = counts - (np.arange(len(counts)) == own)
        taken = (np.minimum(shared, needed) * (turn < turn[:, None])).sum(axis=2)
        left = shared.diagonal(axis1=1, axis2=2) - taken
        for agent, kind in np.argwhere(kinds[:, [own]] & (left < needed) & (needed > 0)):
            places = np.flatnonzero((seats == kinds[:, [kind]]).all(axis=0)).tolist()
            raise SettingError(
                "group",
                f"with agent {agent} in seat {first_seats[own]}, too few of its neighbours are "
                f"left for the seats {places}: give those seats more agents",
            )


def _filling_order(seats: Seats) -> Int[np.ndarray, " seat"]:
    """Order the seats by how few agents may take them, so that no other seat uses those up."""
    _, first_seats, kinds = np.unique(seats, axis=1, return_index=True, return_inverse=True)
    return np.lexsort((first_seats[kinds.ravel()], seats.sum(axis=0)))
