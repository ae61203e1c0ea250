"""A population's scores with its partners, with copies and against scripted opponents."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from pola_eqx.agents.draws import Rows, draw_table
from pola_eqx.agents.groups import Seats, has_listed_seats
from pola_eqx.agents.population import Population, seats_of
from pola_eqx.agents.roster import SCRIPTED, Roster, may_meet_copies, policies_only
from pola_eqx.agents.validation import validates_population
from pola_eqx.core.axes import Batched, Index, nan_unless, tree_broadcast, tree_index
from pola_eqx.core.checking import is_tracer
from pola_eqx.core.failures import stop_at_real_nans
from pola_eqx.core.graphs import Graph
from pola_eqx.core.nans import harmless_nans, is_debugging, severity
from pola_eqx.core.settings import Scalar
from pola_eqx.core.sharding import shard_agents
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.exact import Exact
from pola_eqx.estimators.play import Lineup, Play
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.evaluation.matches import Matches
from pola_eqx.evaluation.partners import (
    Measures,
    checked_graph,
    divided,
    for_each_agent,
    mean_over,
    partner_matches,
    seat_shares,
    tables_for,
    with_episodes,
)
from pola_eqx.games.base import Game
from pola_eqx.games.scoring import MatchResult, Scoring
from pola_eqx.learners.table import seat, table_and_policy, whole_table
from pola_eqx.networks.base import Network, remembers
from pola_eqx.strategies.classics import Strategies, policies_by_name, scripted_strategy

EPISODES = 1000

Scores = dict[str, Float[Array, " agent"]]


@harmless_nans()
@validates_population
def evaluate(
    game: Game,
    population: Batched[Population, "agent"],
    key: PRNGKeyArray,
    *,
    estimator: Estimator | None = None,
    graph: Graph | None = None,
    vs_copy: bool | np.bool_ = False,
    against: Sequence[str] | Strategies = (),
) -> dict[str, Float[Array, " agent"]]:
    """Score each agent of a population.

    Each agent sits only where it trains. In a pool, where the population is larger than the game,
    the estimator's episodes are divided among each agent's matches: one at every table that it may
    meet, or if those are too many, at a sample that grows with the episodes.

    Args:
        game: The game to play.
        population: At least as many agents as the game has seats.
        key: The source of all draws.
        estimator: How play is valued: by default from 1,000 sampled episodes. Under `Exact`,
            returns and means over rounds are discounted.
        graph: Who may meet whom in a pool: by default, everyone.
        vs_copy: Whether to give that score outside a pool too, if the game is symmetric.
        against: More strategies to score against than the game's own: the names of classics, or
            your own by name.

    Returns:
        Scores by name, each of shape `(agent,)`. `self_play` is the reward per round with its
        partners. From the same play come `return`, `entropy` and the game's metrics. `vs_<name>`
        is the reward per round when every other seat plays that scripted strategy, and `vs_copy`
        when every seat holds the agent itself, if it may take them all. To these
        the game adds its own `scores`.

    Raises:
        AxisError: If the population does not fit the game.
        SettingError: If the graph cannot fill a table, or two scores have one name.
    """
    score = eqx.Partial(
        _evaluate,
        game,
        players_of(population),
        key,
        estimator or Sampled(batch=EPISODES),
        checked_graph(graph, game, population),
        may_meet_copies(game, population.groups, len(population))
        if vs_copy or len(population) > game.agents
        else None,
        policies_by_name(game, against),
    )
    scores = score()
    if is_debugging() and any(not is_tracer(x) and severity(x) for x in scores.values()):
        stop_at_real_nans(score)
    return scores


def players_of(population: Population) -> Population:
    """Return the population with only what play needs."""
    return Population(policies_only(population.agents), population.groups)


def scoring_of(
    game: Game,
    population: Batched[Population, "agent"],
    key: PRNGKeyArray,
    estimator: Estimator,
    graph: Graph | None = None,
) -> Scoring:
    """Return the population as `game.scores` would be handed it, for the game's figures."""
    scorer = _Scorer(
        game, players_of(population), estimator, checked_graph(graph, game, population), key
    )
    return scorer.scoring(population.names, *eqx.filter_jit(_Scorer.self_play)(scorer))


