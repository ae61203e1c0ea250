"""Cross-play: what agents earn against others that they never trained with."""

import dataclasses
import math
from collections.abc import Hashable, Sequence
from typing import Any, SupportsIndex

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.core.axes import tree_index
from pola_eqx.core.graphs import Graph
from pola_eqx.core.settings import as_count
from pola_eqx.estimators.episodes import play_episodes
from pola_eqx.estimators.play import Lineup
from pola_eqx.evaluation.tables import SCRIPTED, TABLES, Match, checked_graph, partner_tables
from pola_eqx.games.base import Game
from pola_eqx.networks.base import Network
from pola_eqx.networks.one_of import OneOf

MIN_EPISODES = 8  # of a match in a pool, from which its variance is estimated
_take = eqx.filter_jit(tree_index)


@dataclasses.dataclass(frozen=True)
class Entrant:
    """The agents behind one row or column of a league.

    Attributes:
        teams: For each seed, the agents' policies, with a leading axis.
        seats: The agents' indices in their population. Outside a pool these are their seats.
        whole: If the agents are only a part of a run, the entrant that is all of it.
        graphs: For each seed, who met whom, if the run is a pool: by default, everyone.
        games: For each seed, the game as hooks left it. A match is played in the row's.
        scripted: Whether they play a scripted strategy, and so have no identities.
        origins: For each seed, what tells its training from any other, such as a folder and a seed.
    """

    teams: list[Network]
    seats: range
    whole: Any = None  # an Entrant, which beartype cannot name in its own class
    graphs: list[Graph] | None = None
    games: list[Game] | None = None
    scripted: bool = False
    origins: Sequence[Hashable] | None = None

    @property
    def trainings(self) -> Sequence[Hashable]:
        """The `origins` of its seeds, or else values that no other entrant has."""
        whole = self.whole or self
        return whole.origins or [(id(whole), seed) for seed in range(len(whole.teams))]

    def is_pool(self, game: Game) -> bool:
        """Whether the agents come from a population that is larger than `game`."""
        return len((self.whole or self).seats) > game.agents


@dataclasses.dataclass(frozen=True)
class CrossPlayScore:
    """A mean reward per round, and its standard error."""

    mean: float
    error: float


def cross_play(
    game: Game, row: Entrant, column: Entrant, episodes: SupportsIndex
) -> CrossPlayScore:
    """What `row`'s agents earn among `column`'s, over all pairs of their seeds.

    Agents that trained together do not meet, unless there are no other seeds.

    Args:
        game: The game to play.
        row: The agents whose reward is measured.
        column: The agents in all the other seats.
        episodes: Episodes in a match. If either side is a pool, they are divided among each
            agent's matches.

    Returns:
        The mean, with a standard error over seeds, or over episodes if there is one seed.
    """
    ours, theirs = row.trainings, column.trainings
    shape, trainings = (len(ours), len(theirs)), list(dict.fromkeys([*ours, *theirs]))
    is_one_run = len(trainings) < sum(shape)
    tables = _tables_across(game, row, column, turns=2)
    episodes = _match_episodes(game, row, column, tables, episodes)
    means, variances = np.full((2, *shape), np.nan)
    for i, j in np.ndindex(shape):
        if ours[i] != theirs[j] or len(trainings) == 1:
            key = jax.random.key(i * shape[1] + j)
            teams = _Team(row, i), _Team(column, j)
            means[i, j], variances[i, j] = _meet(game, *teams, tables, episodes, key)
    if is_one_run and min(shape) > 2:
        without_each = [
            np.nanmean(means[np.ix_([x != left for x in ours], [x != left for x in theirs])])
            for left in trainings
        ]
        variance = np.var(without_each) * (len(trainings) - 1)  # jackknife
    elif is_one_run and len(trainings) > 1:
        variance = np.nan  # two seeds make a single pair
    elif max(shape) > 1:
        variance = sum(_variance_of_mean(means.mean(axis)) for axis in (0, 1))
    else:
        variance = variances[0, 0]
    return CrossPlayScore(float(np.nanmean(means)), float(np.sqrt(variance)))


def own_seed_play(game: Game, entrant: Entrant, episodes: SupportsIndex) -> CrossPlayScore:
    """What an entrant's agents earn among those that they trained with.

    Args:
        game: The game to play.
        entrant: The agents whose reward is measured. In a pool they meet their neighbours.
        episodes: Episodes in a match, as in `cross_play`.

    Returns:
        The mean, with a standard error over seeds, or over episodes if there is one seed.
    """
    whole = entrant.whole or entrant
    means, variances = np.zeros((2, len(entrant.teams)))
    for seed in range(len(entrant.teams)):
        key = jax.random.key(seed)
        if entrant.is_pool(game):
            graph = checked_graph(
                whole.graphs[seed] if whole.graphs else None, len(whole.seats), game
            )
            scored = jnp.asarray(np.array(entrant.seats))
            tables = _tables_with_partners(scored, len(whole.seats), game.agents, graph, key)
        else:
            tables = _tables_across(game, entrant, whole, turns=1)
        teams = _Team(entrant, seed), _Team(whole, seed)
        of_match = _match_episodes(game, entrant, whole, tables, episodes)
        means[seed], variances[seed] = _meet(game, *teams, tables, of_match, key)
    variance = _variance_of_mean(means) if len(means) > 1 else variances[0]
    return CrossPlayScore(float(means.mean()), float(np.sqrt(variance)))


