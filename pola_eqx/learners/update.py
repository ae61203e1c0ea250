"""One update of a population: for each agent, find its co-players and let its rule improve it.

step -> _update_agent -> run_update -> improve_in_pool -> improve
"""

import abc
from functools import partial
from typing import Annotated, Any, ClassVar, Generic, Literal, NoReturn, SupportsIndex, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree
from typing_extensions import TypeVar

from pola_eqx.agents.agent import Agent, NewCritic, NewPolicy, State, replace
from pola_eqx.agents.draws import check_tables
from pola_eqx.agents.groups import Group, has_listed_seats, sharing_weights, trained_seats
from pola_eqx.agents.population import Population
from pola_eqx.agents.validation import validates_population
from pola_eqx.core.axes import Batched, concatenate, tree_index
from pola_eqx.core.checking import is_tracer
from pola_eqx.core.graphs import Everyone
from pola_eqx.core.loops import filter_scan
from pola_eqx.core.overrides import not_a_rule
from pola_eqx.core.settings import Configured, Scalar, Setting
from pola_eqx.core.sharding import shard_agents
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.learners.parts import Parts
from pola_eqx.learners.sharing import vmap_members, with_shared_weights

AnyPopulation = TypeVar("AnyPopulation", bound=Population)
UpdateResult = tuple[Agent, dict[str, Scalar]]
PopulationUpdate = tuple[Batched[Agent, "agent"], dict[str, Float[Array, " agent"]]]
# An agent, its index in the population, and its key for this update.
AgentInputs = tuple[Agent, Int[Array, ""], PRNGKeyArray]


