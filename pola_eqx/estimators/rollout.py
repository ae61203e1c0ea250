"""Playing rounds of a batch of episodes, from any point in them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, Shaped, UInt32

from pola_eqx.core.axes import Batched, seats_from, tree_broadcast, tree_index, tree_where
from pola_eqx.core.counting import marked_as_played
from pola_eqx.estimators.play import Lineup, Memories
from pola_eqx.games.base import Game, Transition
from pola_eqx.games.shapes import check_shapes, checked_masks, observation_rows
from pola_eqx.networks.base import Network, prepare
from pola_eqx.networks.context import Context, has_context
from pola_eqx.networks.replay import step_episodes

Observations = Shaped[Array, "agent episode feature"]
ByRole = PyTree[Shaped[Array, "agent episode ..."]]


class Carry(NamedTuple):
    """All that a batch of episodes needs to go on.

    Attributes:
        states: The game's state in each episode.
        live: Whether each episode has yet to end.
        memories: What the policies remember.
        first_observations: What networks are given after an episode's end, when the game may
            show anything, even NaN. A game that never ends has none.
    """

    states: PyTree[Array]
    live: Bool[Array, " episode"]
    memories: Memories
    first_observations: Observations | None


class Rounds(NamedTuple):
    """What happened in each round. Every array leads with the round, and then with the role."""

    observations: Shaped[Array, "round agent episode feature"]
    masks: PyTree[Array]
    outputs: Float[Array, "round agent output episode"]
    samples: PyTree[Array]
    actions: PyTree[Array]
    rewards: Float[Array, "round agent episode"]
    metrics: dict[str, Float[Array, "round agent episode"]]
    done: Bool[Array, "round episode"] | None


class Rollout:
    """A lineup at play in a game, with its policies prepared. It lives within one trace."""

    def __init__(self, game: Game, lineup: Lineup) -> None:
        _, first_round = check_shapes(game)
        self._can_end = first_round.done is not None
        self._game, space = game, game.observation_space
        self._distribution = game.action_distribution
        self._seat_of_role = seats_from(lineup.seat, game.agents)
        self._role_of_seat = seats_from(-lineup.seat, game.agents)
        # A single co-player runs unbatched, so that it shares the focal agent's compiled kernels.
        self._one_other = game.agents == 2
        others = tree_index(lineup.others, 0) if self._one_other else lineup.others
        self._focal = prepare(lineup.focal, space)
        self._others = self._for_each_other(lambda policy: prepare(policy, space))(others)

    def start(self, keys: Batched[Array, " episode"]) -> Carry:
        """New episodes, one for each key."""

        def first_memories(policy: Network) -> PyTree[Array]:
            return tree_broadcast(policy.initial_memory(), len(keys))

        states = jax.vmap(self._game.reset)(keys)
        theirs = self._for_each_other(first_memories)(self._others)
        memories = Memories(first_memories(self._focal), self._with_other_axis(theirs))
        first = self.observe(states) if self._can_end else None
        return Carry(states, jnp.ones(len(keys), dtype=bool), memories, first)

    def play(
        self,
        start: Carry,
        noise: Shaped[Array, "round agent noise episode"],
        keys: Batched[Array, "round episode"],
        seeds: UInt32[Array, "agent episode"],
    ) -> tuple[dict[str, Any], Carry]:
        """Play on from `start`, given the chance in the actions, the game and the networks.

        Returns the arrays of `Episodes`, and where the episodes then stand.
        """
        end, rounds = jax.lax.scan(
            lambda carry, drawn: self._round(carry, *drawn, seeds=seeds),
            start._replace(memories=self._as_used(start.memories)),
            (noise, keys, jnp.arange(len(noise))),
        )
        end = end._replace(memories=self._as_kept(end.memories))
        live = jnp.ones((len(noise) + 1, len(start.live)), dtype=bool)
        if rounds.done is not None:
            live = jnp.concatenate([start.live[None], ~rounds.done])
        outputs, masks = jnp.moveaxis(rounds.outputs, 0, 2), _swap_axes(rounds.masks)
        fields = {
            "log_policy": self._distribution._batch_parameters(outputs, masks),
            "rewards": _swap_axes(rounds.rewards),
            "observations": _with_last(rounds.observations, self.inputs(end)),
            "metrics": _swap_axes(rounds.metrics),
            "actions": _swap_axes(rounds.actions),
            "live": live,
            "final_observations": self.observe(end.states),
            "masks": _with_last(rounds.masks, self.masks(end)),
            "samples": _swap_axes(rounds.samples),
            "seeds": seeds,
        }
        return fields, end

    def after_reading(
        self, carry: Carry, seeds: UInt32[Array, "agent episode"], number: int
    ) -> Memories:
        """The memories once the policies have read the observation of round `number`."""
        contexts = _contexts(carry, self.masks(carry), seeds, jnp.asarray(number))
        memories, _ = self._act(self._as_used(carry.memories), self.inputs(carry), contexts)
        return self._as_kept(memories)

    def observe(self, states: PyTree[Array]) -> Observations:
        """What the game shows each role."""
        return self._by_role(jax.vmap(lambda state: observation_rows(self._game, state))(states))

    def inputs(self, carry: Carry) -> Observations:
        """What the networks are given next."""
        observations = self.observe(carry.states)
        if carry.first_observations is None:
            return observations
        return jnp.where(carry.live[None, :, None], observations, carry.first_observations)

    def masks(self, carry: Carry) -> ByRole:
        """What the game allows each role next."""
        return self._by_role(jax.vmap(lambda state: checked_masks(self._game, state))(carry.states))

    def _round(
        self,
        carry: Carry,
        noise: Shaped[Array, "agent noise episode"],
        keys: Batched[Array, " episode"],
        number: Int[Array, ""],
        seeds: UInt32[Array, "agent episode"],
    ) -> tuple[Carry, Rounds]:
        observations, masks = self.inputs(carry), self.masks(carry)
        contexts = _contexts(carry, masks, seeds, number)
        memories, outputs = self._act(carry.memories, observations, contexts)
        samples = self._distribution._round_samples(outputs, masks, noise)
        actions = jax.vmap(jax.vmap(self._distribution.action))(samples)
        actions = marked_as_played(actions, len(keys))
        by_seat = jax.tree.map(lambda x: jnp.swapaxes(x[self._role_of_seat], 0, 1), actions)
        result = jax.vmap(self._step_unless_ended)(carry.states, carry.live, by_seat, keys)
        rewards, metrics = self._by_role((result.rewards, result.metrics))
        live = carry.live if result.done is None else ~result.done
        carry = carry._replace(states=result.state, live=live, memories=memories)
        if self._distribution._samples_are_actions:
            samples = None
        return carry, Rounds(
            observations, masks, outputs, samples, actions, rewards, metrics, result.done
        )

    def _step_unless_ended(
        self, state: PyTree[Array], live: Bool[Array, ""], actions: PyTree[Array], key: PRNGKeyArray
    ) -> Transition:
        """An episode that has ended stays as it is and pays nothing."""
        result = self._game.step(state, actions, key)
        if result.done is None:
            return result
        nothing = jax.tree.map(jnp.zeros_like, result)
        return tree_where(live, result, Transition(state, nothing.rewards, True, nothing.metrics))

    def _act(
        self, memories: tuple, observations: Observations, contexts: Context | None
    ) -> tuple[tuple, Float[Array, "agent output episode"]]:
        given, others = (observations, contexts), 1 if self._one_other else slice(1, None)
        own_memory, own = step_episodes(self._focal, memories[0], *tree_index(given, 0))
        their_memories, theirs = self._for_each_other(step_episodes)(
            self._others, memories[1], *tree_index(given, others)
        )
        outputs = jnp.concatenate([own[None], self._with_other_axis(theirs)])
        return (own_memory, their_memories), jnp.swapaxes(outputs, 1, 2)

    def _as_used(self, memories: Memories) -> tuple:
        focal, others = memories
        return focal, tree_index(others, 0) if self._one_other else others

    def _as_kept(self, memories: tuple) -> Memories:
        return Memories(memories[0], self._with_other_axis(memories[1]))

    def _with_other_axis(self, theirs: PyTree) -> PyTree:
        return tree_broadcast(theirs, 1) if self._one_other else theirs

    def _for_each_other(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self._one_other:
            return function
        return eqx.filter_vmap(function, axis_size=self._game.agents - 1)

    def _by_role(self, by_seat: PyTree[Shaped[Array, "episode agent ..."]]) -> ByRole:
        return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1)[self._seat_of_role], by_seat)


def _swap_axes(tree: PyTree[Array]) -> PyTree[Array]:
    return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), tree)


def _with_last(by_round: PyTree[Array], last: PyTree[Array]) -> PyTree[Array]:
    return jax.tree.map(
        lambda x, y: jnp.concatenate([x, y[:, None]], axis=1), _swap_axes(by_round), last
    )


def _contexts(
    carry: Carry, masks: ByRole, seeds: UInt32[Array, "agent episode"], number: Int[Array, ""]
) -> Context | None:
    if not has_context(carry.memories):
        return None
    return Context(masks, seeds, jnp.broadcast_to(number, seeds.shape))
