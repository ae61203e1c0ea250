"""One update of a population: for each agent, find its co-players and let its rule improve it."""

import abc
from typing import Annotated, Any, ClassVar, Generic, Literal, SupportsIndex, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree
from typing_extensions import TypeVar

from pola_eqx.agents.agent import Agent, NewCritic, NewPolicy, replace
from pola_eqx.agents.population import Population
from pola_eqx.agents.validation import validates_population
from pola_eqx.core.axes import Batched
from pola_eqx.core.loops import filter_scan
from pola_eqx.core.settings import Configured, Scalar, Setting
from pola_eqx.core.sharding import shard_agents
from pola_eqx.games.base import Game

State = TypeVar("State", default=Any, covariant=True)
AnyPopulation = TypeVar("AnyPopulation", bound=Population)
Improved = tuple[Agent, dict[str, Scalar]]
AllImproved = tuple[Batched[Agent, "agent"], dict[str, Float[Array, " agent"]]]


class Algorithm(Configured, Generic[State]):
    """Whatever trains a population. Subclass it for a method that needs all the agents at once.

    A centralised critic is such a method. A rule for one agent is a `Learner`, which pools,
    self-play, groups and trials can take too.

    Attributes:
        action_values: Whether its agents need critics with a value for each action.
    """

    action_values: ClassVar[bool] = False

    @abc.abstractmethod
    def init(
        self,
        game: Game,
        population: Batched[Population[NewPolicy, NewCritic], "agent"],
        key: PRNGKeyArray,
    ) -> Batched[Population[NewPolicy, NewCritic, State], "agent"]:
        """Give the agents their first `learner_state`. `TrainState.create` calls it for you.

        Args:
            game: The game.
            population: An agent for each seat, or more for a pool.
            key: A random key.

        Returns:
            The population, ready for `step`.
        """

    @abc.abstractmethod
    def step(
        self, game: Game, population: Batched[AnyPopulation, "agent"], key: PRNGKeyArray
    ) -> tuple[Batched[AnyPopulation, "agent"], dict[str, Float[Array, " agent"]]]:
        """Update every agent once, and add 1 to its `updates`. `train` calls it for you.

        Args:
            game: The game.
            population: The population, after `init`.
            key: A random key for this update.

        Returns:
            The new population, and any metrics by name, with a number for each agent.
        """

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        """Lets an experiment refuse settings that would do nothing.

        Args:
            agent: An agent like those that it will train.

        Returns:
            The name of each setting that has no effect on such an agent, and the reason.
        """
        return {}

    def _rules(self) -> list[Any]:
        """What is left of it without the library's wrappers."""
        return [self]


def wrapped_by(algorithm: Algorithm) -> list[Any]:
    """The algorithms that `algorithm` holds in its own fields. A `PerAgent`'s are batches."""
    fields = list(vars(algorithm).values())
    parts = jax.tree.leaves(fields, is_leaf=lambda part: isinstance(part, eqx.Module))
    return [part for part in parts if isinstance(part, Algorithm)]


class AgentByAgent(Algorithm[State]):
    """The loop that `Learner` and `Pool` share. They differ in where co-players come from."""

    order: Annotated[
        Literal["simultaneous", "turns"],
        Setting("All agents update against the same frozen population, or one after another."),
    ] = eqx.field(default="simultaneous", static=True, kw_only=True)

    @final
    @validates_population
    def init(
        self,
        game: Game,
        population: Batched[Population[NewPolicy, NewCritic], "agent"],
        key: PRNGKeyArray,
    ) -> Batched[Population[NewPolicy, NewCritic, State], "agent"]:
        self._check(game, len(population))
        return Population(self._start_all(game, population, key))

    @final
    @validates_population
    def step(
        self, game: Game, population: Batched[AnyPopulation, "agent"], key: PRNGKeyArray
    ) -> tuple[Batched[AnyPopulation, "agent"], dict[str, Float[Array, " agent"]]]:
        if self.order == "turns":
            turns = _indices_and_keys(population, key)
            return filter_scan(lambda now, x: self.step_agent(game, now, *x), population, turns)
        self._require_state(game, population, key)
        agents, metrics = self._improve_all(game, population, key)
        updated: Any = Population(replace(agents, updates=agents.updates + 1))
        return updated, metrics

    @final
    @validates_population
    def step_agent(
        self,
        game: Game,
        population: Batched[AnyPopulation, "agent"],
        seat: SupportsIndex,
        key: PRNGKeyArray,
    ) -> tuple[Batched[AnyPopulation, "agent"], dict[str, Scalar]]:
        """Update one agent, and leave the rest.

        Args:
            game: The game.
            population: The population, after `init`.
            seat: The agent's index in the population. It may be traced.
            key: A random key for this update.

        Returns:
            The new population, and that agent's metrics.
        """
        index = jnp.asarray(population.checked_index(seat), dtype=int) % len(population)
        self._require_state(game, population, key)
        agent, metrics = self._improve_agent(game, population, index, key)
        updated: Any = population.replace(index, replace(agent, updates=agent.updates + 1))
        return updated, metrics

    @abc.abstractmethod
    def _state_of(
        self, game: Game, agent: Agent, index: Int[Array, ""], key: PRNGKeyArray
    ) -> PyTree:
        """The first `learner_state` of the agent at `index`."""

    @abc.abstractmethod
    def _improve_agent(
        self, game: Game, population: Population, index: Int[Array, ""], key: PRNGKeyArray
    ) -> Improved:
        """The agent at `index` after one update, which is not yet counted."""

    def _start_all(self, game: Game, population: Population, key: PRNGKeyArray) -> Any:
        def start(agent: Agent, index: Int[Array, ""], key: PRNGKeyArray) -> Agent:
            return replace(agent, learner_state=self._state_of(game, agent, index, key))

        return eqx.filter_vmap(start)(population.agents, *_indices_and_keys(population, key))

    def _improve_all(self, game: Game, population: Population, key: PRNGKeyArray) -> AllImproved:
        turns = _indices_and_keys(population, key)
        return shard_agents(lambda turn: self._improve_agent(game, population, *turn), turns)

    def _check(self, game: Game, agents: int) -> None:
        """Refuse what cannot work for so many agents."""

    def _require_state(self, game: Game, population: Population, key: PRNGKeyArray) -> None:
        self._check(game, len(population))
        agent = population[0]
        needed = eqx.filter_eval_shape(self._state_of, game, agent, jnp.array(0), key)
        if jax.tree.structure(needed) != jax.tree.structure(agent.learner_state):
            raise ValueError("these agents lack this learner's state: call learner.init first")


def _indices_and_keys(population: Population, key: PRNGKeyArray) -> tuple[Array, Array]:
    return jnp.arange(len(population)), jax.random.split(key, len(population))
