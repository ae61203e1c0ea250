"""Self-play on shared weights, against the present self or a buffer of past ones."""

from dataclasses import KW_ONLY
from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.population import Population
from pola_eqx.core.axes import Batched, tree_broadcast, tree_index, tree_set, tree_where
from pola_eqx.core.settings import Setting, as_count
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.learners.table import Others, Seat, Table
from pola_eqx.learners.update import Algorithm, AllImproved, Improved, wrapped_by
from pola_eqx.matchmaking.wrapper import Wrapper


class SelfPlayState(eqx.Module):
    """A ring of past selves, and how many updates this rule has made."""

    past: Batched[Agent, "past"] | None
    updates: Int[Array, ""]
    inner: PyTree


class SelfPlay(Wrapper):
    """Every seat holds agent 0's weights, and they get one update from playing themselves.

    With `past_selves`, each co-player of an update is drawn from the latest that many. Each seat
    keeps its own name and data, and the seats take turns at being the one that learns.

    As one of several rules in a `PerAgent`, it shares no weights: each of its agents then plays
    copies of itself alone.
    """

    _: KW_ONLY
    past_selves: Annotated[int, Setting("Size of the buffer; 0 plays the present self.", 0)] = (
        eqx.field(default=0, converter=as_count, static=True)
    )
    save_every: Annotated[int, Setting("Updates between entries in the buffer.", 1)] = eqx.field(
        default=10, converter=as_count, static=True
    )

    def __check_init__(self) -> None:
        if self.order != "simultaneous":
            raise SettingError("learner.order", "agents that share weights cannot take turns")

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> SelfPlayState:
        past = tree_broadcast(agent.without_state(), self.past_selves) if self.past_selves else None
        inner = self.learner.initial_state(game, agent, key)
        return SelfPlayState(past, jnp.zeros((), dtype=int), inner)

    def improve(
        self, game: Game, agent: Agent, others: Others, seat: Seat, key: PRNGKeyArray
    ) -> Improved:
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
            selves = tree_index(past, jax.random.randint(draw_key, (game.agents - 1,), 0, filled))
        selves = replace(selves, data=others.data, labels=others.labels)
        agent, metrics = self._improve_at(Table(game, selves, seat), agent, state.inner, key)
        state = SelfPlayState(past, state.updates + 1, agent.learner_state)
        return replace(agent, learner_state=state), metrics

    def _start_all(self, game: Game, population: Population, key: PRNGKeyArray) -> Agent:
        started = super()._start_all(game, population, key)
        return _with_weights_of(tree_index(started, 0), started)

    def _improve_all(self, game: Game, population: Population, key: PRNGKeyArray) -> AllImproved:
        # The shared weights sit in each seat in turn, in case the seats differ.
        index = population.agents.updates[0] % len(population)
        agent, metrics = self._improve_agent(game, population, index, key)
        everyone = _with_weights_of(agent, tree_set(population.agents, index, agent))
        return everyone, tree_broadcast(metrics, len(population))

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        unused = {} if self.past_selves else {"opponents.save_every": "past_selves is 0"}
        return super().ignored_settings(agent) | unused


def _with_weights_of(agent: Agent, everyone: Batched[Agent, "agent"]) -> Batched[Agent, "agent"]:
    copies = tree_broadcast(agent, len(everyone.updates))
    return replace(copies, data=everyone.data, labels=everyone.labels)


def meets_only_itself(algorithm: Algorithm) -> bool:
    """Whether every agent that `algorithm` trains is in self-play."""
    inner = wrapped_by(algorithm)
    return isinstance(algorithm, SelfPlay) or (bool(inner) and all(map(meets_only_itself, inner)))
