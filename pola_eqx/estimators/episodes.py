"""Playing a batch of episodes."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.axes import AxisError, Batched, repeat, seats_from, select, take
from pola_eqx.estimators.play import Lineup, Play
from pola_eqx.games.base import Game, Transition, check_shapes
from pola_eqx.network import Network, step_episodes
from pola_eqx.sharding import shard_episodes


class Episodes(Play):
    """A batch of sampled episodes.

    `live` is true where the episode had not yet ended. It and `observations` include the state
    after the last round.
    """

    actions: Int[Array, "agent round episode"]
    live: Bool[Array, "round+1 episode"]

    def per_round(self, values: Float[Array, "*agent round episode"]) -> Float[Array, "*agent"]:
        live = self.live[:-1]
        played = jnp.where(jnp.broadcast_to(live, values.shape), values, 0)
        return played.sum(axis=(-2, -1)) / live.sum(dtype=float)

    def returns(self) -> Float[Array, " agent"]:
        return self.rewards.sum(1).mean(1)


@eqx.filter_jit  # so that the batches of one update share a trace
def play_episodes(game: Game, lineup: Lineup, episodes: int, key: PRNGKeyArray) -> Episodes:
    """Sample `episodes` episodes.

    `log_policy` is differentiable in the policies, so a backward pass reuses this pass instead of
    replaying it. Actions are integers, so no derivative ever enters the game.
    """
    check_shapes(game)
    randomness = draw_randomness(game, episodes, key)
    return Episodes(*shard_episodes(_play, (game, lineup), randomness, (3, 1), (3, 2, 2, 2, 2, 1)))


def _play(
    table: tuple[Game, Lineup],
    noise: Float[Array, "round agent action episode"],
    game_keys: Batched[Array, "round+1 episode"],
) -> tuple:
    """The fields of `Episodes`."""
    (game, lineup), episodes = table, noise.shape[-1]
    memories, act = _as_one_policy(game, lineup, episodes)
    seat_of_role = seats_from(lineup.seat, game.agents)
    role_of_seat = seats_from(-lineup.seat, game.agents)

    def by_role(
        by_seat: Float[Array, "episode agent *rest"],
    ) -> Float[Array, "agent episode *rest"]:
        return jnp.swapaxes(by_seat, 0, 1)[seat_of_role]

    def observe(states: PyTree[Array]) -> Float[Array, "agent episode feature"]:
        return by_role(jax.vmap(game.observe)(states).astype(float))

    def play_round(carry: tuple, randomness: tuple) -> tuple[tuple, tuple]:
        (states, live, memories), (noise, game_keys) = carry, randomness
        seen = observe(states)
        memories, logits = act(memories, seen)
        actions = jnp.argmax(logits + noise, axis=1)
        result = jax.vmap(_step_unless_ended, in_axes=(None, 0, 0, 1, 0))(
            game, states, live, actions[role_of_seat], game_keys
        )
        rewards, metrics = jax.tree.map(by_role, (result.rewards, result.metrics))
        live = live if result.done is None else ~result.done
        carry = result.state, live, memories
        return carry, ((actions, rewards, seen, metrics), logits, result.done)

    start = jax.vmap(game.reset)(game_keys[0]), jnp.ones(episodes, dtype=bool), memories
    (states, *_), (record, logits, done) = jax.lax.scan(play_round, start, (noise, game_keys[1:]))
    actions, rewards, seen, metrics = jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), record)
    observations = jnp.concatenate([seen, observe(states)[:, None]], axis=1)
    live = jnp.ones((game.rounds + 1, episodes), dtype=bool)
    if done is not None:
        live = live.at[1:].set(~done)
    log_policy = jax.nn.log_softmax(jnp.moveaxis(logits, 0, 2), axis=1)
    return log_policy, rewards, observations, metrics, actions, live


def draw_randomness(
    game: Game, episodes: int, key: PRNGKeyArray
) -> tuple[Float[Array, "round agent action episode"], Batched[Array, "round+1 episode"]]:
    """Gumbel noise for each role's actions, and the game's keys for its start and each round."""
    # Folded rather than split, so that a game without chance compiles only the one draw.
    game_key = jax.random.fold_in(key, 2**31 - 1)
    noise = jax.random.gumbel(key, (game.rounds, game.agents, game.actions, episodes))
    return noise, jax.random.split(game_key, (game.rounds + 1, episodes))


def _as_one_policy(
    game: Game, lineup: Lineup, episodes: int
) -> tuple[PyTree[Array], Callable[..., tuple]]:
    """Everyone's first memories, and a function from memories and observations to the next."""
    # A single co-player runs unbatched, so that it shares the focal agent's compiled kernels.
    alone = game.agents == 2

    def each_other(function: Callable[..., Any]) -> Callable[..., Any]:
        return function if alone else eqx.filter_vmap(function, axis_size=game.agents - 1)

    def prepare(policy: Network) -> tuple[Network, PyTree[Array]]:
        prepared = policy.prepared()
        return prepared, repeat(prepared.initial_memory(), episodes)

    focal, focal_start = prepare(lineup.focal)
    others, others_start = each_other(prepare)(take(lineup.others, 0) if alone else lineup.others)

    def act(
        memories: tuple, seen: Float[Array, "agent episode feature"]
    ) -> tuple[tuple, Float[Array, "agent action episode"]]:
        own_memory, own = step_episodes(focal, memories[0], seen[0])
        their_memories, theirs = each_other(step_episodes)(
            others, memories[1], seen[1] if alone else seen[1:]
        )
        if own.shape[-1] != game.actions:
            raise AxisError(f"the policy returns {own.shape[-1]} logits for {game.actions} actions")
        logits = jnp.concatenate([own[None], theirs[None] if alone else theirs])
        return (own_memory, their_memories), jnp.swapaxes(logits, 1, 2)

    return (focal_start, others_start), act


def _step_unless_ended(
    game: Game,
    state: PyTree[Array],
    live: Bool[Array, ""],
    actions: Int[Array, " {game.agents}"],
    key: PRNGKeyArray,
) -> Transition:
    """An episode that has ended stays as it is and pays nothing."""
    result = game.step(state, actions, key)
    if result.done is None:
        return result
    nothing = jax.tree.map(jnp.zeros_like, result)
    return select(live, result, Transition(state, nothing.rewards, True, nothing.metrics))
