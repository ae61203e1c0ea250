"""The scan over rounds that plays a batch of episodes, from any point in them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, Shaped, UInt32

from pola_eqx.core.axes import (
    Batched,
    map_agents,
    seats_from,
    tree_broadcast,
    tree_index,
    tree_where,
)
from pola_eqx.core.counting import marked_as_played
from pola_eqx.estimators.play import Lineup, Memories
from pola_eqx.games.base import Game, Transition
from pola_eqx.games.shapes import check_shapes, checked_masks, observation_rows
from pola_eqx.networks.base import Network, prepare
from pola_eqx.networks.context import Context, has_context
from pola_eqx.networks.replay import step_episodes

Observations = Shaped[Array, "agent episode feature"]
ByRole = PyTree[Shaped[Array, "agent episode ..."]]
Trajectory = dict[str, PyTree[Array]]  # the array fields of `Episodes`, by name


class Carry(NamedTuple):
    """The state of a batch of episodes between two rounds, from which play can continue.

    Attributes:
        states: The game's state in each episode.
        live: True for each episode that has not ended.
        memories: The policies' hidden states.
        first_observations: The networks' inputs after an episode's end, when the game may show
            anything, even NaN. A game that never ends has none.
    """

    states: PyTree[Array]
    live: Bool[Array, " episode"]
    memories: Memories
    first_observations: Observations | None


class Rollout:
    """A lineup playing a game, with `seeds` for its `Context` keys. It lives within one trace."""

    def __init__(self, game: Game, lineup: Lineup, seeds: UInt32[Array, "agent episode"]) -> None:
        _, first_round = check_shapes(game)
        self._can_end = first_round.done is not None
        self._game, self._seeds, self._distribution = game, seeds, game.action_distribution
        self._seat_of_role = seats_from(lineup.seat, game.agents)
        self._role_of_seat = seats_from(-lineup.seat, game.agents)
        self._other_roles = jnp.arange(1, game.agents)  # an axis for policies that have no arrays
        space = game.observation_space
        self._focal = prepare(lineup.focal, space)
        self._others = map_agents(lambda x, _: prepare(x, space), lineup.others, self._other_roles)

    def reset(self, keys: Batched[Array, " episode"]) -> Carry:
        """Start a new episode for each key."""

        def initial_memories(policy: Network, _: Int[Array, ""] | None = None) -> PyTree[Array]:
            return tree_broadcast(policy.initial_memory(), len(keys))

        states = jax.vmap(self._game.reset)(keys)
        theirs = map_agents(initial_memories, self._others, self._other_roles)
        memories = Memories(initial_memories(self._focal), theirs)
        first = self._observe(states) if self._can_end else None
        return Carry(states, jnp.ones(len(keys), dtype=bool), memories, first)

    def run(
        self,
        start: Carry,
        noise: Shaped[Array, "round agent noise episode"],
        keys: Batched[Array, "round episode"],
    ) -> tuple[Trajectory, Carry]:
        """Play on from `start`, with `noise` for the actions and `keys` for the game."""
        end, (steps, done) = jax.lax.scan(
            lambda carry, inputs: self._step(carry, *inputs),
            start,
            (noise, keys, jnp.arange(len(noise))),
        )
        steps = jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), steps)  # to agent, round, ...
        outputs = jnp.swapaxes(steps.pop("outputs"), 1, 2)
        observations, masks = jax.tree.map(
            lambda earlier, last: jnp.concatenate([earlier, last[:, None]], axis=1),
            (steps["observations"], steps["masks"]),
            self._inputs(end),
        )
        live = jnp.ones((len(noise) + 1, len(start.live)), dtype=bool)
        return steps | {
            "log_policy": self._distribution._batch_parameters(outputs, steps["masks"]),
            "observations": observations,
            "masks": masks,
            "live": live if done is None else jnp.concatenate([start.live[None], ~done]),
            "final_observations": self._observe(end.states),
            "seeds": self._seeds,
        }, end

    def final_memories(self, end: Carry) -> Memories:
        """Return the memories after the policies have read the episodes' last observation."""
        return self._apply_policies(end.memories, *self._inputs(end), self._game.rounds)[0]

    def _step(
        self,
        carry: Carry,
        noise: Shaped[Array, "agent noise episode"],
        keys: Batched[Array, " episode"],
        timestep: Int[Array, ""],
    ) -> tuple[Carry, tuple[Trajectory, Bool[Array, " episode"] | None]]:
        observations, masks = self._inputs(carry)
        memories, outputs = self._apply_policies(carry.memories, observations, masks, timestep)
        samples = self._distribution._round_samples(outputs, masks, noise)
        actions = jax.vmap(jax.vmap(self._distribution.action))(samples)
        actions = marked_as_played(actions, len(keys))
        by_seat = jax.tree.map(lambda x: jnp.swapaxes(x[self._role_of_seat], 0, 1), actions)
        result = jax.vmap(self._step_game)(carry.states, carry.live, by_seat, keys)
        live = carry.live if result.done is None else ~result.done
        step = {
            "observations": observations,
            "masks": masks,
            "outputs": outputs,
            "samples": None if self._distribution._samples_are_actions else samples,
            "actions": actions,
            "rewards": self._by_role(result.rewards),
            "metrics": self._by_role(result.metrics),
        }
        return Carry(result.state, live, memories, carry.first_observations), (step, result.done)

    def _step_game(
        self, state: PyTree[Array], live: Bool[Array, ""], actions: PyTree[Array], key: PRNGKeyArray
    ) -> Transition:
        """Step one episode. One that has ended keeps its state and pays nothing."""
        result = self._game.step(state, actions, key)
        if result.done is None:
            return result
        zeros = jax.tree.map(jnp.zeros_like, result)
        return tree_where(live, result, Transition(state, zeros.rewards, True, zeros.metrics))

    def _apply_policies(
        self,
        memories: Memories,
        observations: Observations,
        masks: ByRole,
        timestep: int | Int[Array, ""],
    ) -> tuple[Memories, Float[Array, "agent output episode"]]:
        contexts = None
        if has_context(memories):
            contexts = Context(masks, self._seeds, jnp.broadcast_to(timestep, self._seeds.shape))
        inputs = observations, contexts
        own_memory, own = step_episodes(self._focal, memories.focal, *tree_index(inputs, 0))
        their_memories, theirs = map_agents(
            step_episodes, self._others, memories.others, *tree_index(inputs, slice(1, None))
        )
        outputs = jnp.concatenate([own[None], theirs])
        return Memories(own_memory, their_memories), jnp.swapaxes(outputs, 1, 2)

    def _inputs(self, carry: Carry) -> tuple[Observations, ByRole]:
        """Return each role's observations and action masks for the next round."""
        observations, first = self._observe(carry.states), carry.first_observations
        if first is not None:
            observations = jnp.where(carry.live[None, :, None], observations, first)
        masks = jax.vmap(lambda state: checked_masks(self._game, state))(carry.states)
        return observations, self._by_role(masks)

    def _observe(self, states: PyTree[Array]) -> Observations:
        return self._by_role(jax.vmap(lambda state: observation_rows(self._game, state))(states))

    def _by_role(self, by_seat: PyTree[Shaped[Array, "episode agent ..."]]) -> ByRole:
        return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1)[self._seat_of_role], by_seat)