def mixed_play(game: Game, row: Entrant, column: Entrant, allies: int, episodes: int) -> float:
    """What `row`'s agents earn, if `allies` of their co-players are of `row` and the rest not.

    Seeds pair up in order. As in `cross_play`, the others are of another training if there is one.
    """
    tables, rewards = _tables_across(game, row, column, turns=1), []
    episodes = _match_episodes(game, row, column, tables, episodes)
    for seed in range(math.lcm(len(row.teams), len(column.teams))):
        own, other = seed % len(row.teams), seed % len(column.teams)
        if row.trainings[own] == column.trainings[other]:
            other = (other + 1) % len(column.teams)
        teams = _Team(row, own), _Team(column, other)
        own_kind = _Team(row, (seed + 1) % len(row.teams)), allies
        rewards.append(_meet(game, *teams, tables, episodes, jax.random.key(seed), own_kind)[0])
    return float(np.mean(rewards))


@dataclasses.dataclass(frozen=True)
class _Team:
    """One seed of an entrant. Its members are named by their population indices."""

    entrant: Entrant
    seed: int

    @property
    def game(self) -> Game | None:
        games = (self.entrant.whole or self.entrant).games
        return games[self.seed] if games else None

    def policies_of(self, members: Any) -> Network:
        return _take(self.entrant.teams[self.seed], jnp.asarray(members - self.entrant.seats[0]))

    def identities_of(self, members: Any) -> Int[np.ndarray, "..."]:
        return np.where(self.entrant.scripted, SCRIPTED, members)


def _tables_across(game: Game, row: Entrant, column: Entrant, turns: int) -> Match:
    """Where each agent of `row` sits, and with which of `column`'s.

    An agent of a pool takes every seat, and any other agent its own. A pool supplies co-players
    in turn, so that all of it plays at a cost that is linear in its size. Any other column sits in
    its own seats, and if seats are alike it moves up by one for each further turn.
    """
    k, size = game.agents, len(column.seats)
    if column.is_pool(game):
        turns = min(size, max(TABLES, math.ceil(size / len(row.seats))))
    elif not game.symmetric:
        turns = 1
    members, seats = [], []
    for place, agent in enumerate(row.seats):
        for seat in range(k) if row.is_pool(game) else [agent]:
            for turn in range(turns):
                if column.is_pool(game):
                    places = place * turns + turn + np.arange(k - 1)
                else:
                    places = (seat + np.arange(1, k)) % k + turn - column.seats[0]
                members.append([agent, *(column.seats[0] + places % size)])
                seats.append(seat)
    weights = np.full(len(seats), 1 / len(seats))
    return Match(*jax.device_put((np.array(members), np.array(seats), weights)))


@eqx.filter_jit
def _tables_with_partners(
    scored: Int[Array, " scored"], agents: int, seats: int, graph: Graph, key: PRNGKeyArray
) -> Match:
    keys = jax.random.split(key, len(scored))
    tables = jax.vmap(lambda agent, key: partner_tables(agent, agents, seats, graph, key))(
        scored, keys
    )
    weights = tables.weight.ravel() / len(scored)
    return Match(tables.members.reshape(-1, seats), tables.seat.ravel(), weights)


def _match_episodes(
    game: Game, row: Entrant, column: Entrant, tables: Match, episodes: SupportsIndex
) -> int:
    if not (row.is_pool(game) or column.is_pool(game)):
        return as_count(episodes)
    matches_of_an_agent = len(tables.weight) / len(row.seats)
    return max(MIN_EPISODES, math.ceil(as_count(episodes) / matches_of_an_agent))


def _meet(
    game: Game,
    row: _Team,
    column: _Team,
    tables: Match,
    episodes: int,
    key: PRNGKeyArray,
    allies: tuple[_Team, int] | None = None,
) -> tuple[float, float]:
    """The mean reward of `row` over `tables`, and that mean's variance.

    `allies` is a team, and the number of seats after the row's that it takes from the column.
    """
    members, seats, weights = jax.device_get((tables.members, tables.seat, tables.weight))
    game, results = row.game or column.game or game, []
    # A loop outside the program, so that entrants of any size share its compilation.
    for number, (table, seat) in enumerate(zip(members, seats, strict=True)):
        focal, others = row.policies_of(table[0]), column.policies_of(table[1:])
        identities = np.append(row.identities_of(table[0]), column.identities_of(table[1:]))
        if allies is not None:
            team, count = allies
            places, after = team.entrant.seats, np.arange(1, game.agents)
            chosen = places[0] + (table[0] - places[0] + after) % len(places)
            others = OneOf((others, team.policies_of(chosen)), jnp.int32(after <= count))
            identities[1 : count + 1] = team.identities_of(chosen[:count])
        lineup = Lineup(focal, others, jnp.asarray(seat))
        by_seat = jnp.asarray(np.roll(identities, seat))
        results.append(_play_match(game, lineup, by_seat, episodes, key, jnp.asarray(number)))
    means, variances = np.array(results, dtype=float).T
    return float(np.average(means, weights=weights)), float((weights**2 * variances).sum())


@eqx.filter_jit  # once for each pair of kinds, whatever the seeds and seats
def _play_match(
    game: Game,
    lineup: Lineup,
    identities: Int[Array, " seat"],
    episodes: int,
    key: PRNGKeyArray,
    number: Int[Array, ""],
) -> Float[Array, "2"]:
    """The focal agent's reward per round, and that mean's variance."""
    table = game.at_table(identities)
    play = play_episodes(table, lineup, episodes, jax.random.fold_in(key, number))
    mean, lengths = play.per_round(play.rewards[0]), play.live[:-1].sum(0)
    residuals = (play.rewards[0].sum(0) - mean * lengths) / lengths.mean()
    return jnp.stack([mean, residuals.var() / episodes])


def _variance_of_mean(values: Float[np.ndarray, " seed"]) -> float:
    return float(values.var(ddof=1) / len(values)) if len(values) > 1 else 0.0