def playable_strategies(game: Game, estimator: Estimator) -> dict[str, Network]:
    """Return the strategies that agents are scored against. Exact values allow no memory."""
    scored = game._scored_against
    return {
        name: strategy
        for name, strategy in game.scripted().items()
        if name in scored and not (isinstance(estimator, Exact) and remembers(strategy))
    }


@eqx.filter_jit
def scripted_self_play(
    game: Game, estimator: Estimator, strategy: Network, key: PRNGKeyArray
) -> Scalar:
    """The mean reward per round when every seat plays `strategy`."""
    table = seat(game, Roster.scripted(game, strategy), np.zeros(game.agents, dtype=int), 0)
    play = estimator.play(table.game, table.lineup(strategy), key)
    return play.per_round(play.rewards).mean()


class _Scorer(eqx.Module):
    """One population, and each way in which it is played for a score."""

    game: Game
    population: Population
    estimator: Estimator
    graph: Graph
    key: PRNGKeyArray

    def self_play(self) -> tuple[Scores, Scores]:
        """Return the library's scores of play with partners, and the game's metrics."""
        if len(self.population) == self.game.agents:  # one batch scores everyone
            table, agents, by_agent = whole_table(self.game, self.population)
            return by_agent(_scores(self.estimator.play(table, Lineup.of(agents.policy), self.key)))
        return self._among_partners(lambda *match: tree_index(_scores(self._play(*match)), 0))

    def against(self, strategy: Network) -> Float[Array, " agent"]:
        """Return each agent's reward among scripted partners, as a mean over its seats."""
        others = tree_broadcast(strategy, self.game.agents - 1)
        reward = functools.partial(self._reward, others=others)

        def score(agent: Int[Array, ""]) -> Scalar:
            focal, weight = seat_shares(self._seats, agent)
            rows = jnp.where(focal[:, None] == jnp.arange(self.game.agents)[None], agent, SCRIPTED)
            if len(self.population) == self.game.agents:
                return reward(self.estimator, rows[0], focal[0], self.key)
            return mean_over(Matches(rows, focal, weight), self.estimator, reward, self.key)

        return shard_agents(score, jnp.arange(len(self.population)))

    def as_guest(self, name: str) -> Float[Array, " agent"]:
        """Return what a scripted strategy earns in each agent's place, under its identity."""
        reward = functools.partial(self._reward, own=scripted_strategy(self.game, name))
        agents = len(self.population)

        def at_one_table(agent: Int[Array, ""], key: PRNGKeyArray) -> Scalar:
            table = draw_table(self._seats, self.graph, agent, key)
            return reward(divided(self.estimator, agents), *table, key)

        if agents == self.game.agents:  # where one batch has scored everyone
            return for_each_agent(at_one_table, agents, self.key)
        return self._among_partners(reward)

    def at_one_table(self, members: Int[Array, "..."], episodes: int | None = None) -> MatchResult:
        if members.shape != (self.game.agents,):
            raise AxisError(
                f"members must name an agent for each of {self.game.agents} seats, "
                f"got a shape of {members.shape}"
            )
        estimator = self.estimator if episodes is None else with_episodes(self.estimator, episodes)
        play = self._play(estimator, members, 0, self.key)
        result = MatchResult(play.per_round(play.rewards), _per_round(play))
        if not self._is_listed.any():
            return result
        may_sit = jnp.asarray(self._seats | ~self._is_listed[:, None])
        return nan_unless(may_sit[members, jnp.arange(self.game.agents)].all(), result)

    def scoring(self, names: tuple[str | None, ...], scores: Scores, metrics: Scores) -> Scoring:
        return Scoring(
            self.population.agents.policy,
            names,
            scores["self_play"],
            metrics,
            self.key,
            eqx.Partial(_Scorer.at_one_table, self),  # a pytree, so that seeds share a compilation
            eqx.Partial(_Scorer.as_guest, self),
            has_listed_seats=bool(self._is_listed.any()),
        )

    @property
    def _seats(self) -> Seats:
        return seats_of(self.game, self.population)

    @property
    def _is_listed(self) -> Bool[np.ndarray, " agent"]:
        return has_listed_seats(self.population.groups, len(self.population))

    def _among_partners(self, measure: Callable[..., Measures]) -> Measures:
        tables = tables_for(self.game, self._seats, self.estimator)

        def score(agent: Int[Array, ""], key: PRNGKeyArray) -> Measures:
            draw_key, play_key = jax.random.split(key)
            matches = partner_matches(self._seats, self.graph, agent, tables, draw_key)
            return mean_over(matches, self.estimator, measure, play_key)

        return for_each_agent(score, len(self.population), self.key)

    def _reward(self, *match: Any, **policies: Network) -> Scalar:
        play = self._play(*match, **policies)
        return play.per_round(play.rewards[0])

    def _play(
        self,
        estimator: Estimator,
        rows: Rows,
        focal: Index,
        key: PRNGKeyArray,
        own: Network | None = None,
        others: Network | None = None,
    ) -> Play:
        """Play one match, with any `own` or `others` in place of the agents' policies."""
        table, policy = table_and_policy(self.game, self.population, rows, focal)
        return estimator.play(table.game, table.lineup(policy if own is None else own, others), key)


