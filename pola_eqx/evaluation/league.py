"""Cross-play: what agents earn against others that they never trained with."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.axes import Batched, take
from pola_eqx.estimators.episodes import play_episodes
from pola_eqx.estimators.play import Lineup
from pola_eqx.games.base import Game
from pola_eqx.network import Network


@dataclasses.dataclass(frozen=True)
class Entrant:
    """For each seed, the batched policies of the agents who sat at `seats`.

    If those are only a part of a run, `whole` is the run.
    """

    teams: list[Network]
    seats: range
    whole: Any = None  # an Entrant, which beartype cannot name in its own class


@dataclasses.dataclass(frozen=True)
class Score:
    """A mean reward per round, and its standard error."""

    mean: float
    error: float


def cross_play(game: Game, row: Entrant, column: Entrant, episodes: int) -> Score:
    """What `row`'s agents earn among `column`'s, over all pairs of their seeds.

    An entrant meets itself only across seeds, unless it has just one.
    """
    against_itself, shape = row is column, (len(row.teams), len(column.teams))
    means, variances = np.full((2, *shape), np.nan)
    for i, j in np.ndindex(shape):
        if not (against_itself and i == j and len(row.teams) > 1):
            key = jax.random.key(i * shape[1] + j)
            means[i, j], variances[i, j] = _meet(game, row, i, column, j, episodes, key)
    if against_itself and shape[0] > 2:
        without_each = [np.delete(np.delete(means, i, 0), i, 1) for i in range(shape[0])]
        variance = _jackknife([np.nanmean(rest) for rest in without_each])
    elif against_itself and shape[0] == 2:
        variance = np.nan  # two seeds make a single pair
    elif max(shape) > 1:
        variance = sum(_variance_of_mean(means.mean(axis)) for axis in (0, 1))
    else:
        variance = variances[0, 0]
    return Score(float(np.nanmean(means)), float(np.sqrt(variance)))


def own_seed_play(game: Game, entrant: Entrant, episodes: int) -> Score:
    """What an entrant's agents earn among those that they trained with."""
    whole = entrant.whole or entrant
    results = np.array(
        [
            _meet(game, entrant, i, whole, i, episodes, jax.random.key(i), turns=1)
            for i in range(len(entrant.teams))
        ]
    )
    variance = _variance_of_mean(results[:, 0]) if len(results) > 1 else results[0, 1]
    return Score(float(results[:, 0].mean()), float(np.sqrt(variance)))


def _meet(
    game: Game,
    row: Entrant,
    row_seed: int,
    column: Entrant,
    column_seed: int,
    episodes: int,
    key: PRNGKeyArray,
    turns: int = 2,
) -> tuple[float, float]:
    """Each agent of one team in its own seat, with the other team in all the rest.

    If seats are alike, that team then moves up by one, so that every agent meets every agent.
    """
    offsets = range(turns if game.symmetric else 1)
    places = [(seat, offset) for seat in row.seats for offset in offsets]
    results = []
    for number, (seat, offset) in enumerate(places):
        rest = (seat + np.arange(1, game.agents)) % game.agents
        members = jnp.asarray((rest + offset - column.seats[0]) % len(column.seats))
        focal = _take(row.teams[row_seed], jnp.asarray(seat - row.seats[0]))
        lineup = Lineup(focal, _take(column.teams[column_seed], members), jnp.asarray(seat))
        results.append(_play_match(game, lineup, episodes, key, jnp.asarray(number)))
    means, variances = np.array(results).T
    return float(means.mean()), float(variances.mean() / len(places))


@eqx.filter_jit
def _take(team: Batched[Network, "member"], index: Int[Array, "..."]) -> Network:
    return take(team, index)


@eqx.filter_jit  # once for each pair of kinds, whatever the seeds and seats
def _play_match(
    game: Game, lineup: Lineup, episodes: int, key: PRNGKeyArray, number: Int[Array, ""]
) -> Float[Array, "2"]:
    """The focal agent's reward per round, and that mean's variance."""
    play = play_episodes(game, lineup, episodes, jax.random.fold_in(key, number))
    mean, lengths = play.per_round(play.rewards[0]), play.live[:-1].sum(0)
    residuals = (play.rewards[0].sum(0) - mean * lengths) / lengths.mean()
    return jnp.stack([mean, residuals.var() / episodes])


def _variance_of_mean(values: Float[np.ndarray, " seed"]) -> float:
    return float(values.var(ddof=1) / len(values)) if len(values) > 1 else 0.0


def _jackknife(leaving_one_out: list) -> float:
    return float(np.var(leaving_one_out) * (len(leaving_one_out) - 1))
