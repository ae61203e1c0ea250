"""What a population earns in self-play and against a game's scripted opponents."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx import maths
from pola_eqx.agents.fit import requires_fit
from pola_eqx.agents.population import Population
from pola_eqx.axes import Batched, repeat, take
from pola_eqx.estimators.play import Lineup, play_episodes
from pola_eqx.games.base import Game
from pola_eqx.network import Network
from pola_eqx.settings import Scalar, Setting, SettingError

EPISODES = Setting("Episodes behind each score.", minimum=1)


@requires_fit
@eqx.filter_jit
def evaluate(
    game: Game,
    population: Batched[Population, "agent"],
    key: PRNGKeyArray,
    *,
    episodes: int = 1000,
) -> dict[str, Float[Array, " agent"]]:
    """Scores for each agent.

    `self_play` is its reward per round among the others, and `vs_<name>` the same when every
    other seat plays that scripted strategy. From self-play come also `return` (an episode's
    undiscounted total), `entropy` and the game's own metrics.
    """
    EPISODES.check("episodes", episodes)
    policies = population.agents.policy
    lineup = Lineup(take(policies, 0), take(policies, slice(1, None)), 0)
    play = play_episodes(game, lineup, episodes, key)
    scores = {
        "self_play": play.per_round(play.rewards),
        "return": play.rewards.sum(1).mean(1),
        "entropy": play.per_round(maths.entropy(play.log_policy)),
    }
    for name, strategy in game.scripted().items():
        scores[f"vs_{name}"] = _against(game, policies, strategy, episodes, key)
    if taken := scores.keys() & play.metrics.keys():
        raise SettingError("game", f"the metric name {taken.pop()!r} is taken")
    return scores | {name: play.per_round(values) for name, values in play.metrics.items()}


@eqx.filter_jit
def scripted_self_play(game: Game, strategy: Network, episodes: int, key: PRNGKeyArray) -> Scalar:
    """The mean reward per round when every seat plays `strategy`."""
    lineup = Lineup(strategy, repeat(strategy, game.agents - 1), 0)
    play = play_episodes(game, lineup, episodes, key)
    return play.per_round(play.rewards).mean()


def _against(
    game: Game,
    policies: Batched[Network, "agent"],
    strategy: Network,
    episodes: int,
    key: PRNGKeyArray,
) -> Float[Array, " agent"]:
    def score(seat: Int[Array, ""]) -> Scalar:
        lineup = Lineup(take(policies, seat), repeat(strategy, game.agents - 1), seat)
        play = play_episodes(game, lineup, episodes, key)
        return play.per_round(play.rewards[0])

    return jax.lax.map(score, jnp.arange(game.agents))
