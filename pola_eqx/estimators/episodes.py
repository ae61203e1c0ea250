"""Sampling a batch of episodes, from their start or on from earlier rounds."""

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
    stop_gradients,
    tree_index,
)
from pola_eqx.core.keys import CONTEXT_SEEDS, GAME_CHANCE
from pola_eqx.core.sharding import shard_episodes
from pola_eqx.errors import AxisError
from pola_eqx.estimators.play import (
    Lineup,
    Memories,
    Play,
    check_lineup,
    distribution_of,
    guard,
    guard_role,
    known_valid,
)
from pola_eqx.estimators.rollout import Carry, Rollout, Trajectory
from pola_eqx.games.base import Game
from pola_eqx.games.shapes import has_masks
from pola_eqx.networks.replay import ObservationRows, can_look_up
from pola_eqx.networks.spaces import row_number

# The episode axis of each array field of `Episodes`.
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
        actions: The actions, by agent, round and episode. A continuous action adds a last
            axis, and the parts of a composite one are a dictionary.
        live: True until the episode ends, before each round and after the last. After the end,
            rewards are zero and observations are those of the first round.
        final_observations: The game's observations when the episode ended or was cut off, which
            need not be finite.
        samples: The raw samples, if the distribution transforms them into the actions.
    """

    actions: PyTree[Shaped[Array, "agent round episode ..."]]
    live: Bool[Array, "round+1 episode"]
    final_observations: Shaped[Array, "agent episode feature"] | None = None
    samples: PyTree[Array] = eqx.field(default=None, kw_only=True)

    def log_probability(
        self, log_policy: Float[Array, "action round episode"], role: Index
    ) -> Float[Array, "round episode"]:
        """Return the log-probabilities of one agent's actions, with any kind of action.

        Args:
            log_policy: Parameters along what that agent saw: its own, or any policy's replay.
            role: That agent's place in the lineup.

        Returns:
            The logarithm of each action's probability or density, by round and episode.
        """
        samples = tree_index(samples_of(self), role)
        log_probs = distribution_of(self)._batch_log_probability(log_policy, samples)
        return guard_role(self, role, log_probs)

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
    """Return the raw samples behind the actions."""
    return play.actions if play.samples is None else play.samples


def select_episodes(play: Episodes, episodes: Int[Array, " chosen"]) -> Episodes:
    """Return a minibatch: the chosen episodes of `play`."""

    def take(tree: PyTree[Array], axis: int) -> PyTree[Array]:
        return jax.tree.map(lambda x: jnp.take(x, episodes, axis), tree)

    fields = {name: take(vars(play)[name], axis) for name, axis in _EPISODE_AXES.items()}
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
    by_lookup = can_look_up(lineup.focal, space) and can_look_up(lineup.others, space)
    sample = _sample_then_replay if by_lookup and not has_masks(game) else _sample
    return _guard_seat(lineup, sample(game, lineup, int(episodes), key))


def play_with_memories(
    game: Game, lineup: Lineup, memories: Memories, episodes: int, key: PRNGKeyArray
) -> tuple[Episodes, Memories]:
    """Sample new episodes that begin with `memories`, and return the final memories too.

    Those include the observation after the last round, which shows how that round went.
    """
    check_lineup(game, lineup)
    noise, game_keys = draw_randomness(game, episodes, key)
    rollout = Rollout(game, lineup, _context_seeds(game, episodes, key))
    start = rollout.reset(game_keys[0])._replace(memories=memories)
    trajectory, end = rollout.run(start, noise, game_keys[1:])
    play = _guard_seat(lineup, _as_episodes(game, trajectory, memories))
    return play, rollout.final_memories(end)


def draw_randomness(
    game: Game, episodes: int, key: PRNGKeyArray, rounds: int | None = None
) -> tuple[Shaped[Array, "round agent noise episode"], Batched[Array, "round+1 episode"]]:
    """Draw the noise of each role's actions, and the game's keys for its reset and each step."""
    rounds = rounds or game.rounds
    # Folded rather than split, so that a game without chance compiles only the one draw.
    game_key = jax.random.fold_in(key, GAME_CHANCE)
    noise = game.action_distribution._batch_noise(rounds, game.agents, episodes, key)
    return noise, jax.random.split(game_key, (rounds + 1, episodes))


def _context_seeds(game: Game, episodes: int, key: PRNGKeyArray) -> UInt32[Array, "agent episode"]:
    key = jax.random.fold_in(key, CONTEXT_SEEDS)
    return jax.random.bits(key, (game.agents, episodes), jnp.uint32)


@eqx.filter_jit  # so that the batches of one update share a trace
def _sample(game: Game, lineup: Lineup, episodes: int, key: PRNGKeyArray) -> Episodes:
    def run(table: tuple[Game, Lineup], noise: Array, keys: Array, seeds: Array) -> Trajectory:
        rollout = Rollout(*table, seeds)
        return rollout.run(rollout.reset(keys[0]), noise, keys[1:])[0]

    randomness = *draw_randomness(game, episodes, key), _context_seeds(game, episodes, key)
    trajectory = shard_episodes(run, (game, lineup), randomness, (3, 1, 1), _EPISODE_AXES)
    return _as_episodes(game, trajectory)


@eqx.filter_jit
def _sample_then_replay(game: Game, lineup: Lineup, episodes: int, key: PRNGKeyArray) -> Episodes:
    """Sample without gradients, and take them through a look-up in place of the scan."""
    play = _sample(game, stop_gradients(lineup), episodes, key)
    own, roles = play.replay_policy(lineup.focal, 0), jnp.arange(1, game.agents)
    theirs = map_agents(
        lambda policy, role: play.replay_policy(policy, known_valid(role)), lineup.others, roles
    )
    return replace_unchecked(play, log_policy=jnp.concatenate([own[None], theirs]))


@eqx.filter_jit
def play_rounds(
    game: Game, lineup: Lineup, start: Carry | None, rounds: int, episodes: int, key: PRNGKeyArray
) -> tuple[Episodes, Carry]:
    """Sample `rounds` more rounds of the episodes of `start`, or the first of new ones."""
    noise, game_keys = draw_randomness(game, episodes, key, rounds)
    rollout = Rollout(game, lineup, _context_seeds(game, episodes, key))
    fresh = rollout.reset(game_keys[0])
    for name, given, needed in zip(Carry._fields, start or fresh, fresh, strict=True):
        if not same_shapes(given, needed):
            raise AxisError(
                f"start.{name} does not fit: it must come from the same game, batch size and "
                "kinds of policy"
            )
    # Truncated backpropagation: a loss on these rounds does not reach the earlier ones.
    first = fresh if start is None else jax.lax.stop_gradient(start)
    trajectory, end = rollout.run(first, noise, game_keys[1:])
    play = _as_episodes(game, trajectory, None if start is None else first.memories)
    return _guard_seat(lineup, play), end


def _as_episodes(game: Game, trajectory: Trajectory, memories: Memories | None = None) -> Episodes:
    play = Episodes(**trajectory, distribution=game.action_distribution, memories=memories)
    if not (space := game.observation_space)._listed_count:
        return play
    rows = ObservationRows(row_number(space, play.observations), space)
    return replace_unchecked(play, observations=rows)


def _guard_seat(lineup: Lineup, play: Episodes) -> Episodes:
    rewards = guard("seat", lineup.seat, len(play.rewards), play.rewards)
    return replace_unchecked(play, rewards=rewards)
