"""What a population earns in self-play and against a game's scripted opponents."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx import maths
from pola_eqx.agents.fit import requires_fit
from pola_eqx.agents.population import Population
from pola_eqx.axes import Batched, repeat, take
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.exact import Exact
from pola_eqx.estimators.play import Lineup
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.evaluation.dominance import dominance, dominance_scores, hawk_rates
from pola_eqx.evaluation.probes import found_tit_for_tat
from pola_eqx.games.base import Game
from pola_eqx.games.chicken_coop import ChickenCoop
from pola_eqx.games.contribution import ContributionGame
from pola_eqx.network import Network, remembers
from pola_eqx.settings import Scalar, SettingError

EPISODES = 1000


@requires_fit
@eqx.filter_jit
def evaluate(
    game: Game,
    population: Batched[Population, "agent"],
    key: PRNGKeyArray,
    *,
    estimator: Estimator | None = None,
) -> dict[str, Float[Array, " agent"]]:
    """Scores for each agent, by `estimator` or else from 1,000 episodes.

    `self_play` is its reward per round among the others, and `vs_<name>` the same when every
    other seat plays that scripted strategy. From self-play come also `return`, `entropy` and the
    game's own metrics. Under `Exact`, returns and means over rounds are discounted.
    """
    estimator = estimator or Sampled(batch=EPISODES)
    policies = population.agents.policy
    play = estimator.play(game, Lineup.of(policies), key)
    scores = {
        "self_play": play.per_round(play.rewards),
        "return": play.returns(),
        "entropy": play.per_round(maths.entropy(play.log_policy)),
    }
    for name, strategy in playable_strategies(game, estimator).items():
        scores[f"vs_{name}"] = _against(game, estimator, policies, strategy, key)
    if isinstance(game, ContributionGame) and game.agents == 2:
        scores["found_tft"] = found_tit_for_tat(game, population, scores["self_play"])
    if isinstance(game, ChickenCoop):
        scores |= dominance_scores(dominance(hawk_rates(game, population)))
    if taken := scores.keys() & play.metrics.keys():
        raise SettingError("game", f"the metric name {taken.pop()!r} is taken")
    return scores | {name: play.per_round(values) for name, values in play.metrics.items()}


def playable_strategies(game: Game, estimator: Estimator) -> dict[str, Network]:
    """The game's scripted strategies, less those with a memory if values are exact."""
    return {
        name: strategy
        for name, strategy in game.scripted().items()
        if not (isinstance(estimator, Exact) and remembers(strategy))
    }


@eqx.filter_jit
def scripted_self_play(
    game: Game, estimator: Estimator, strategy: Network, key: PRNGKeyArray
) -> Scalar:
    """The mean reward per round when every seat plays `strategy`."""
    play = estimator.play(game, Lineup(strategy, repeat(strategy, game.agents - 1), 0), key)
    return play.per_round(play.rewards).mean()


def _against(
    game: Game,
    estimator: Estimator,
    policies: Batched[Network, "{game.agents}"],
    strategy: Network,
    key: PRNGKeyArray,
) -> Float[Array, " {game.agents}"]:
    def score(seat: Int[Array, ""]) -> Scalar:
        lineup = Lineup(take(policies, seat), repeat(strategy, game.agents - 1), seat)
        play = estimator.play(game, lineup, key)
        return play.per_round(play.rewards[0])

    return jax.lax.map(score, jnp.arange(game.agents))
