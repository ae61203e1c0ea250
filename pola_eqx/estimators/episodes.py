"""A batch of episodes, played from their start or on from earlier rounds."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, Shaped, UInt32

from pola_eqx.core.axes import (
    Batched,
    Index,
    map_agents,
    replace_unchecked,
    same_shapes,
    tree_index,
)
from pola_eqx.core.keys import CONTEXT_SEEDS, GAME_CHANCE
from pola_eqx.core.sharding import shard_episodes
from pola_eqx.errors import AxisError
from pola_eqx.estimators.by_observation import can_replay
from pola_eqx.estimators.play import Lineup, Memories, Play, check_lineup, distribution_of
from pola_eqx.estimators.rollout import Carry, Rollout
from pola_eqx.games.base import Game
from pola_eqx.games.shapes import has_masks

# Where each field of `Episodes` has its episodes.
_EPISODE_AXES = {
    "log_policy": 3,
    "rewards": 2,
    "observations": 2,
    "metrics": 2,
    "actions": 2,
    "live": 1,
    "final_observations": 1,
    "masks": 2,
    "seeds": 1,
    "samples": 2,
}


class Episodes(Play):
    """A batch of sampled trajectories. `observations` include the state after the last round.

    Attributes:
        actions: What each agent did, by agent, round and episode. A continuous action adds a last
            axis, and the parts of a composite one are a dictionary.
        live: Whether the episode had not yet ended, before each round and after the last. Where
            it had, rewards are zero and observations are those of its first round.
        final_observations: What the game showed when the episode ended or was cut off, which
            need not be finite.
        samples: What was drawn, if the distribution turns that into another action.
    """

    actions: PyTree[Shaped[Array, "agent round episode ..."]]
    live: Bool[Array, "round+1 episode"]
    final_observations: Shaped[Array, "agent episode feature"] | None = None
    samples: PyTree[Array] = eqx.field(default=None, kw_only=True)

    def log_probability(
        self, log_policy: Float[Array, "action round episode"], role: Index
    ) -> Float[Array, "round episode"]:
        """How likely one agent's actions were, with any kind of action.

        Args:
            log_policy: Parameters along what that agent saw: its own, or any policy's replay.
            role: That agent's place in the lineup.

        Returns:
            The logarithm of each action's probability or density, by round and episode.
        """
        self.check_role(role)
        return distribution_of(self)._batch_log_probability(
            log_policy, tree_index(samples_of(self), role)
        )

    def per_round(self, values: Float[Array, "*agent round episode"]) -> Float[Array, "*agent"]:
        live = self.live[:-1]
        if values.shape[-2:] != live.shape:
            raise AxisError(
                f"per_round: values must end in the round and episode axes {live.shape}, got "
                f"{values.shape}. A log-policy has the actions on its first axis"
            )
        played = jnp.where(jnp.broadcast_to(live, values.shape), values, 0)
        return played.sum(axis=(-2, -1)) / jnp.maximum(live.sum(dtype=float), 1)

    def returns(self) -> Float[Array, " agent"]:
        return self.rewards.sum(1).mean(1)


def samples_of(play: Episodes) -> PyTree[Array]:
    """The samples behind the actions."""
    return play.actions if play.samples is None else play.samples


def select_episodes(play: Episodes, episodes: Int[Array, " chosen"]) -> Episodes:
    """Some of the episodes of a batch."""

    def take(tree: PyTree[Array], axis: int) -> PyTree[Array]:
        return jax.tree.map(lambda x: jnp.take(x, episodes, axis), tree)

    fields = {name: take(getattr(play, name), axis) for name, axis in _EPISODE_AXES.items()}
    if play.memories is not None:
        fields["memories"] = Memories(take(play.memories.focal, 0), take(play.memories.others, 1))
    return replace_unchecked(play, **fields)


def play_episodes(game: Game, lineup: Lineup, episodes: int, key: PRNGKeyArray) -> Episodes:
    """Sample `episodes` episodes.

    `log_policy` is differentiable in the policies, so a backward pass reuses this pass instead of
    replaying it. No derivative passes through an action, so none ever enters the game.
    """
    check_lineup(game, lineup)
    space = game.observation_space
    is_cheap = can_replay(lineup.focal, space) and can_replay(lineup.others, space)
    sample = _play_and_replay if is_cheap and not has_masks(game) else _play_episodes
    return sample(game, lineup, int(episodes), key)


def play_remembering(
    game: Game, lineup: Lineup, memories: Memories, episodes: int, key: PRNGKeyArray
) -> tuple[Episodes, Memories]:
    """Sample new episodes, which the policies begin with `memories`, and what they then remember.

    Those take in the observation after the last round too, which shows how that round went.
    """
    check_lineup(game, lineup)
    noise, game_keys = draw_randomness(game, episodes, key)
    rollout, seeds = Rollout(game, lineup), _draw_seeds(game, episodes, key)
    start = rollout.start(game_keys[0])._replace(memories=memories)
    fields, end = rollout.play(start, noise, game_keys[1:], seeds)
    return _episodes(game, fields, memories), rollout.after_reading(end, seeds, game.rounds)


def draw_randomness(
    game: Game, episodes: int, key: PRNGKeyArray, rounds: int | None = None
) -> tuple[Shaped[Array, "round agent noise episode"], Batched[Array, "round+1 episode"]]:
    """The noise in each role's actions, and the game's keys for its start and each round."""
    rounds = rounds or game.rounds
    # Folded rather than split, so that a game without chance compiles only the one draw.
    game_key = jax.random.fold_in(key, GAME_CHANCE)
    noise = game.action_distribution._batch_noise(rounds, game.agents, episodes, key)
    return noise, jax.random.split(game_key, (rounds + 1, episodes))


def _draw_seeds(game: Game, episodes: int, key: PRNGKeyArray) -> UInt32[Array, "agent episode"]:
    return jax.random.bits(
        jax.random.fold_in(key, CONTEXT_SEEDS), (game.agents, episodes), jnp.uint32
    )


@eqx.filter_jit  # so that the batches of one update share a trace
def _play_episodes(game: Game, lineup: Lineup, episodes: int, key: PRNGKeyArray) -> Episodes:
    def play_shard(table: tuple, noise: Array, game_keys: Array, seeds: Array) -> dict[str, Any]:
        rollout = Rollout(*table)
        return rollout.play(rollout.start(game_keys[0]), noise, game_keys[1:], seeds)[0]

    randomness = *draw_randomness(game, episodes, key), _draw_seeds(game, episodes, key)
    fields = shard_episodes(
        play_shard, (game, lineup), randomness, in_axes=(3, 1, 1), out_axes=_EPISODE_AXES
    )
    return _episodes(game, fields)


@eqx.filter_jit
def _play_and_replay(game: Game, lineup: Lineup, episodes: int, key: PRNGKeyArray) -> Episodes:
    """For policies whose replay is so cheap that no derivative need go through the rounds."""
    weights, rest = eqx.partition(lineup, eqx.is_inexact_array)
    play = _play_episodes(game, eqx.combine(jax.lax.stop_gradient(weights), rest), episodes, key)
    own = play.replay_policy(lineup.focal, 0)
    theirs = map_agents(play.replay_policy, lineup.others, jnp.arange(1, game.agents))
    log_policy = jnp.concatenate([own[None], theirs])
    return replace_unchecked(play, log_policy=log_policy)


@eqx.filter_jit
def play_rounds(
    game: Game, lineup: Lineup, start: Carry | None, rounds: int, episodes: int, key: PRNGKeyArray
) -> tuple[Episodes, Carry]:
    """Sample `rounds` more rounds of the episodes of `start`, or the first of new ones."""
    noise, game_keys = draw_randomness(game, episodes, key, rounds)
    rollout, seeds = Rollout(game, lineup), _draw_seeds(game, episodes, key)
    fresh = rollout.start(game_keys[0])
    for name, given, needed in zip(Carry._fields, start or fresh, fresh, strict=True):
        if not same_shapes(given, needed):
            raise AxisError(
                f"start.{name} does not fit: it must come from the same game, batch size and "
                "kinds of policy"
            )
    # What went before is given: a loss on these rounds does not reach back into it.
    first = fresh if start is None else jax.lax.stop_gradient(start)
    fields, end = rollout.play(first, noise, game_keys[1:], seeds)
    return _episodes(game, fields, None if start is None else first.memories), end


def _episodes(game: Game, fields: dict[str, Any], memories: Memories | None = None) -> Episodes:
    play = Episodes(**fields, distribution=game.action_distribution, memories=memories)
    return replace_unchecked(play, space=game.observation_space)
