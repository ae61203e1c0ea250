"""Drawing the agents who sit down at one table of a pool."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.axes import Batched, seats_from
from pola_eqx.games.base import Game
from pola_eqx.graphs import Graph
from pola_eqx.learners.machinery.tables import Table

NONE = -1


class Seating(eqx.Module):
    """Whom one agent meets at a table. Co-players are in cyclic order from the next seat on.

    Attributes:
        seat: The agent's own seat.
        agents: Each co-player's index in the population.
        snapshots: For each co-player, which of its snapshots plays, counted from the oldest, or
            -1 for its present self. If `None`, all are their present selves.
        strategies: For each co-player, which of the pool's `scripted` strategies plays in its
            place, or -1 for none. If `None`, none does.
    """

    seat: Int[Array, ""]
    agents: Int[Array, " other"]
    snapshots: Int[Array, " other"] | None = None
    strategies: Int[Array, " other"] | None = None


def draw_present(
    graph: Graph, game: Game, agents: int, index: Int[Array, ""], key: PRNGKeyArray
) -> Seating:
    """A seat for agent `index`, and neighbours for the other seats."""
    if agents == game.agents:
        # Everyone is at the table, so they keep their seats, as they do when they are scored.
        return Seating(index, seats_from(index, agents)[1:])
    seat_key, neighbours_key = jax.random.split(key)
    seat = jax.random.randint(seat_key, (), 0, game.agents)
    return Seating(seat, graph.draw(index, game.agents - 1, agents, neighbours_key))


def table_of(
    game: Game, index: Int[Array, ""], seating: Seating, others: Batched[Agent, "other"]
) -> Table:
    """The table at which agent `index` meets `others`, in a game that is told who they are."""
    identities = seating.agents
    if seating.strategies is not None:
        identities = jnp.where(seating.strategies == NONE, identities, NONE)
    by_role = jnp.concatenate([index[None], identities])
    by_seat = by_role[seats_from(-seating.seat, game.agents)]
    return Table(game.at_table(by_seat), others, seating.seat)
