"""The agents in a trial's seats: shapers, whose weights stay, and learners, who learn."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.core.axes import Batched, agent_count, map_agents, tree_broadcast
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner
from pola_eqx.networks.base import Network
from pola_eqx.networks.meta_policy import meta_policies, with_next_table, with_random_table
from pola_eqx.networks.one_of import NoCritic, OneOf
from pola_eqx.networks.resumed import Resumed


class SeatGroup(eqx.Module):
    """One *side* of a trial's table. Each seat holds a shaper, a learner, or both and a flag.

    Attributes:
        shapers: An agent for each seat, if any is a shaper's.
        learners: An agent for each seat, if any is a learner's.
        rule: The learners' rule.
        is_shaper: Which of the two plays in each seat, if there are both.
        shares_batch: True if the learners learn from the stage's own batch.
        lasting_memory: True if the shapers' memories last the trial.
        memories: Those memories, by seat and episode, once the trial has begun.
    """

    shapers: Agent | None = None
    learners: Agent | None = None
    rule: Learner | None = None
    is_shaper: Bool[Array, " seat"] | None = None
    shares_batch: bool = eqx.field(default=False, static=True)
    lasting_memory: bool = eqx.field(default=False, static=True)
    memories: PyTree[Array] = None

    @property
    def seats(self) -> int:
        return agent_count(self.shapers or self.learners)

    @property
    def shaper_mask(self) -> Bool[Array, " seat"]:
        is_shaper = self.is_shaper
        return jnp.full(self.seats, self.learners is None) if is_shaper is None else is_shaper

    @property
    def has_meta_policies(self) -> bool:
        return self.shapers is not None and bool(meta_policies(self.shapers.policy))

    @property
    def policies(self) -> Batched[Network, "seat"]:
        """The policies that play."""
        return self._in_seats(self.shapers).policy

    def as_opponents(self) -> Batched[Agent, "seat"]:
        """Return the agents as the co-players of a learner, which may play its own batches."""
        if self.shapers is None or not self.lasting_memory:
            return self._in_seats(self.shapers)
        resumed = Resumed(self.shapers.policy, self.memories)
        return self._in_seats(replace(self.shapers, policy=resumed))

    def reset(
        self, game: Game, seats: Int[Array, " seat"], episodes: int, key: PRNGKeyArray
    ) -> "SeatGroup":
        """Start a trial in those `seats`, with nothing left of any earlier one."""

        def restart(agent: Agent, seat: Int[Array, ""], key: PRNGKeyArray) -> Agent:
            assert self.rule is not None
            agent = replace(agent, learner_state=None, updates=jnp.zeros_like(agent.updates))
            state = self.rule._init_agent_state(game, agent, seat, key)
            return replace(agent, learner_state=state)

        side, (shaper_keys, learner_keys) = self, jax.random.split(key, (2, self.seats))
        if self.learners is not None:
            learners = map_agents(restart, self.learners, seats, learner_keys)
            side = dataclasses.replace(side, learners=learners)
        if self.shapers is None:
            return side
        policies = self.shapers.policy
        if self.has_meta_policies:
            policies = map_agents(with_random_table, policies, shaper_keys)
        memories = self._blank_memories(policies, episodes) if self.lasting_memory else None
        shapers = replace(self.shapers.without_state(), policy=policies)
        return dataclasses.replace(side, shapers=shapers, memories=memories)

    def first_memories(self, episodes: int) -> PyTree[Array]:
        """Return the memories of `policies` when a stage begins."""
        blank = self._blank_memories(self.policies, episodes)
        if not self.lasting_memory:
            return blank
        return self.memories if self.learners is None else (blank[0], self.memories)

    def remembering(self, memories: PyTree[Array]) -> "SeatGroup":
        """Return the side after a stage that left `policies` with these memories."""
        if not self.lasting_memory:
            return self
        lasting = memories if self.learners is None else memories[1]
        return dataclasses.replace(self, memories=lasting)

    def with_next_tables(self, views: Float[Array, "seat view"], key: PRNGKeyArray) -> "SeatGroup":
        """Return the side after each `MetaPolicy` has chosen what to play next."""
        if self.shapers is None or not self.has_meta_policies:
            return self
        keys = jax.random.split(key, self.seats)
        policies = map_agents(with_next_table, self.shapers.policy, views, keys)
        return dataclasses.replace(self, shapers=replace(self.shapers, policy=policies))

    def _blank_memories(self, policies: Network, episodes: int) -> PyTree[Array]:
        def blank(policy: Network, _: Int[Array, ""]) -> PyTree[Array]:
            return tree_broadcast(jax.tree.map(jnp.asarray, policy.initial_memory()), episodes)

        return map_agents(blank, policies, jnp.arange(self.seats))

    def _in_seats(self, shapers: Agent | None) -> Any:
        if self.learners is None or shapers is None:
            return replace(self.learners or shapers, learner_state=None, labels=None)  # pyright: ignore[reportArgumentType]
        assert self.is_shaper is not None
        choice, critics = self.is_shaper.astype(jnp.int32), (self.learners.critic, shapers.critic)
        critic = None
        if any(each is not None for each in critics):
            critic = OneOf(tuple(each or NoCritic() for each in critics), choice)
        policy = OneOf((self.learners.policy, shapers.policy), choice)
        return replace(shapers, policy=policy, critic=critic, labels=None)
