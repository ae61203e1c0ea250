"""The interface of a learning rule: written for one agent, applied to all."""

import abc
import dataclasses
from typing import Annotated, ClassVar, Literal, SupportsIndex

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent
from pola_eqx.agents.fit import requires_fit
from pola_eqx.agents.population import Population
from pola_eqx.axes import Batched, seats_from, take
from pola_eqx.games.base import Game
from pola_eqx.loops import filter_map, filter_scan
from pola_eqx.settings import Configured, Scalar, Setting, SettingError, as_scalar


class Learner(Configured):
    """A rule supplies `improve`, and `initial_state` if it keeps anything between updates."""

    # Whether its agents need critics with a value for each action.
    action_values: ClassVar[bool] = False

    order: Annotated[
        Literal["simultaneous", "turns"],
        Setting("All agents update against the same frozen population, or one after another."),
    ] = eqx.field(default="simultaneous", static=True, kw_only=True)

    @requires_fit
    def init(
        self, game: Game, population: Batched[Population, "agent"], key: PRNGKeyArray
    ) -> Batched[Population, "agent"]:
        """The population with this rule's state in place. Call it once before the first step."""

        def with_state(agent: Agent, key: PRNGKeyArray) -> Agent:
            return dataclasses.replace(agent, learner_state=self.initial_state(game, agent, key))

        keys = jax.random.split(key, game.agents)
        return Population(eqx.filter_vmap(with_state)(population.agents, keys))

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> PyTree:
        """One agent's `learner_state` before its first update."""
        return None

    @abc.abstractmethod
    def improve(
        self,
        game: Game,
        agent: Agent,
        others: Batched[Agent, "{game.agents}-1"],
        seat: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        """One update of `agent`, and its metrics. `others` follow its `seat` in cyclic order."""

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        """The settings that would have no effect on such an agent, each with the reason."""
        return {}

    @requires_fit
    def step(
        self, game: Game, population: Batched[Population, "agent"], key: PRNGKeyArray
    ) -> tuple[Batched[Population, "agent"], dict[str, Float[Array, " agent"]]]:
        """Update every agent once."""
        if self.order == "turns":
            turns = jnp.arange(game.agents), jax.random.split(key, game.agents)
            return filter_scan(
                lambda now, turn: self.step_agent(game, now, *turn), population, turns
            )
        self._require_state(game, population, key)
        agents, metrics = self.improve_all(game, population, key)
        return Population(_counted(agents)), metrics

    @requires_fit
    def step_agent(
        self,
        game: Game,
        population: Batched[Population, "agent"],
        seat: SupportsIndex,
        key: PRNGKeyArray,
    ) -> tuple[Batched[Population, "agent"], dict[str, Scalar]]:
        """Update only the agent at `seat`, which may be traced."""
        index = jnp.asarray(population.checked_index(seat), dtype=int) % game.agents
        self._require_state(game, population, key)
        agent, metrics = self.improve_seat(game, population, index, key)
        return population.replace(index, _counted(agent)), metrics

    def improve_all(
        self, game: Game, population: Batched[Population, "agent"], key: PRNGKeyArray
    ) -> tuple[Batched[Agent, "agent"], dict[str, Float[Array, " agent"]]]:
        """Every agent after `improve`. A rule whose agents can share work overrides this."""
        # One agent at a time: no slower than `vmap` on a CPU, and memory stays linear in agents.
        turns = jnp.arange(game.agents), jax.random.split(key, game.agents)
        return filter_map(lambda turn: self.improve_seat(game, population, *turn), turns)

    def improve_seat(
        self,
        game: Game,
        population: Batched[Population, "agent"],
        seat: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        """`improve`, for the agent at `seat`."""
        others = take(population.agents, seats_from(seat, game.agents)[1:])
        return checked_improve(self, game, population[seat], others, seat, key)

    def _require_state(
        self, game: Game, population: Batched[Population, "agent"], key: PRNGKeyArray
    ) -> None:
        agent = population[0]
        needed = eqx.filter_eval_shape(self.initial_state, game, agent, key)
        if jax.tree.structure(needed) != jax.tree.structure(agent.learner_state):
            raise ValueError("these agents lack this learner's state: call learner.init first")


def checked_improve(
    learner: Learner, game: Game, agent: Agent, *rest: PyTree
) -> tuple[Agent, dict[str, Scalar]]:
    """`learner.improve`, with float metrics, refusing a change that compiled code would lose."""
    new, metrics = learner.improve(game, agent, *rest)
    if (agent.learner_state is None) != (new.learner_state is None):
        raise SettingError(
            "learner", "improve must keep the kind of state that initial_state makes"
        )
    before, after = (dict(jax.tree.leaves_with_path(each)) for each in (agent, new))
    for path, leaf in before.items():
        if not eqx.is_array(leaf) and (eqx.is_array(now := after.get(path)) or now != leaf):
            place = f"agent{jax.tree_util.keystr(path)}"
            raise SettingError("learner", f"it changes {place}, which must therefore be an array")
    return new, {name: as_scalar(value) for name, value in metrics.items()}


def _counted(agents: Agent) -> Agent:
    return eqx.tree_at(lambda agents: agents.updates, agents, agents.updates + 1)
