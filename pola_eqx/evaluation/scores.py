"""What a population earns with its partners, with copies and against scripted opponents."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.agents.population import Population
from pola_eqx.agents.validation import validates_population
from pola_eqx.core.axes import Batched, tree_broadcast, tree_index
from pola_eqx.core.graphs import Graph
from pola_eqx.core.settings import Scalar
from pola_eqx.core.sharding import shard_agents
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.exact import Exact
from pola_eqx.estimators.play import Lineup, Play
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.evaluation.tables import (
    SCRIPTED,
    Match,
    checked_graph,
    divided,
    for_each_agent,
    from_every_seat,
    lineup_of,
    mean_over,
    partner_tables,
    reward_of,
    with_episodes,
)
from pola_eqx.games.base import Game
from pola_eqx.games.scoring import MatchResult, Scoring
from pola_eqx.networks.base import Network, remembers
from pola_eqx.strategies.classics import Strategies, policies_by_name, scripted_strategy

EPISODES = 1000

Scores = dict[str, Float[Array, " agent"]]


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

    In a pool, where the population is larger than the game, each agent meets up to eight sets of
    co-players from every seat, and the estimator's episodes are divided among those matches. Time
    and memory then grow in proportion to the population.

    Args:
        game: The game to play.
        population: At least as many agents as the game has seats.
        key: The source of all draws.
        estimator: How play is valued: by default from 1,000 sampled episodes. Under `Exact`,
            returns and means over rounds are discounted.
        graph: Who may meet whom in a pool: by default, everyone.
        vs_copy: Whether to give that score outside a pool too.
        against: More strategies to score against than the game's own: the names of classics, or
            your own by name.

    Returns:
        Scores by name, each of shape `(agent,)`. `self_play` is the reward per round with its
        partners. From the same play come `return`, `entropy` and the game's metrics. `vs_<name>`
        is the reward per round when every other seat plays that scripted strategy, and `vs_copy`
        when every seat holds the agent itself. To these the game adds its own `scores`.

    Raises:
        AxisError: If the population does not fit the game.
        SettingError: If the graph cannot fill a table, or two scores have one name.
    """
    in_pool = len(population) > game.agents
    return _evaluate(
        game,
        population.agents.policy,
        len(population),
        key,
        estimator or Sampled(batch=EPISODES),
        checked_graph(graph, len(population), game),
        in_pool or bool(vs_copy),
        policies_by_name(game, against),
    )


def scoring_of(
    game: Game,
    population: Batched[Population, "agent"],
    key: PRNGKeyArray,
    estimator: Estimator,
    graph: Graph | None = None,
) -> Scoring:
    """The population as `game.scores` would be handed it, for the game's figures."""
    policies, agents = population.agents.policy, len(population)
    graph = checked_graph(graph, agents, game)
    played = eqx.filter_jit(_self_play)(game, policies, agents, key, estimator, graph)
    return _scoring(game, policies, population.names, key, estimator, graph, played)


def playable_strategies(game: Game, estimator: Estimator) -> dict[str, Network]:
    """Those that every agent is scored against, less any with a memory if values are exact."""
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
    table = game.at_table(jnp.full(game.agents, SCRIPTED))
    play = estimator.play(
        table, Lineup(strategy, tree_broadcast(strategy, game.agents - 1), 0), key
    )
    return play.per_round(play.rewards).mean()


class _SelfPlay(eqx.Module):
    """The library's scores of play with partners, and the game's metrics."""

    scores: dict[str, Float[Array, "..."]]
    metrics: dict[str, Float[Array, "..."]]

    @classmethod
    def of(cls, play: Play) -> "_SelfPlay":
        scores = {
            "self_play": play.per_round(play.rewards),
            "return": play.returns(),
            "entropy": play.per_round(play.entropy(play.log_policy)),
        }
        return cls(scores, _per_round(play))


@eqx.filter_jit
def _evaluate(
    game: Game,
    policies: Network,
    agents: int,
    key: PRNGKeyArray,
    estimator: Estimator,
    graph: Graph,
    vs_copy: bool,
    against: dict[str, Network],
) -> Scores:
    played = _self_play(game, policies, agents, key, estimator, graph)
    scores = dict(played.scores)
    for name, strategy in (playable_strategies(game, estimator) | against).items():
        scores[f"vs_{name}"] = _against(game, estimator, policies, agents, strategy, key)
    unnamed = (None,) * agents  # compiled code cannot read names
    scoring = _scoring(game, policies, unnamed, key, estimator, graph, played)

    def among_copies(agent: Int[Array, ""]) -> Scalar:
        return scoring.play(jnp.full(game.agents, agent)).rewards.mean()

    if vs_copy:
        _add(scores, {"vs_copy": shard_agents(among_copies, jnp.arange(agents))})
    _add(scores, _checked_scores(game, game.scores(scoring), agents))
    _add(scores, played.metrics)
    return scores


