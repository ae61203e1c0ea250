"""The interface of a learning rule: written for one agent, applied to all."""

import abc
from typing import Annotated, Literal, SupportsIndex

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.agents.fit import requires_fit
from pola_eqx.agents.population import Population
from pola_eqx.axes import Batched, seats_from, take
from pola_eqx.games.base import Game
from pola_eqx.loops import filter_map, filter_scan
from pola_eqx.settings import Configured, Scalar, Setting


class Learner(Configured):
    """A rule supplies `improve`, and `init` if it keeps state in the agents."""

    order: Annotated[
        Literal["simultaneous", "turns"],
        Setting("All agents update against the same frozen population, or one after another."),
    ] = eqx.field(default="simultaneous", static=True, kw_only=True)

    @requires_fit
    def init(
        self, game: Game, population: Batched[Population, "agent"], key: PRNGKeyArray
    ) -> Batched[Population, "agent"]:
        """The population with this rule's state in place. Call it once before the first step."""
        return population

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
        turns = jnp.arange(game.agents), jax.random.split(key, game.agents)
        if self.order == "turns":
            return filter_scan(
                lambda now, turn: self.step_agent(game, now, *turn), population, turns
            )
        # One agent at a time: no slower than `vmap` on a CPU, and memory stays linear in agents.
        agents, metrics = filter_map(lambda turn: self._updated(game, population, *turn), turns)
        return Population(agents), metrics

    @requires_fit
    def step_agent(
        self,
        game: Game,
        population: Batched[Population, "agent"],
        index: SupportsIndex,
        key: PRNGKeyArray,
    ) -> tuple[Batched[Population, "agent"], dict[str, Scalar]]:
        """Update only agent `index`, which may be traced."""
        seat = jnp.asarray(population.checked_index(index), dtype=int) % game.agents
        agent, metrics = self._updated(game, population, seat, key)
        return population.replace(seat, agent), metrics

    def _updated(
        self,
        game: Game,
        population: Batched[Population, "agent"],
        seat: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        others = take(population.agents, seats_from(seat, game.agents)[1:])
        agent, metrics = self.improve(game, population[seat], others, seat, key)
        return eqx.tree_at(lambda agent: agent.updates, agent, agent.updates + 1), metrics
