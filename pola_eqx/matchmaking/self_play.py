"""Self-play on shared weights, against the present self or a buffer of past ones."""

from typing import Annotated, Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.population import Population
from pola_eqx.agents.validation import validates_population
from pola_eqx.core.axes import Batched, tree_broadcast, tree_index, tree_set, tree_where
from pola_eqx.core.settings import Scalar, Setting, as_count
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.learners.checks import own_hooks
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

    _improve_says_all: ClassVar[bool] = True

    past_selves: Annotated[int, Setting("Size of the buffer; 0 plays the present self.", 0)] = (
        eqx.field(default=0, converter=as_count, static=True, kw_only=True)
    )
    save_every: Annotated[int, Setting("Updates between entries in the buffer.", 1)] = eqx.field(
        default=10, converter=as_count, static=True, kw_only=True
    )

    def __check_init__(self) -> None:
        if self.order != "simultaneous":
            raise SettingError("learner.order", "agents that share weights cannot take turns")

    @validates_population
    def init(self, game: Game, population: Batched[Population, "agent"], key: PRNGKeyArray) -> Any:
        started = super().init(game, population, key)
        return Population(_with_weights_of(started[0], started.agents))

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> SelfPlayState:
        past = tree_broadcast(agent.without_state(), self.past_selves) if self.past_selves else None
        inner = self.learner.initial_state(game, agent, key)
        return SelfPlayState(past, jnp.zeros((), dtype=int), inner)

    def improve(
        self,
        game: Game,
        agent: Agent,
        others: Batched[Agent, "{game.agents}-1"],
        seat: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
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
        agent, metrics = self.improve_against(game, agent, state.inner, selves, seat, key)
        state = SelfPlayState(past, state.updates + 1, agent.learner_state)
        return replace(agent, learner_state=state), metrics

    def improve_all(
        self, game: Game, population: Batched[Population, "agent"], key: PRNGKeyArray
    ) -> tuple[Batched[Agent, "agent"], dict[str, Float[Array, " agent"]]]:
        # The shared weights sit in each seat in turn, in case the seats differ.
        index = population.agents.updates[0] % len(population)
        if own_hooks(self, "step_agent"):
            stepped, metrics = self.step_agent(game, population, index, key)
            agent = replace(stepped[index], updates=population.agents.updates[index])
        else:
            agent, metrics = self.improve_seat(game, population, index, key)
        everyone = _with_weights_of(agent, tree_set(population.agents, index, agent))
        return everyone, tree_broadcast(metrics, len(population))

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        unused = {} if self.past_selves else {"opponents.save_every": "past_selves is 0"}
        return super().ignored_settings(agent) | unused


def _with_weights_of(agent: Agent, everyone: Batched[Agent, "agent"]) -> Batched[Agent, "agent"]:
    copies = tree_broadcast(agent, len(everyone.updates))
    return replace(copies, data=everyone.data, labels=everyone.labels)