def _self_play(
    game: Game,
    policies: Network,
    agents: int,
    key: PRNGKeyArray,
    estimator: Estimator,
    graph: Graph,
) -> _SelfPlay:
    if agents == game.agents:  # one batch scores everyone
        table = game.at_table(jnp.arange(agents))
        return _SelfPlay.of(estimator.play(table, Lineup.of(policies), key))

    def with_partners(agent: Int[Array, ""], key: PRNGKeyArray) -> _SelfPlay:
        draw_key, play_key = jax.random.split(key)
        tables = partner_tables(agent, agents, game.agents, graph, draw_key)
        share = divided(estimator, len(tables.weight))

        def measure(table: Match, key: PRNGKeyArray) -> _SelfPlay:
            play = share.play(table.game_at(game), table.lineup(policies), key)
            return tree_index(_SelfPlay.of(play), 0)

        return mean_over(tables, measure, play_key)

    return for_each_agent(with_partners, agents, key)


def _against(
    game: Game,
    estimator: Estimator,
    policies: Network,
    agents: int,
    strategy: Network,
    key: PRNGKeyArray,
) -> Float[Array, " {agents}"]:
    """Each agent's reward among scripted partners: from its own seat, or in a pool from all."""

    def reward(estimator: Estimator, table: Match, key: PRNGKeyArray) -> Scalar:
        focal = tree_index(policies, table.members[0])
        lineup = Lineup(focal, tree_broadcast(strategy, game.agents - 1), table.seat)
        return reward_of(estimator.play(table.game_at(game), lineup, key), 0)

    def score(agent: Int[Array, ""]) -> Scalar:
        members = jnp.where(jnp.arange(game.agents) == 0, agent, SCRIPTED)
        if agents == game.agents:
            return reward(estimator, Match(members, agent, jnp.ones(())), key)
        tables = from_every_seat(members[None], jnp.ones(1))
        share = divided(estimator, len(tables.weight))
        return mean_over(tables, lambda table, key: reward(share, table, key), key)

    return shard_agents(score, jnp.arange(agents))


def _play_at_table(
    game: Game,
    estimator: Estimator,
    policies: Network,
    key: PRNGKeyArray,
    members: Int[Array, "..."],
    episodes: int | None = None,
) -> MatchResult:
    if members.shape != (game.agents,):
        raise AxisError(
            f"members must name an agent for each of {game.agents} seats, "
            f"got a shape of {members.shape}"
        )
    estimator = estimator if episodes is None else with_episodes(estimator, episodes)
    play = estimator.play(game.at_table(members), lineup_of(policies, members, 0), key)
    return MatchResult(play.per_round(play.rewards), _per_round(play))


def _as_guest(
    game: Game,
    estimator: Estimator,
    policies: Network,
    agents: int,
    graph: Graph,
    key: PRNGKeyArray,
    name: str,
) -> Float[Array, " {agents}"]:
    """What a scripted strategy earns in each agent's place, at the tables of its `self_play`."""
    strategy = scripted_strategy(game, name)

    def reward(estimator: Estimator, table: Match, key: PRNGKeyArray) -> Scalar:
        table = Match(table.members.at[0].set(SCRIPTED), table.seat, table.weight)
        lineup = Lineup(strategy, tree_index(policies, table.members[1:]), table.seat)
        return reward_of(estimator.play(table.game_at(game), lineup, key), 0)

    def score(replaced: Int[Array, ""], key: PRNGKeyArray) -> Scalar:
        draw_key, play_key = jax.random.split(key)
        tables = partner_tables(replaced, agents, game.agents, graph, draw_key)
        if agents == game.agents:  # where one batch has scored everyone
            return reward(divided(estimator, agents), tree_index(tables, 0), key)
        share = divided(estimator, len(tables.weight))
        return mean_over(tables, lambda table, key: reward(share, table, key), play_key)

    return for_each_agent(score, agents, key)


def _scoring(
    game: Game,
    policies: Network,
    names: tuple[str | None, ...],
    key: PRNGKeyArray,
    estimator: Estimator,
    graph: Graph,
    played: _SelfPlay,
) -> Scoring:
    # A pytree, so that scorings of several seeds share a compilation.
    play = eqx.Partial(_play_at_table, game, estimator, policies, key)
    guest = eqx.Partial(_as_guest, game, estimator, policies, len(names), graph, key)
    return Scoring(policies, names, played.scores["self_play"], played.metrics, key, play, guest)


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
