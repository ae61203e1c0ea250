"""Seating agents at a table: the one place where a game is told who plays it."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.draws import draw_table
from pola_eqx.agents.population import Population
from pola_eqx.agents.roster import SCRIPTED, Roster, agents_of_rows, check_seats, trained_roster
from pola_eqx.core.axes import Batched, Index, nan_unless_in_range, seats_from, tree_index
from pola_eqx.core.checking import describe, is_tracer
from pola_eqx.core.graphs import Everyone
from pola_eqx.core.settings import Setting
from pola_eqx.errors import AxisError
from pola_eqx.estimators.play import Lineup, known_valid
from pola_eqx.games.base import Game
from pola_eqx.networks.base import Network


class Table(eqx.Module):
    """One agent's place in a match, and its co-players (opponents) there.

    Attributes:
        game: The game as it is played at this table.
        others: The co-players as one batched agent, in cyclic order from the next seat on.
        seat: The agent's own seat.
    """

    game: Game
    others: Batched[Agent, "other"]
    seat: Int[Array, ""]

    def lineup(self, policy: Network, others: Batched[Network, "other"] | None = None) -> Lineup:
        """Seat a policy at this table.

        Args:
            policy: The policy for the seat.
            others: Policies to play in place of the co-players' own.

        Returns:
            The lineup, for an estimator to play.
        """
        return Lineup(policy, self.others.policy if others is None else others, self.seat)

    def with_others(self, **fields: Any) -> "Table":
        """Return the same table, with these fields of the co-players replaced."""
        return Table(self.game, replace(self.others, **fields), self.seat)


Others = Batched[Agent, "{game.agents}-1"]  # in a function that takes the `game`
Seat = Int[Array, ""]

# Gives the table of an update's outer step, from that step's number. Those made here are pytrees,
# so they can be passed to jitted functions.
CoPlayers = Callable[[int | Int[Array, ""]], Table]


def same_table(table: Table) -> CoPlayers:
    """Return co-players who stay for the whole update."""
    return eqx.Partial(_constant_table, table)


def seat(
    game: Game, roster: Roster, rows: Int[ArrayLike, " seat"] | list[int], focal: Index
) -> Table:
    """Seat players at a table, in a game that is told who they are.

    Args:
        game: The game.
        roster: Everyone who may play.
        rows: The roster's row in each seat, or -1 for a scripted player whose policy the caller
            supplies. They may be traced.
        focal: The seat from whose side the table is seen. It may be traced.

    Returns:
        The table. Its `lineup` takes the policy for the focal seat. Its co-players' weights are NaN
        if a traced row or seat is out of range.

    Raises:
        SettingError: If a row may not sit in its seat. Traced rows may sit anywhere.
    """
    rows = np.array(rows) if isinstance(rows, list) else rows
    if np.shape(rows) != (game.agents,):
        raise AxisError(f"rows: expected one for each of {game.agents} seats, got {describe(rows)}")
    Setting(minimum=SCRIPTED, maximum=len(roster) - 1).check("rows", rows)
    Setting(minimum=0, maximum=game.agents - 1).check("focal", focal)
    if not (is_tracer(rows) or is_tracer(roster.seats)):
        check_seats(roster, np.asarray(rows)[None])
    table = seat_unchecked(game, roster, rows, focal)
    if not (is_tracer(rows) or is_tracer(focal)):
        return table
    others = nan_unless_in_range(jnp.asarray(rows) - SCRIPTED, len(roster) - SCRIPTED, table.others)
    return Table(table.game, nan_unless_in_range(focal, game.agents, others), table.seat)


def seat_unchecked(
    game: Game, roster: Roster, rows: Int[ArrayLike, " seat"], focal: Index
) -> Table:
    """Do the work of `seat`, for rows that are known to be valid."""
    agents, places = agents_of_rows(roster, rows)
    rows = jnp.asarray(rows)
    identities = jnp.where(rows == SCRIPTED, SCRIPTED, jnp.asarray(roster.identity)[rows])
    co_players = jnp.asarray(places)[rows[seats_from(focal, game.agents)[1:]]]
    return seated(game, identities, tree_index(agents, co_players), focal)


def seated(game: Game, identities: Int[Array, " seat"], others: Agent, focal: Index) -> Table:
    """Finish `seat` for co-players who were taken from their roster outside compiled code."""
    return Table(game.at_table(identities), others, jnp.asarray(focal))


def table_and_policy(
    game: Game, population: Population, rows: Int[ArrayLike, " seat"], focal: Index
) -> tuple[Table, Network]:
    """Seat agents of one population, and return the focal one's policy too."""
    table = seat(game, trained_roster(game, population), rows, focal)
    return table, tree_index(population.agents.policy, jnp.asarray(rows)[focal])


def whole_table(game: Game, population: Population) -> tuple[Game, Agent, Callable[[Any], Any]]:
    """Seat a population that fills one table.

    Return their game, the agents by seat, and a function that puts results back in their order.
    """
    roster = trained_roster(game, population)
    rows = np.argsort(roster.home)
    table = seat_unchecked(game, roster, rows, 0).game
    if (rows == np.arange(len(rows))).all():
        return table, population.agents, lambda by_seat: by_seat
    return table, tree_index(population.agents, rows), lambda x: tree_index(x, np.argsort(rows))


def default_co_players(
    game: Game, population: Population, index: Int[Array, ""], key: PRNGKeyArray
) -> tuple[CoPlayers, PRNGKeyArray]:
    """Return the co-players of the agent at `index` without a `Pool`, and a key for its rule."""
    if len(population) == game.agents:
        return same_table(_uniform_table(game, population, index, key, 0)), key
    draw_key, key = jax.random.split(key)
    return eqx.Partial(_uniform_table, game, population, index, draw_key), key


def _uniform_table(
    game: Game, population: Population, index: Int[Array, ""], key: PRNGKeyArray, step: Index
) -> Table:
    roster = trained_roster(game, population)
    rows, focal = draw_table(roster.seats, Everyone(), index, jax.random.fold_in(key, step))
    return seat_unchecked(game, roster, rows, known_valid(focal))


def _constant_table(table: Table, step: int | Int[Array, ""]) -> Table:
    return table
