"""Self-play on shared weights, against the present self or a buffer of past ones."""

from dataclasses import KW_ONLY
from typing import Annotated, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.data import AgentData
from pola_eqx.agents.groups import Group
from pola_eqx.agents.population import Population
from pola_eqx.core.axes import Batched, Index, tree_broadcast, tree_index, tree_set, tree_where
from pola_eqx.core.settings import Setting
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner, run_update
from pola_eqx.learners.parts import Parts
from pola_eqx.learners.ppo import PPO
from pola_eqx.learners.table import Others, Seat, Table, same_table
from pola_eqx.learners.update import PopulationUpdate, UpdateResult
from pola_eqx.matchmaking.wrapper import Wrapper
from pola_eqx.networks.base import Network
from pola_eqx.networks.context import Context, with_context


class SelfPlayState(eqx.Module):
    """A ring buffer of past selves, a count of this rule's updates, and the inner rule's state."""

    past: Batched[Agent, "past"] | None
    updates: Int[Array, ""]
    inner: PyTree


class SelfPlay(Wrapper, Learner):  # pyright: ignore[reportIncompatibleVariableOverride]
    """Every seat holds agent 0's weights, and they get one update from playing themselves.

    Each seat keeps its own name and data. PPO and the rules built on it learn from every seat's
    side of the batch. Under any other rule, the seats take turns at being the one that learns.

    With `past_selves`, each co-player is drawn from the latest that many, and the seats take turns.

    As one of several rules in a `PerAgent`, it shares no weights: each of its agents then plays
    copies of itself alone, which is refused unless it may sit in every seat.
    """

    _: KW_ONLY
    past_selves: Annotated[int, Setting("Size of the buffer; 0 plays the present self.", 0)] = 0
    save_every: Annotated[int, Setting("Updates between entries in the buffer.", 1)] = 10
    redraw: Annotated[
        Literal["update", "episode"], Setting("How often a past self is drawn for a seat.")
    ] = "update"
    every_seat: Annotated[bool, Setting("Learn from all the seats of a batch, and not one.")] = True

    def __check_init__(self) -> None:
        if self.order != "simultaneous":
            raise SettingError("learner.order", "agents that share weights cannot take turns")
        if self.redraw == "episode" and not isinstance(self.learner, PPO):
            problem = "only PPO and the rules built on it can meet another self in each episode"
            raise SettingError("redraw", problem)

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> SelfPlayState:
        past = tree_broadcast(agent.without_state(), self.past_selves) if self.past_selves else None
        inner = self.learner.initial_state(game, agent, key)
        return SelfPlayState(past, jnp.zeros((), dtype=int), inner)

    def improve(
        self, game: Game, agent: Agent, others: Others, seat: Seat, key: PRNGKeyArray
    ) -> UpdateResult:
        draw_key, key = jax.random.split(key)
        state, present = agent.learner_state, agent.without_state()
        past, selves = state.past, tree_broadcast(present, game.agents - 1)
        if past is not None:
            entry, since_saved = divmod(state.updates, self.save_every)
            slot = entry % self.past_selves
            past = tree_set(
                past, slot, tree_where(since_saved == 0, present, tree_index(past, slot))
            )
            filled = jnp.minimum(entry + 1, self.past_selves)
            selves = self._sample_past_selves(past, filled, game.agents - 1, draw_key)
        table = Table(game, replace(selves, data=others.data, labels=others.labels), seat)
        agent = replace(agent, learner_state=state.inner)
        rule = self.learner
        if self.every_seat and past is None and isinstance(rule, PPO) and rule._can_share_batch:
            agent, metrics = rule._update_from_every_seat(agent, table, key)
        else:
            agent, metrics = run_update(rule, agent, same_table(table), key)
        state = SelfPlayState(past, state.updates + 1, agent.learner_state)
        return replace(agent, learner_state=state), metrics

    def parts(self) -> Parts:
        return self.learner.parts().inside(self, shares_weights=True, only_self_play=True)

    def _sample_past_selves(
        self, past: Batched[Agent, "past"], filled: Int[Array, ""], count: int, key: PRNGKeyArray
    ) -> Batched[Agent, "{count}"]:
        """Draw co-players from the first `filled` places of the ring."""
        if self.redraw == "update":
            return tree_index(past, jax.random.randint(key, (count,), 0, filled))
        assert past.critic is not None
        policy, critic = (_OneForEachEpisode(each, filled) for each in (past.policy, past.critic))
        return tree_broadcast(replace(tree_index(past, 0), policy=policy, critic=critic), count)

    def _check_groups(self, game: Game, groups: tuple[Group, ...], agents: int) -> None:
        for group in groups:
            if group.seats is not None or group.share_weights:
                problem = "self-play gives every seat the same weights, whatever a group says"
                raise SettingError(f"group.{group.name}", problem)

    def _init_population(self, game: Game, population: Population, key: PRNGKeyArray) -> Agent:
        started = super()._init_population(game, population, key)
        return _broadcast_weights(tree_index(started, 0), started)

    def _update_jointly(
        self, game: Game, population: Population, key: PRNGKeyArray
    ) -> PopulationUpdate:
        # The shared weights sit in each seat in turn, in case the seats differ.
        index = population.agents.updates[0] % len(population)
        agent = tree_index(population.agents, index)
        agent, metrics = self._update_agent(game, population, agent, index, key)
        everyone = _broadcast_weights(agent, tree_set(population.agents, index, agent))
        return everyone, tree_broadcast(metrics, len(population))

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        ignored = super().ignored_settings(agent)
        if self.past_selves:
            return ignored | {"opponents.every_seat": "past selves fill the other seats"}
        if not (isinstance(self.learner, PPO) and self.learner._can_share_batch):
            ignored |= {"opponents.every_seat": "this rule plays for one seat at a time"}
        unused = "opponents.save_every", "opponents.redraw"
        return ignored | dict.fromkeys(unused, "past_selves is 0")


def _broadcast_weights(agent: Agent, everyone: Batched[Agent, "agent"]) -> Batched[Agent, "agent"]:
    copies = tree_broadcast(agent, len(everyone.updates))
    return replace(copies, data=everyone.data, labels=everyone.labels)


class _OneForEachEpisode(Network):
    """A network that acts as one of the first `count` of `networks`, by the episode's seed.

    A seat's policy and critic see the same seed, in play and in replays, and so choose alike.
    """

    networks: Batched[Network, "choice"]
    count: Int[Array, ""]

    def initial_memory(self) -> tuple[Context, PyTree[Array], Array]:
        return Context(), self._network(0).initial_memory(), jnp.array(True)

    def __call__(
        self, memory: tuple[Context, PyTree[Array], Array], observation: Float[Array, " feature"]
    ) -> tuple[tuple[Context, PyTree[Array], Array], Float[Array, " output"]]:
        context, own_memory, is_first_round = memory
        seed = 0 if context.seed is None else context.seed.astype(int)
        network = self._network(seed % self.count)
        # A network may learn its first memory, and `initial_memory` could not know which plays.
        first = with_context(network.initial_memory(), context)
        own_memory, outputs = network(tree_where(is_first_round, first, own_memory), observation)
        return (context, own_memory, jnp.array(False)), outputs

    def _network(self, index: Index) -> Network:
        """Select one network. Its data is the seat's, and so the same for every choice."""
        return jax.tree.map(
            lambda node: node if isinstance(node, AgentData) else tree_index(node, index),
            self.networks,
            is_leaf=lambda node: isinstance(node, AgentData),
        )
