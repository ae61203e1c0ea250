"""Everyone who may play, in numbered rows, so that who plays whom is a matter of integers."""

import itertools
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.groups import Group, group_indices, has_listed_seats, home_seats, trained_seats
from pola_eqx.agents.population import Population, seats_of
from pola_eqx.agents.validation import validate_population
from pola_eqx.core.axes import replace_unchecked, tree_broadcast
from pola_eqx.core.checking import is_tracer
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.games.base import Game
from pola_eqx.networks.base import Network
from pola_eqx.networks.one_of import NoCritic, OneOf
from pola_eqx.strategies.base import Strategy

SCRIPTED = -1  # the identity of a scripted player, and its group, origin and home


class Roster(eqx.Module):
    """Everyone who may play: populations, other seeds and scripted players, each in a row.

    Attributes:
        blocks: Their batched agents. Rows count through the blocks, which are kept apart so that
            a match runs only the architectures that it seats.
        identity: Each one's index in its population, or -1, for `Game.at_table`.
        seats: A mask of the seats that each may take.
        home: The seat that each keeps at its population's one table, or -1 if it has none.
        group: Each one's group, counted in its population, or -1.
        origin: The training that each came from, or -1. Strangers never share one.
    """

    blocks: tuple[Agent, ...]
    identity: Int[np.ndarray, " row"]
    seats: Bool[np.ndarray, "row seat"]
    home: Int[np.ndarray, " row"]
    group: Int[np.ndarray, " row"]
    origin: Int[np.ndarray, " row"]

    @classmethod
    def of(cls, game: Game, population: Population, origin: int = 0) -> "Roster":
        """List a population. An agent may sit where it trained, or anywhere if seats are alike.

        Args:
            game: The game. If it is `symmetric`, only a group's own `seats` restrict an agent.
            population: The agents.
            origin: A number for the training that they came from.

        Returns:
            A row for each agent, in order.
        """
        agents = validate_population(game, population).agents.without_state()
        roster = trained_roster(game, Population(agents, population.groups))
        is_symmetric = not is_tracer(claim := game.symmetric) and bool(claim)
        may_move = is_symmetric & ~has_listed_seats(population.groups, len(population))
        seats = roster.seats | may_move[:, None]
        return replace_unchecked(roster, seats=seats, origin=np.full(len(population), origin))

    @classmethod
    def scripted(cls, game: Game, strategy: str | Strategy | Network) -> "Roster":
        """List one scripted player, who may take any seats at once.

        Args:
            game: The game.
            strategy: As for `Agent.scripted`.

        Returns:
            One row.
        """
        agents, none = tree_broadcast(Agent.scripted(game, strategy), 1), np.array([SCRIPTED])
        return cls((agents,), none, np.ones((1, game.agents), dtype=bool), none, none, none)

    @classmethod
    def join(cls, rosters: Sequence["Roster"]) -> "Roster":
        """List several rosters of one game, each one's rows after those of the last.

        Args:
            rosters: The rosters, of any architectures.

        Returns:
            All their rows.
        """
        if len(sizes := {each.seats.shape[1] for each in rosters}) != 1:
            raise AxisError(f"expected rosters for one number of seats, got {sorted(sizes)}")
        columns = zip(
            *((x.identity, x.seats, x.home, x.group, x.origin) for x in rosters), strict=True
        )
        blocks = itertools.chain.from_iterable(each.blocks for each in rosters)
        return cls(tuple(blocks), *map(np.concatenate, columns))

    def __len__(self) -> int:
        return np.shape(self.identity)[0]


def trained_roster(game: Game, population: Population) -> Roster:
    """List a population, with each agent only in the seats that it trains in."""
    agents, seats = len(population), seats_of(game, population)
    group, origin = group_indices(population.groups, agents), np.zeros(agents, dtype=int)
    return Roster((population.agents,), np.arange(agents), seats, home_seats(seats), group, origin)


def may_meet_copies(
    game: Game, groups: tuple[Group, ...], agents: int
) -> Bool[Array, " {agents}"] | None:
    """Mark the agents who may fill every seat at once, or return None if none may."""
    may = trained_seats(groups, agents, game.agents).all(axis=1)
    if (unlisted := ~has_listed_seats(groups, agents) & ~may).any():
        may = may | (game.symmetric & unlisted)
    return jnp.asarray(may) if is_tracer(may) or may.any() else None


def check_seats(roster: Roster, rows: Int[np.ndarray, "match seat"]) -> None:
    """Refuse matches that put an agent where it may not sit."""
    may_sit = np.asarray(roster.seats)[rows, np.arange(rows.shape[1])] | (rows == SCRIPTED)
    for match, seat in np.argwhere(~may_sit):
        raise SettingError("matches", f"row {rows[match, seat]} may not sit in seat {seat}")


def agents_of_rows(
    roster: Roster, rows: Int[ArrayLike, "..."]
) -> tuple[Agent, Int[ArrayLike, " row"]]:
    """Return one batch that holds the agents of `rows`, and each row's place in it."""
    if len(roster.blocks) == 1:
        return roster.blocks[0], np.arange(len(roster))
    counts = [len(block.updates) for block in roster.blocks]
    block_of_row = np.repeat(np.arange(len(counts)), counts)
    needed = np.unique(block_of_row if is_tracer(rows) else block_of_row[np.asarray(rows)])
    blocks = [roster.blocks[block] for block in needed]
    places = np.isin(block_of_row, needed).cumsum() - 1
    return blocks[0] if len(blocks) == 1 else _concatenate_blocks(blocks), places


@eqx.filter_jit
def _concatenate_blocks(blocks: list[Agent]) -> Agent:
    return Population.mix(list(map(Population, blocks))).agents


def policies_only(agents: Agent) -> Agent:
    """Drop all that play does not need, so that agents of one architecture share a program."""
    return replace(agents, critic=None, learner_state=None, data={}, labels=None)


def drop_unused_architectures(
    agents: Agent, places: Int[np.ndarray | Array, "..."] | slice = slice(None)
) -> Agent:
    """Drop the architectures of a mixed batch that no agent in `places` uses."""

    def unwrap(network: Network | None) -> Network | None:
        if isinstance(network, OneOf):
            choices = np.unique(np.asarray(network.choice)[places])
            network = network.options[choices[0]] if len(choices) == 1 else network
        return None if isinstance(network, NoCritic) else network

    return replace(agents, policy=unwrap(agents.policy), critic=unwrap(agents.critic))
