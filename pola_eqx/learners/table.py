"""Where an agent's co-players come from."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.population import Population
from pola_eqx.core.axes import Batched, draw_others, seats_from, tree_index
from pola_eqx.estimators.play import Lineup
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
        """The same table, with these fields of the co-players replaced."""
        return Table(self.game, replace(self.others, **fields), self.seat)


Others = Batched[Agent, "{game.agents}-1"]  # in a function that takes the `game`
Seat = Int[Array, ""]

# Gives the table of an update's outer step, from that step's number. Those made here are pytrees,
# so they can be passed to jitted functions.
CoPlayers = Callable[[int | Int[Array, ""]], Table]


def same_table(table: Table) -> CoPlayers:
    """Co-players who stay for the whole update."""
    return eqx.Partial(_stay, table)


def drawn_tables(draw: Callable[[PRNGKeyArray], Table], key: PRNGKeyArray) -> CoPlayers:
    """Co-players whom `draw` chooses anew for each outer step."""
    return eqx.Partial(_draw_at, draw, key)


def default_co_players(
    game: Game, population: Population, index: Int[Array, ""], key: PRNGKeyArray
) -> tuple[CoPlayers, PRNGKeyArray]:
    """Whom the agent at `index` meets without a `Pool`, and the key that is left for its rule."""
    if len(population) == game.agents:
        others = tree_index(population.agents, seats_from(index, game.agents)[1:])
        return same_table(Table(game.at_table(jnp.arange(game.agents)), others, index)), key
    draw_key, key = jax.random.split(key)
    return drawn_tables(eqx.Partial(_even_table, game, population, index), draw_key), key


def _even_table(
    game: Game, population: Population, index: Int[Array, ""], key: PRNGKeyArray
) -> Table:
    seat_key, others_key = jax.random.split(key)
    seat = jax.random.randint(seat_key, (), 0, game.agents)
    chosen = draw_others(index, game.agents - 1, len(population), others_key)
    return seated(game, index, seat, chosen, tree_index(population.agents, chosen))


def seated(
    game: Game,
    index: Int[Array, ""],
    seat: Int[Array, ""],
    identities: Int[Array, " other"],
    others: Batched[Agent, "other"],
) -> Table:
    """The table at which agent `index` meets `others`, in a game that is told who they are."""
    by_role = jnp.concatenate([index[None], identities])
    return Table(game.at_table(by_role[seats_from(-seat, game.agents)]), others, seat)


def _stay(table: Table, step: int | Int[Array, ""]) -> Table:
    return table


def _draw_at(
    draw: Callable[[PRNGKeyArray], Table], key: PRNGKeyArray, step: int | Int[Array, ""]
) -> Table:
    return draw(jax.random.fold_in(key, step))
