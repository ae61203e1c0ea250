"""Cross-play: what agents earn against others that they never trained with."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.agents.groups import Group, trained_seats
from pola_eqx.agents.roster import SCRIPTED, Roster
from pola_eqx.core.graphs import Everyone, Graph
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.evaluation.matches import Matches, Rows, check_fairness, matches_between
from pola_eqx.evaluation.partners import MIN_TABLES, fewest_episodes, partner_matches, tables_for
from pola_eqx.evaluation.playing import mean_and_variance, play_matches
from pola_eqx.games.base import Game


class Origin(NamedTuple):
    """The `training` that made some agents, and every training that they may have `met`."""

    training: str
    met: frozenset[str]


@dataclasses.dataclass(frozen=True, eq=False)
class Team:
    """Some agents of one seed, or a scripted player.

    Attributes:
        rows: Their rows in the league's roster.
        population: The rows of all that seed's agents, if they have one.
        groups: That population's groups.
        graph: Who met whom in it.
        met: The origins of all the agents that it, or a run that it came from, has held.
        seed: Its number.
    """

    rows: Rows
    population: range = range(0)
    groups: tuple[Group, ...] = ()
    graph: Graph = dataclasses.field(default_factory=Everyone)
    met: frozenset[int] = frozenset()
    seed: int = 0


class Score(NamedTuple):
    """A mean reward per round, its standard error, and whether it is among strangers."""

    mean: float
    error: float
    strangers: bool


@dataclasses.dataclass(frozen=True)
class League:
    """A game and a roster, in which teams meet. Each agent plays about `episodes` in a meeting."""

    game: Game
    roster: Roster
    episodes: int

    def cross_play(self, row: Sequence[Team], column: Sequence[Team], allies: int = 0) -> Score:
        """Score the teams of `row` among those of `column`, with so many `allies` of their own."""
        pairs, are_strangers = pairings(self.roster, row, column)
        # Every mix is played in every pairing, which then need fewer episodes each.
        episodes = math.ceil(self.episodes / (min(len(row), len(column)) if allies else 1))
        most, results = max(MIN_TABLES, episodes // self._fewest_episodes), []
        for number, (i, j) in enumerate(pairs):
            own = self._allies_of(row, i, column[j]).rows if allies else ()
            sides = self.game, self.roster, row[i].rows, column[j].rows
            matches = matches_between(*sides, allies=own, ally_seats=allies, most=most, seed=number)
            check_fairness(self.roster, matches, row[i].rows, are_strangers and not allies)
            results.append(self._play(row[i], matches, episodes, jax.random.key(number)))
        units = [(origins(self.roster, row[i]), origins(self.roster, column[j])) for i, j in pairs]
        return Score(*_over_trainings(units, np.array(results)), are_strangers)

    def own_seed_play(self, teams: Sequence[Team]) -> Score:
        """Score `teams` among the agents that they trained with."""
        results = []
        for number, team in enumerate(teams):
            first, key = team.population.start, jax.random.key(number)
            seats = trained_seats(team.groups, len(team.population), self.game.agents)
            tables = tables_for(self.game, seats, Sampled(batch=self.episodes))
            scored = jnp.asarray(team.rows - first)
            by_agent = _with_partners(team.groups, seats.shape, team.graph, scored, tables, key)
            rows, focal, weight, is_sample = map(np.asarray, by_agent)
            is_played, weight = weight > 0, weight.astype(float) / weight.sum(dtype=float)
            matches = Matches(
                first + rows[is_played], focal[is_played], weight[is_played], is_sample.any()
            )
            results.append(self._play(team, matches, self.episodes, key))
        units = [(origins(self.roster, team), frozenset[int]()) for team in teams]
        return Score(*_over_trainings(units, np.array(results)), strangers=False)

    @functools.cached_property
    def _fewest_episodes(self) -> int:
        return fewest_episodes(self.game, self.episodes)

    def _allies_of(self, teams: Sequence[Team], index: int, opponents: Team) -> Team:
        """Return the next team, passing over any that knows that of `index` or its opponents."""
        following = [*teams[index + 1 :], *teams[: index + 1]]
        return max(
            following,
            key=lambda x: [are_strangers(self.roster, x, y) for y in (teams[index], opponents)],
        )

    def _play(
        self, team: Team, matches: Matches, episodes: int, key: PRNGKeyArray
    ) -> tuple[float, float]:
        share = episodes * len(team.rows) / np.size(matches.weight)
        share = max(share, min(episodes, self._fewest_episodes), 2)
        # A power of two, so that cells with unlike numbers of matches share few programs.
        share = min(self.episodes, 2 ** math.ceil(math.log2(share)))
        played = play_matches(self.game, self.roster, matches, key, episodes=share)
        return mean_and_variance(played, bool(matches.is_sample))


def origins(roster: Roster, team: Team) -> frozenset[int]:
    """Return the trainings that a team's agents came from."""
    return frozenset(roster.origin[team.rows].tolist()) - {SCRIPTED}


def are_strangers(roster: Roster, one: Team, other: Team) -> bool:
    """Return whether neither team has trained with the other, or with agents of its origin."""
    return origins(roster, one).isdisjoint(other.met) and origins(roster, other).isdisjoint(one.met)


def pairings(
    roster: Roster, row: Sequence[Team], column: Sequence[Team]
) -> tuple[list[tuple[int, int]], bool]:
    """Return every pair of teams that are strangers and True, or else all the pairs and False."""
    pairs = list(itertools.product(range(len(row)), range(len(column))))
    of_strangers = [(i, j) for i, j in pairs if are_strangers(roster, row[i], column[j])]
    return of_strangers or pairs, bool(of_strangers)


@eqx.filter_jit
def _with_partners(
    groups: tuple[Group, ...],
    shape: tuple[int, ...],
    graph: Graph,
    scored: Int[Array, " scored"],
    tables: int,
    key: PRNGKeyArray,
) -> Matches:
    """Return the `partner_matches` of each `scored` agent, along a first axis."""
    seats, turns = trained_seats(groups, *shape), (scored, jax.random.split(key, len(scored)))
    return jax.lax.map(lambda x: partner_matches(seats, graph, x[0], tables, x[1]), turns)


def _over_trainings(
    units: list[tuple[frozenset[int], frozenset[int]]], results: Float[np.ndarray, "meeting 2"]
) -> tuple[float, float]:
    """Average meetings' means, and give the jackknife's error over the trainings on each side.

    Copies of a training count once. With one training a side, the error is that of the meetings.
    """
    pairs = list(dict.fromkeys(units))
    means, variances = np.array(
        [results[[x == pair for x in units]].mean(axis=0) for pair in pairs]
    ).T
    if len(pairs) == 1:
        return float(means[0]), math.sqrt(variances[0])
    # A training that every team of a side has, such as a common source, cannot be left out.
    ours, theirs = (
        frozenset.union(*x) - frozenset.intersection(*x) for x in zip(*pairs, strict=True)
    )
    variance = 0.0
    for side in filter(None, [ours | theirs] if ours & theirs else [ours, theirs]):
        kept = np.unique([[x not in own | other for own, other in pairs] for x in side], axis=0)
        if not kept.any(axis=1).all():  # as two seeds make a single pair
            return float(means.mean()), math.nan
        variance += np.var(kept @ means / kept.sum(axis=1)) * (len(kept) - 1)
    return float(means.mean()), math.sqrt(variance)
