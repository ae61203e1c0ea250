"""One update of a population: for each agent, choose its co-players and run its learning rule.

AgentByAgent.step           maps over the agents                          this file
  _update_agent             chooses one agent's co-players                base.py, or pool.py
    run_update              runs the rule, and checks its result          base.py
      improve_in_pool       by default, takes one table of co-players     base.py
        improve             the rule itself                               pola.py, ppo.py, ...
"""

import abc
from functools import partial
from typing import Annotated, Any, ClassVar, Generic, Literal, NoReturn, SupportsIndex, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from typing_extensions import TypeVar

from pola_eqx.agents.agent import Agent, NewCritic, NewPolicy, State, replace
from pola_eqx.agents.draws import check_tables
from pola_eqx.agents.groups import Group, has_listed_seats, sharing_weights, trained_seats
from pola_eqx.agents.population import Population, with_agents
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
from pola_eqx.networks.layer_state import require_no_trained_state

AnyPopulation = TypeVar("AnyPopulation", bound=Population)
AgentIndex = Int[Array, ""]  # in the population
UpdateResult = tuple[Agent, dict[str, Scalar]]
PopulationUpdate = tuple[Batched[Agent, "agent"], dict[str, Float[Array, " agent"]]]


class Algorithm(Configured, Generic[State]):
    """The base class of training algorithms. Subclass it to update all the agents at once.

    It can keep one state for them all, such as a joint critic, in `Population.shared_state`. A rule
    for one agent is a `Learner`, which pools, self-play, groups and trials can take too.

    Attributes:
        action_values: True if its agents need critics with a value for each action.
        heeds_groups: True if its own `step` respects each group's `seats` and `share_weights`.
            Otherwise those settings are refused, unless it delegates to an algorithm in its fields.
    """

    action_values: ClassVar[bool] = False
    heeds_groups: ClassVar[bool] = False
    _has_while_loop: ClassVar[bool] = False  # which reverse-mode derivatives cannot pass

    @abc.abstractmethod
    def init(
        self,
        game: Game,
        population: Batched[Population[NewPolicy, NewCritic], "agent"],
        key: PRNGKeyArray,
    ) -> Batched[Population[NewPolicy, NewCritic, State], "agent"]:
        """Give the agents their first `learner_state`, and the population any `shared_state`.

        `TrainState.create` calls it for you.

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

        An algorithm that wraps exactly one other returns that one's parts. Any other lists itself
        as its only rule, and its `rule_of` raises. An override can return the parts of another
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
        """Raise if it cannot train so many agents. `check_sizes` asks its children too."""

    def _check_groups(self, game: Game, groups: tuple[Group, ...], agents: int) -> None:
        """Refuse to train agents in seats that are not theirs, or apart if they share weights."""
        for child in (children := self._children()):
            child._check_groups(game, groups, agents)
        for group in () if children or self.heeds_groups else groups:
            if group.seats is not None or group.share_weights:
                problem = f"{type(self).__name__} would ignore its seats and share_weights"
                raise SettingError(f"group.{group.name}", f"{problem}: see Algorithm.heeds_groups")


class AgentByAgent(Algorithm[State]):
    """The loop over agents, which `Learner` and `Pool` share. They choose the co-players."""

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
        return with_agents(population, agents)

    @final
    @validates_population
    def step(
        self, game: Game, population: Batched[AnyPopulation, "agent"], key: PRNGKeyArray
    ) -> tuple[Batched[AnyPopulation, "agent"], dict[str, Float[Array, " agent"]]]:
        indices, keys = jnp.arange(len(population)), jax.random.split(key, len(population))
        if self.order == "turns":
            return filter_scan(
                lambda now, turn: self.step_agent(game, now, *turn), population, (indices, keys)
            )
        self._check_trainable(game, population, key)
        shares_weights = sharing_weights(population.groups, len(population))
        joint = None if shares_weights else self._update_jointly(game, population, key)
        agents, metrics = joint or self._update_each(game, population, keys)
        return with_agents(population, replace(agents, updates=agents.updates + 1)), metrics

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
        agent, metrics = self._update_agent(game, population, population[index], index, key)
        updated: Any = population.replace(index, replace(agent, updates=agent.updates + 1))
        return updated, metrics

    def _init_population(self, game: Game, population: Population, key: PRNGKeyArray) -> Any:
        def init(agent: Agent, index: AgentIndex, key: PRNGKeyArray) -> Agent:
            return replace(agent, learner_state=self._init_agent_state(game, agent, index, key))

        indices, keys = jnp.arange(len(population)), jax.random.split(key, len(population))
        return eqx.filter_vmap(init)(population.agents, indices, keys)

    @abc.abstractmethod
    def _init_agent_state(
        self, game: Game, agent: Agent, index: AgentIndex, key: PRNGKeyArray
    ) -> Any:
        """Return the first `learner_state` of the agent at `index` in its population."""

    def _update_jointly(
        self, game: Game, population: Population, key: PRNGKeyArray
    ) -> PopulationUpdate | None:
        """Update all the agents at once, as from one batch. Return `None` to go agent by agent."""
        return None

    def _update_each(self, game: Game, population: Population, keys: Array) -> PopulationUpdate:
        """Update the agents one by one, but each group that shares weights under one `vmap`."""
        inputs = population.agents, jnp.arange(len(population)), keys

        def update(inputs: tuple) -> UpdateResult:
            return self._update_agent(game, population, *inputs)

        if not (groups := list(sharing_weights(population.groups, len(population)).values())):
            return shard_agents(update, inputs)
        results = []
        for members in groups:
            rule = self._select_rules(members[:1])  # so that no choice of rule is under the vmap
            update_member = partial(rule._update_agent, game, population)
            results.append(vmap_members(update_member, *tree_index(inputs, members)))
        if len(rest := np.setdiff1d(np.arange(len(population)), np.concatenate(groups))):
            groups.append(rest)
            results.append(shard_agents(update, tree_index(inputs, rest)))
        return tree_index(concatenate(results), np.argsort(np.concatenate(groups)))

    @abc.abstractmethod
    def _update_agent(
        self, game: Game, population: Population, agent: Agent, index: AgentIndex, key: PRNGKeyArray
    ) -> UpdateResult:
        """Choose one agent's co-players and run its rule. The caller adds 1 to `updates`."""

    def _check_groups(self, game: Game, groups: tuple[Group, ...], agents: int) -> None:
        """Refuse seats that cannot be filled, and self-play by agents who are tied to seats."""
        check_tables(seats := trained_seats(groups, agents, game.agents), Everyone())
        if seats.all() or not any(layer.parts().only_self_play for layer in self.parts().layers):
            return
        # A traced `symmetric` passes, since `train` has checked it before tracing.
        if has_listed_seats(groups, agents).any() or not (
            is_tracer(game.symmetric) or game.symmetric
        ):
            raise SettingError(
                "opponents.kind",
                "self-play would put an agent's copies in seats that are not its own. Use the "
                "group's share_weights or pool.past, or if seats are alike, define `symmetric`",
            )

    def _check_trainable(self, game: Game, population: Population, key: PRNGKeyArray) -> None:
        """Make the checks that `init` leaves out, so that any stored run can be opened."""
        check_sizes(self, game, len(population))
        self._check_groups(game, population.groups, len(population))
        agent = population[0]
        for network in (agent.policy, agent.critic):
            require_no_trained_state(network, agent.observation_size)
        needed = eqx.filter_eval_shape(self._init_agent_state, game, agent, jnp.array(0), key)
        if jax.tree.structure(needed) != jax.tree.structure(agent.learner_state):
            raise ValueError("these agents lack this learner's state: call learner.init first")


def check_sizes(algorithm: Algorithm, game: Game, agents: int) -> None:
    """Raise if `algorithm`, or any inside it, cannot train so many agents at this game."""
    for layer in algorithm.parts().layers:
        layer._check_size(game, agents)
