"""Playing rounds of a batch of episodes, from any point in them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.axes import Batched, repeat, seats_from, select, take
from pola_eqx.estimators.play import Lineup
from pola_eqx.games.base import Game, Transition
from pola_eqx.network import Network, prepare, step_episodes

Observations = Float[Array, "agent episode feature"]


class Memories(NamedTuple):
    focal: PyTree[Array]
    others: PyTree[Array]


class Carry(NamedTuple):
    """All that a batch of episodes needs to go on.

    After its end an episode may show anything, even NaN, so networks are then given its
    `first_observations` instead. A game that never ends has none.
    """

    states: PyTree[Array]
    live: Bool[Array, " episode"]
    memories: Memories
    first_observations: Observations | None


class Rounds(NamedTuple):
    """What happened in each round, with agents in the order of roles."""

    observations: Float[Array, "round agent episode feature"]
    logits: Float[Array, "round agent action episode"]
    actions: Int[Array, "round agent episode"]
    rewards: Float[Array, "round agent episode"]
    metrics: dict[str, Float[Array, "round agent episode"]]
    done: Bool[Array, "round episode"] | None


class Rollout:
    """A lineup at play in a game, with its policies prepared. It lives within one trace."""

    def __init__(self, game: Game, lineup: Lineup) -> None:
        self._game, space = game, game.observation_space
        self._seat_of_role = seats_from(lineup.seat, game.agents)
        self._role_of_seat = seats_from(-lineup.seat, game.agents)
        # A single co-player runs unbatched, so that it shares the focal agent's compiled kernels.
        self._one_other = game.agents == 2
        others = take(lineup.others, 0) if self._one_other else lineup.others
        self._focal = prepare(lineup.focal, space)
        self._others = self._for_each_other(lambda policy: prepare(policy, space))(others)

    def start(self, keys: Batched[Array, " episode"]) -> Carry:
        """New episodes, one for each key."""

        def first_memories(policy: Network) -> PyTree[Array]:
            return repeat(policy.initial_memory(), len(keys))

        states = jax.vmap(self._game.reset)(keys)
        memories = Memories(
            first_memories(self._focal), self._for_each_other(first_memories)(self._others)
        )
        first = self.observe(states) if _can_end(self._game, take(states, 0)) else None
        return Carry(states, jnp.ones(len(keys), dtype=bool), memories, first)

    def run(
        self,
        carry: Carry,
        noise: Float[Array, "round agent action episode"],
        keys: Batched[Array, "round episode"],
    ) -> tuple[Carry, Rounds]:
        """Play on from `carry`, given Gumbel noise for the actions and keys for the game."""
        return jax.lax.scan(lambda carry, drawn: self._round(carry, *drawn), carry, (noise, keys))

    def observe(self, states: PyTree[Array]) -> Observations:
        """What the game shows each role."""
        return self._by_role(jax.vmap(self._game.observe)(states).astype(float))

    def inputs(self, carry: Carry) -> Observations:
        """What the networks are given next."""
        observations = self.observe(carry.states)
        if carry.first_observations is None:
            return observations
        return jnp.where(carry.live[None, :, None], observations, carry.first_observations)

    def _round(
        self,
        carry: Carry,
        noise: Float[Array, "agent action episode"],
        keys: Batched[Array, " episode"],
    ) -> tuple[Carry, Rounds]:
        observations = self.inputs(carry)
        memories, logits = self._act(carry.memories, observations)
        actions = jnp.argmax(logits + noise, axis=1)
        result = jax.vmap(
            lambda *episode: _step_unless_ended(self._game, *episode),
        )(carry.states, carry.live, actions[self._role_of_seat].T, keys)
        rewards, metrics = jax.tree.map(self._by_role, (result.rewards, result.metrics))
        live = carry.live if result.done is None else ~result.done
        carry = carry._replace(states=result.state, live=live, memories=memories)
        return carry, Rounds(observations, logits, actions, rewards, metrics, result.done)

    def _act(
        self, memories: Memories, observations: Observations
    ) -> tuple[Memories, Float[Array, "agent action episode"]]:
        own_memory, own = step_episodes(self._focal, memories.focal, observations[0])
        their_memories, theirs = self._for_each_other(step_episodes)(
            self._others, memories.others, observations[1] if self._one_other else observations[1:]
        )
        logits = jnp.concatenate([own[None], theirs[None] if self._one_other else theirs])
        return Memories(own_memory, their_memories), jnp.swapaxes(logits, 1, 2)

    def _for_each_other(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self._one_other:
            return function
        return eqx.filter_vmap(function, axis_size=self._game.agents - 1)

    def _by_role(
        self, by_seat: Float[Array, "episode agent *rest"]
    ) -> Float[Array, "agent episode *rest"]:
        return jnp.swapaxes(by_seat, 0, 1)[self._seat_of_role]


def _can_end(game: Game, state: PyTree[Array]) -> bool:
    def done() -> Bool[Array, ""] | None:
        return game.step(state, jnp.zeros(game.agents, dtype=int), jax.random.key(0)).done

    return jax.eval_shape(done) is not None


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
