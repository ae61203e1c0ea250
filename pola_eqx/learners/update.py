"""One update of a population: for each agent, find its co-players and let its rule improve it."""

import abc
from functools import partial
from typing import Annotated, Any, ClassVar, Generic, Literal, NoReturn, SupportsIndex, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree
from typing_extensions import TypeVar

from pola_eqx.agents.agent import Agent, NewCritic, NewPolicy, replace
from pola_eqx.agents.draws import check_tables
from pola_eqx.agents.groups import Group, has_listed_seats, sharing_weights, trained_seats
from pola_eqx.agents.population import Population
from pola_eqx.agents.validation import validates_population
from pola_eqx.core.axes import Batched, concatenate, tree_index
from pola_eqx.core.checking import is_tracer
from pola_eqx.core.graphs import Everyone
from pola_eqx.core.loops import filter_scan
from pola_eqx.core.settings import Configured, Scalar, Setting
from pola_eqx.core.sharding import shard_agents
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.learners.parts import Parts
from pola_eqx.learners.sharing import side_by_side, with_shared_weights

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
        heeds_groups: Whether its own `step` keeps groups to their `seats` and `share_weights`.
            Unless it does, or holds a rule that steps for it, those are refused.
    """

    action_values: ClassVar[bool] = False
    heeds_groups: ClassVar[bool] = False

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

    def parts(self) -> Parts:
        """Return the rules, graph and estimators that scores, hooks and tools read.

        An algorithm that holds one other in its fields has the parts of that one. Any other is
        its own rule, and has none for a single agent. To say more, return the parts of another
        algorithm, or a `dataclasses.replace` of them.

        Returns:
            The parts as they now are. No array is read, so this works in compiled code too.

        Raises:
            SettingError: If it holds several algorithms, and one of them draws on a graph.
        """
        held, name = [each.parts() for each in wrapped_by(self)], type(self).__name__
        if len(held) == 1:
            return held[0].inside(self)
        if any(each.graph is not None and type(each.graph) is not Everyone for each in held):
            problem = f"{name} holds several algorithms: define `parts`, to say whose graph counts"
            raise SettingError("learner", problem)

        def refuse(agent: Any) -> NoReturn:
            problem = f"{name} trains all its agents at once, and so has no rule for one agent"
            raise SettingError("learner", problem)

        return Parts([self], [self, *(layer for each in held for layer in each.layers)], refuse)

    def _rules(self) -> list[Any]:
        return self.parts().rules

    def _check_groups(self, game: Game, groups: tuple[Group, ...], agents: int) -> None:
        """Refuse to train agents in seats that are not theirs, or apart if they share weights."""
        for inner in (rules := wrapped_by(self)):
            inner._check_groups(game, groups, agents)
        for group in () if rules or self.heeds_groups else groups:
            if group.seats is not None or group.share_weights:
                problem = f"{type(self).__name__} would ignore its seats and share_weights"
                raise SettingError(f"group.{group.name}", f"{problem}: see Algorithm.heeds_groups")

    @property
    def _plays_copies(self) -> bool:
        """Whether some agent meets its own copies in the other seats."""
        return any(inner._plays_copies for inner in wrapped_by(self))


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
        started = self._start_all(game, with_shared_weights(population), key)
        return Population(started, population.groups)

    @final
    @validates_population
    def step(
        self, game: Game, population: Batched[AnyPopulation, "agent"], key: PRNGKeyArray
    ) -> tuple[Batched[AnyPopulation, "agent"], dict[str, Float[Array, " agent"]]]:
        if self.order == "turns":
            turns = _indices_and_keys(population, key)
            return filter_scan(lambda now, x: self.step_agent(game, now, *x), population, turns)
        self._require_state(game, population, key)
        if sharing_weights(population.groups, len(population)):
            agents, metrics = self._improve_groups(game, population, key)
        else:
            agents, metrics = self._improve_all(game, population, key)
        updated: Any = Population(replace(agents, updates=agents.updates + 1), population.groups)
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
        for name in sharing_weights(population.groups, len(population)):
            problem = "agents that share weights learn together, and cannot take turns"
            raise SettingError(f"group.{name}.share_weights", problem)
        agent, metrics = self._improve_agent(game, population, population[index], index, key)
        updated: Any = population.replace(index, replace(agent, updates=agent.updates + 1))
        return updated, metrics

    @abc.abstractmethod
    def _state_of(
        self, game: Game, agent: Agent, index: Int[Array, ""], key: PRNGKeyArray
    ) -> PyTree:
        """The first `learner_state` of the agent at `index`."""

    @abc.abstractmethod
    def _improve_agent(
        self,
        game: Game,
        population: Population,
        agent: Agent,
        index: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> Improved:
        """Return `agent`, which is at `index`, after one update that is not yet counted."""

    @abc.abstractmethod
    def _for_agent(self, index: Int[Array, ""]) -> Any:
        """Return the algorithm with only the rule of the agent at `index`, in any seat."""

    def _start_all(self, game: Game, population: Population, key: PRNGKeyArray) -> Any:
        def start(agent: Agent, index: Int[Array, ""], key: PRNGKeyArray) -> Agent:
            return replace(agent, learner_state=self._state_of(game, agent, index, key))

        return eqx.filter_vmap(start)(population.agents, *_indices_and_keys(population, key))

    def _improve_all(self, game: Game, population: Population, key: PRNGKeyArray) -> AllImproved:
        return self._improve_each(game, population, *_indices_and_keys(population, key))

    def _improve_each(self, game: Game, population: Population, indices: Array, keys: Array) -> Any:
        def improve(turn: tuple[Int[Array, ""], PRNGKeyArray]) -> Improved:
            return self._improve_agent(game, population, population[turn[0]], *turn)

        return shard_agents(improve, (indices, keys))

    def _improve_groups(self, game: Game, population: Population, key: PRNGKeyArray) -> AllImproved:
        """Update each group that shares weights as one, and the other agents one by one."""
        indices, keys = _indices_and_keys(population, key)
        places, results = list(sharing_weights(population.groups, len(population)).values()), []
        for members in places:
            improve = partial(self._for_agent(indices[members[0]])._improve_agent, game, population)
            results.append(
                side_by_side(improve, *tree_index((population.agents, indices, keys), members))
            )
        if len(alone := np.setdiff1d(np.arange(len(population)), np.concatenate(places))):
            places.append(alone)
            results.append(self._improve_each(game, population, indices[alone], keys[alone]))
        return tree_index(concatenate(results), np.argsort(np.concatenate(places)))

    def _check_groups(self, game: Game, groups: tuple[Group, ...], agents: int) -> None:
        check_tables(seats := trained_seats(groups, agents, game.agents), Everyone())
        if not self._plays_copies or seats.all():
            return
        # A claim that rests on traced numbers was checked before they were traced.
        if has_listed_seats(groups, agents).any() or not (
            is_tracer(game.symmetric) or game.symmetric
        ):
            raise SettingError(
                "opponents.kind",
                "self-play would put an agent's copies in seats that are not its own. Use the "
                "group's share_weights or pool.past, or if seats are alike, define `symmetric`",
            )

    def _check(self, game: Game, agents: int) -> None:
        """Refuse what cannot work for so many agents."""

    def _require_state(self, game: Game, population: Population, key: PRNGKeyArray) -> None:
        self._check(game, len(population))
        # Not in `init`, so that any stored run opens.
        self._check_groups(game, population.groups, len(population))
        agent = population[0]
        needed = eqx.filter_eval_shape(self._state_of, game, agent, jnp.array(0), key)
        if jax.tree.structure(needed) != jax.tree.structure(agent.learner_state):
            raise ValueError("these agents lack this learner's state: call learner.init first")


def _indices_and_keys(population: Population, key: PRNGKeyArray) -> tuple[Array, Array]:
    return jnp.arange(len(population)), jax.random.split(key, len(population))
