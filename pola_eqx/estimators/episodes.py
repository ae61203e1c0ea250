"""A batch of whole episodes."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from pola_eqx import maths
from pola_eqx.axes import AxisError, Batched
from pola_eqx.estimators.play import Lineup, Play, check_lineup, with_space
from pola_eqx.estimators.rollout import Rollout
from pola_eqx.games.base import Game, check_shapes
from pola_eqx.sharding import shard_episodes

# Where each field of `Episodes` has its episodes.
_EPISODE_AXES = {
    "log_policy": 3,
    "rewards": 2,
    "observations": 2,
    "metrics": 2,
    "actions": 2,
    "live": 1,
    "final_observations": 1,
}


class Episodes(Play):
    """A batch of sampled episodes. `observations` include the state after the last round.

    Attributes:
        actions: What each agent did.
        live: Whether the episode had not yet ended, before each round and after the last. Where
            it had, rewards are zero and observations are those of its first round.
        final_observations: What the game showed when the episode ended or was cut off, which
            need not be finite.
    """

    actions: Int[Array, "agent round episode"]
    live: Bool[Array, "round+1 episode"]
    final_observations: Float[Array, "agent episode feature"] | None = None

    def per_round(self, values: Float[Array, "*agent round episode"]) -> Float[Array, "*agent"]:
        live = self.live[:-1]
        if values.shape[-2:] != live.shape:
            raise AxisError(
                f"per_round: values must end in the round and episode axes {live.shape}, got "
                f"{values.shape}. A log-policy has the actions on its first axis"
            )
        played = jnp.where(jnp.broadcast_to(live, values.shape), values, 0)
        return played.sum(axis=(-2, -1)) / live.sum(dtype=float)

    def returns(self) -> Float[Array, " agent"]:
        return self.rewards.sum(1).mean(1)


def play_episodes(game: Game, lineup: Lineup, episodes: int, key: PRNGKeyArray) -> Episodes:
    """Sample `episodes` episodes.

    `log_policy` is differentiable in the policies, so a backward pass reuses this pass instead of
    replaying it. Actions are integers, so no derivative ever enters the game.
    """
    check_lineup(game, lineup)
    return _play_episodes(game, lineup, int(episodes), key)


def draw_randomness(
    game: Game, episodes: int, key: PRNGKeyArray
) -> tuple[Float[Array, "round agent action episode"], Batched[Array, "round+1 episode"]]:
    """Gumbel noise for each role's actions, and the game's keys for its start and each round."""
    # Folded rather than split, so that a game without chance compiles only the one draw.
    game_key = jax.random.fold_in(key, 2**31 - 1)
    noise = jax.random.gumbel(key, (game.rounds, game.agents, game.actions, episodes))
    return noise, jax.random.split(game_key, (game.rounds + 1, episodes))


@eqx.filter_jit  # so that the batches of one update share a trace
def _play_episodes(game: Game, lineup: Lineup, episodes: int, key: PRNGKeyArray) -> Episodes:
    check_shapes(game)
    randomness = draw_randomness(game, episodes, key)
    fields = shard_episodes(
        _play_shard, (game, lineup), randomness, in_axes=(3, 1), out_axes=_EPISODE_AXES
    )
    return with_space(Episodes(**fields), game.observation_space)


def _play_shard(
    table: tuple[Game, Lineup],
    noise: Float[Array, "round agent action episode"],
    game_keys: Batched[Array, "round+1 episode"],
) -> dict[str, Any]:
    """The fields of `Episodes`."""
    rollout = Rollout(*table)
    end, rounds = rollout.run(rollout.start(game_keys[0]), noise, game_keys[1:])

    def agent_first(by_round: Array) -> Array:
        return jnp.swapaxes(by_round, 0, 1)

    live = jnp.ones((len(game_keys), noise.shape[-1]), dtype=bool)
    if rounds.done is not None:
        live = live.at[1:].set(~rounds.done)
    observations = agent_first(rounds.observations), rollout.inputs(end)[:, None]
    return {
        "log_policy": maths.log_softmax(jnp.moveaxis(rounds.logits, 0, 2), axis=1),
        "rewards": agent_first(rounds.rewards),
        "observations": jnp.concatenate(observations, axis=1),
        "metrics": jax.tree.map(agent_first, rounds.metrics),
        "actions": agent_first(rounds.actions),
        "live": live,
        "final_observations": rollout.observe(end.states),
    }