class Algorithm(Configured, Generic[State]):
    """The base of all that trains a population. Subclass it if you need all the agents at once.

    A centralised critic is such a method. A rule for one agent is a `Learner`, which pools,
    self-play, groups and trials can take too.

    Attributes:
        action_values: True if its agents need critics with a value for each action.
        heeds_groups: True if its own `step` keeps groups to their `seats` and `share_weights`.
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

    @not_a_rule
    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        """Name the settings that would do nothing, so that an experiment can refuse them.

        Args:
            agent: An agent like those that it will train.

        Returns:
            The name of each setting that has no effect on such an agent, and the reason.
        """
        return {}

    @not_a_rule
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
        held, name = [each.parts() for each in self._children()], type(self).__name__
        if len(held) == 1:
            return held[0].inside(self)
        if any(each.graph is not None and type(each.graph) is not Everyone for each in held):
            problem = f"{name} holds several algorithms: define `parts`, to say whose graph counts"
            raise SettingError("learner", problem)

        def refuse(agent: Any) -> NoReturn:
            problem = f"{name} trains all its agents at once, and so has no rule for one agent"
            raise SettingError("learner", problem)

        return Parts([self], [self, *(layer for each in held for layer in each.layers)], refuse)

    def _children(self) -> list["Algorithm"]:
        """Return the algorithms in its own fields. A trial's rule is not among them."""
        nodes = jax.tree.leaves(self, is_leaf=self._is_submodule)
        return [node for node in nodes if isinstance(node, Algorithm)]

    def _select_rules(self, agents: Int[ArrayLike, " agent"]) -> Any:
        """Return a copy in which any `PerAgent` gives agent i the rule of `agents[i]`."""
        return jax.tree.map(
            lambda node: node._select_rules(agents) if isinstance(node, Algorithm) else node,
            self,
            is_leaf=self._is_submodule,
        )

    def _is_submodule(self, node: Any) -> bool:
        return node is not self and isinstance(node, eqx.Module)

    def _check_size(self, game: Game, agents: int) -> None:
        """Raise if this layer cannot train so many agents at this game."""

    def _check_groups(self, game: Game, groups: tuple[Group, ...], agents: int) -> None:
        """Refuse to train agents in seats that are not theirs, or apart if they share weights."""
        for child in (children := self._children()):
            child._check_groups(game, groups, agents)
        for group in () if children or self.heeds_groups else groups:
            if group.seats is not None or group.share_weights:
                problem = f"{type(self).__name__} would ignore its seats and share_weights"
                raise SettingError(f"group.{group.name}", f"{problem}: see Algorithm.heeds_groups")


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
        check_sizes(self, game, len(population))
        agents = self._init_population(game, with_shared_weights(population), key)
        return Population(agents, population.groups)

    @final
    @validates_population
    def step(
        self, game: Game, population: Batched[AnyPopulation, "agent"], key: PRNGKeyArray
    ) -> tuple[Batched[AnyPopulation, "agent"], dict[str, Float[Array, " agent"]]]:
        inputs = _agent_inputs(population, key)
        if self.order == "turns":
            return filter_scan(
                lambda now, x: self.step_agent(game, now, *x), population, inputs[1:]
            )
        self._check_trainable(game, population, key)
        if sharing_weights(population.groups, len(population)):
            result = self._update_groups(game, population, inputs)
        elif (result := self._update_jointly(game, population, key)) is None:
            result = shard_agents(partial(self._update_agent, game, population), inputs)
        agents, metrics = result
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
        index = jnp.asarray(population.checked_index(seat), dtype=int)
        self._check_trainable(game, population, key)
        for name in sharing_weights(population.groups, len(population)):
            problem = "agents that share weights learn together, and cannot take turns"
            raise SettingError(f"group.{name}.share_weights", problem)
        agent, metrics = self._update_agent(game, population, (population[index], index, key))
        updated: Any = population.replace(index, replace(agent, updates=agent.updates + 1))
        return updated, metrics

    @abc.abstractmethod
    def _init_agent_state(self, game: Game, inputs: AgentInputs) -> PyTree:
        """Return one agent's first `learner_state`."""

    @abc.abstractmethod
    def _update_agent(
        self, game: Game, population: Population, inputs: AgentInputs
    ) -> UpdateResult:
        """Choose one agent's co-players and run its rule. The caller counts the update."""

    def _update_jointly(
        self, game: Game, population: Population, key: PRNGKeyArray
    ) -> PopulationUpdate | None:
        """Update all the agents from work that they share, or return `None` if they share none."""
        return None

    def _update_groups(self, game: Game, population: Population, inputs: tuple) -> PopulationUpdate:
        """Update each group that shares weights as one, and the other agents one by one."""
        places, results = list(sharing_weights(population.groups, len(population)).values()), []
        for members in places:
            rule = self._select_rules(members[:1])  # so that no choice of rule is under the vmap
            update = partial(rule._update_agent, game, population)
            results.append(vmap_members(update, *tree_index(inputs, members)))
        if len(alone := np.setdiff1d(np.arange(len(population)), np.concatenate(places))):
            update = partial(self._update_agent, game, population)
            places.append(alone)
            results.append(shard_agents(update, tree_index(inputs, alone)))
        return tree_index(concatenate(results), np.argsort(np.concatenate(places)))

    def _init_population(self, game: Game, population: Population, key: PRNGKeyArray) -> Any:
        def init(inputs: AgentInputs) -> Agent:
            return replace(inputs[0], learner_state=self._init_agent_state(game, inputs))

        return eqx.filter_vmap(init)(_agent_inputs(population, key))

    def _check_groups(self, game: Game, groups: tuple[Group, ...], agents: int) -> None:
        check_tables(seats := trained_seats(groups, agents, game.agents), Everyone())
        if seats.all() or not any(layer.parts().only_self_play for layer in self.parts().layers):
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

    def _check_trainable(self, game: Game, population: Population, key: PRNGKeyArray) -> None:
        check_sizes(self, game, len(population))
        # Not in `init`, so that any stored run opens.
        self._check_groups(game, population.groups, len(population))
        agent = population[0]
        needed = eqx.filter_eval_shape(self._init_agent_state, game, (agent, jnp.array(0), key))
        if jax.tree.structure(needed) != jax.tree.structure(agent.learner_state):
            raise ValueError("these agents lack this learner's state: call learner.init first")


def check_sizes(algorithm: Algorithm, game: Game, agents: int) -> None:
    """Raise if any layer of `algorithm` cannot train so many agents at this game."""
    for layer in algorithm.parts().layers:
        layer._check_size(game, agents)


def _agent_inputs(population: Population, key: PRNGKeyArray) -> tuple[Agent, Array, Array]:
    return population.agents, jnp.arange(len(population)), jax.random.split(key, len(population))