@eqx.filter_jit
def _evaluate(
    game: Game,
    population: Population,
    key: PRNGKeyArray,
    estimator: Estimator,
    graph: Graph,
    may_copy: Bool[Array, " agent"] | None,
    against: dict[str, Network],
) -> Scores:
    scorer, agents = _Scorer(game, population, estimator, graph, key), len(population)
    scores, metrics = scorer.self_play()
    for name, strategy in (playable_strategies(game, estimator) | against).items():
        scores[f"vs_{name}"] = scorer.against(strategy)

    def among_copies(agent: Int[Array, ""]) -> Scalar:
        return scorer.at_one_table(jnp.full(game.agents, agent)).rewards.mean()

    if may_copy is not None:
        vs_copy = shard_agents(among_copies, jnp.arange(agents))
        _add(scores, {"vs_copy": jnp.where(may_copy, vs_copy, jnp.nan)})
    scoring = scorer.scoring((None,) * agents, scores, metrics)  # compiled code cannot read names
    _add(scores, _checked_scores(game, game.scores(scoring), agents))
    _add(scores, metrics)
    return scores


def _scores(play: Play) -> tuple[Scores, Scores]:
    scores = {
        "self_play": play.per_round(play.rewards),
        "return": play.returns(),
        "entropy": play.per_round(play.entropy(play.log_policy)),
    }
    return scores, _per_round(play)


def _per_round(play: Play) -> Scores:
    return {name: play.per_round(values) for name, values in play.metrics.items()}


def _checked_scores(game: Game, scores: Any, agents: int) -> Scores:
    method = f"{type(game).__name__}.scores"
    if not isinstance(scores, dict):
        raise AxisError(f"{method} must return a dictionary, got a {type(scores).__name__}")
    arrays = {name: jnp.asarray(values, dtype=float) for name, values in scores.items()}
    for name, array in arrays.items():
        if array.shape != (agents,):
            raise AxisError(
                f"{method} returns {name!r} of shape {array.shape}, but {agents} agents need "
                f"({agents},)"
            )
    return arrays


def _add(scores: Scores, more: Scores) -> None:
    if taken := scores.keys() & more.keys():
        raise SettingError("game", f"the metric name {min(taken)!r} is taken")
    scores.update(more)
