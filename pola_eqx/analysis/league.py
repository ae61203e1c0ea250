"""A league of trained agents: what they earn among others that they never trained with."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.agents.groups import Group, trained_seats
from pola_eqx.agents.population import seats_of
from pola_eqx.analysis.entrants import OWN_SEED, Entrants, Teams
from pola_eqx.analysis.findings import Findings, grouped
from pola_eqx.analysis.heat_maps import in_heat_maps
from pola_eqx.core.console import log
from pola_eqx.core.graphs import Graph
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.evaluation.matches import Matches, Rows
from pola_eqx.evaluation.partners import MIN_TABLES, fewest_episodes, partner_matches, tables_for
from pola_eqx.evaluation.playing import mean_and_variance, play_matches


class Score(NamedTuple):
    """A reward per round, and its spread.

    Attributes:
        standard_error: Over the trainings, or if each side has only one, over the episodes.
        strangers: True if no two agents that met had trained together.
        extremes: The lowest and the highest mean of one training, if a side has several.
    """

    reward: float
    standard_error: float
    strangers: bool
    extremes: tuple[float, float] | None = None


def play_league(entrants: Entrants, episodes: int) -> Findings:
    """Play each section's rows against its columns, and among the agents that they trained with."""
    league, table, heat_maps = League(entrants, episodes), [], []
    for section in entrants.sections:
        shown = []
        for row in section.rows:
            log(f"Playing {row.label} against {len(section.columns)} entrants ...")
            scores = {x.label: league.cross_play(row.teams, x.teams) for x in section.columns}
            if row.run is None:  # a strategy's partners are its copies
                own = scores[row.label]._replace(strangers=False)
            else:
                own = league.own_seed_play(row.teams)
            for against, (reward, error, strangers, extremes) in [*scores.items(), (OWN_SEED, own)]:
                lowest, highest = extremes or (reward, reward)
                table.append(
                    {"entrant": row.label, "against": against, "reward": reward}
                    | {"standard_error": error, "seats": section.seats, "strangers": strangers}
                    | {"lowest": lowest, "highest": highest}
                )
                shown.append(table[-1] | {"standard_error": math.nan if extremes else error})
        heat_maps.append(section.heat_map(shown, "episodes of these agents"))
    return in_heat_maps("league", table, *heat_maps)


class League:
    """Meetings of the entrants' teams, in each of which an agent plays about `episodes`."""

    def __init__(self, entrants: Entrants, episodes: int) -> None:
        self._entrants, self._episodes = entrants, episodes
        self._fewest_episodes = fewest_episodes(entrants.game, episodes)

    def cross_play(self, row: Teams, column: Teams, allies: int = 0) -> Score:
        """Score the teams of `row` among those of `column`, with so many `allies` of their own."""
        entrants, pairs = self._entrants, self._entrants.pairings(row, column)
        # Every mix is played in every pairing, which then need fewer episodes each.
        episodes = math.ceil(self._episodes / (min(len(row), len(column)) if allies else 1))
        most, results = max(MIN_TABLES, episodes // self._fewest_episodes), []
        for number, (i, j) in enumerate(pairs):
            own = self._allies_of(row, i, column[j]) if allies else ()
            matches = entrants.matches(
                row[i], column[j], allies=own, ally_seats=allies, most=most, seed=number
            )
            results.append(self._play(row[i], matches, episodes, jax.random.key(number)))
        units = [(entrants.origins(row[i]), entrants.origins(column[j])) for i, j in pairs]
        are_strangers = all(entrants.are_strangers(row[i], column[j]) for i, j in pairs)
        return _over_trainings(units, np.array(results), are_strangers)

    def own_seed_play(self, teams: Teams) -> Score:
        """Score `teams` among the agents that they trained with."""
        entrants, results = self._entrants, []
        for number, team in enumerate(teams):
            now, agents = entrants.snapshots[team[0]], entrants.roster.identity[team]
            seats, key = seats_of(entrants.game, now.population), jax.random.key(number)
            tables = tables_for(entrants.game, seats, Sampled(batch=self._episodes))
            groups, scored = now.population.groups, jnp.asarray(agents)
            by_agent = _with_partners(groups, seats.shape, now.graph, scored, tables, key)
            rows, focal, weight, is_sample = map(np.asarray, by_agent)
            is_played, weight = weight > 0, weight.astype(float) / weight.sum(dtype=float)
            rows = rows[is_played] + team[0] - agents[0]
            matches = Matches(rows, focal[is_played], weight[is_played], is_sample.any())
            results.append(self._play(team, matches, self._episodes, key))
        units = [(entrants.origins(team), frozenset[int]()) for team in teams]
        return _over_trainings(units, np.array(results), False)

    def _allies_of(self, teams: Teams, index: int, opponents: Rows) -> Rows:
        """Return the next team, passing over any that knows that of `index` or its opponents."""
        following, both = [*teams[index + 1 :], *teams[: index + 1]], (teams[index], opponents)
        return max(following, key=lambda x: [self._entrants.are_strangers(x, y) for y in both])

    def _play(
        self, team: Rows, matches: Matches, episodes: int, key: PRNGKeyArray
    ) -> tuple[float, float]:
        share = episodes * len(team) / np.size(matches.weight)
        share = max(share, min(episodes, self._fewest_episodes), 2)
        # A power of two, so that cells with unlike numbers of matches share few programs.
        share = min(self._episodes, 2 ** math.ceil(math.log2(share)))
        game, roster = self._entrants.game, self._entrants.roster
        played = play_matches(game, roster, matches, key, episodes=share)
        return mean_and_variance(played, bool(matches.is_sample))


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
    units: list[tuple[frozenset[int], frozenset[int]]],
    results: Float[np.ndarray, "meeting 2"],
    strangers: bool,
) -> Score:
    """Average meetings' means, and give the jackknife's error over the trainings on each side.

    Copies of a training count once. With one training a side, the error is that of the meetings.
    """
    pairs = list(dict.fromkeys(units))
    means, variances = np.array(
        [results[[x == pair for x in units]].mean(axis=0) for pair in pairs]
    ).T
    if len(pairs) == 1:
        return Score(float(means[0]), math.sqrt(variances[0]), strangers)
    which = int(len({own for own, _ in pairs}) == 1)  # the row's trainings, unless it has only one
    by_training = grouped(range(len(pairs)), lambda pair: pairs[pair][which]).values()
    each = [float(means[own].mean()) for own in by_training]
    score = Score(float(means.mean()), math.nan, strangers, (min(each), max(each)))
    # A training that every team of a side has, such as a common source, cannot be left out.
    ours, theirs = (
        frozenset.union(*x) - frozenset.intersection(*x) for x in zip(*pairs, strict=True)
    )
    variance = 0.0
    for side in filter(None, [ours | theirs] if ours & theirs else [ours, theirs]):
        kept = np.unique([[x not in own | other for own, other in pairs] for x in side], axis=0)
        if not kept.any(axis=1).all():  # as two seeds make a single pair
            return score
        variance += np.var(kept @ means / kept.sum(axis=1)) * (len(kept) - 1)
    return score._replace(standard_error=math.sqrt(variance))
