"""The interface of a learning rule: written for one agent, applied to all."""

import abc
from typing import Annotated, Any, ClassVar, Generic, Literal, SupportsIndex

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray
from typing_extensions import TypeVar

from pola_eqx.agents.agent import Agent, NewCritic, NewPolicy, replace
from pola_eqx.agents.population import Population
from pola_eqx.agents.validation import validates_population
from pola_eqx.core.axes import Batched, Index, seats_from, tree_index
from pola_eqx.core.loops import filter_scan
from pola_eqx.core.overrides import bypassed_by, overridden
from pola_eqx.core.settings import Configured, Scalar, Setting
from pola_eqx.core.sharding import shard_agents
from pola_eqx.errors import SettingError
from pola_eqx.estimators.play import Play
from pola_eqx.games.base import Game
from pola_eqx.learners.checks import checked_update, own_hooks
from pola_eqx.learners.table import CoPlayers, Table, drawn_tables
from pola_eqx.matchmaking.graphs import Everyone
from pola_eqx.matchmaking.seating import draw_present, table_of

State = TypeVar("State", default=Any, covariant=True)
AnyPopulation = TypeVar("AnyPopulation", bound=Population)


class Learner(Configured, Generic[State]):
    """A learning rule. Write it for one agent: the library applies it to the whole population.

    A subclass defines `improve`, and `initial_state` if it keeps anything between updates. It may
    name that state's type, as in `class Mine(Learner[MyState])`.

    The methods that see the whole population (`init`, `step`, `step_agent`, `improve_all` and
    `improve_seat`) may be overridden too. Wrappers such as `SelfPlay` cannot run those overrides,
    and refuse such a learner.

    Attributes:
        action_values: Whether its agents need critics with a value for each action.
    """

    action_values: ClassVar[bool] = False
    # Set by a class whose own population methods do no more than `improve`, so may be skipped.
    _improve_says_all: ClassVar[bool] = True

    order: Annotated[
        Literal["simultaneous", "turns"],
        Setting("All agents update against the same frozen population, or one after another."),
    ] = eqx.field(default="simultaneous", static=True, kw_only=True)

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> State:
        """What the rule keeps for one agent, such as an optimiser's moments.

        Args:
            game: The game.
            agent: One agent, before its first update.
            key: A random key of its own.

        Returns:
            Its first `learner_state`: any tree of arrays, and by default `None`.
        """
        return None  # pyright: ignore[reportReturnType]

    @abc.abstractmethod
    def improve(
        self,
        game: Game,
        agent: Agent,
        others: Batched[Agent, "{game.agents}-1"],
        seat: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        """Update one agent once. It is traced once, and serves every agent.

        Args:
            game: The game.
            agent: The agent, with its `learner_state`.
            others: Its co-players as one batched agent, in cyclic order from the next seat on.
            seat: Where it sits. This is traced, so Python cannot branch on it.
            key: A random key for this agent and this update.

        Returns:
            The new agent, whose arrays must keep their shapes, and any metrics by name. Those
            become columns of `metrics.csv`.
        """

    def improve_in_pool(
        self, agent: Agent, co_players: CoPlayers, key: PRNGKeyArray
    ) -> tuple[Agent, dict[str, Scalar]]:
        """Update one agent once, among co-players that are drawn from a pool.

        By default this draws one table and calls `improve`. Override it in a rule that takes
        several steps in an update, to meet new co-players at each.

        Args:
            agent: The agent, with its `learner_state`.
            co_players: `co_players(step)` is the `Table` for that step, which may be traced.
            key: A random key for this agent and this update.

        Returns:
            The same as `improve`.
        """
        table = co_players(0)
        return self.improve(table.game, agent, table.others, table.seat, key)

    def learn_from(
        self,
        game: Game,
        agent: Agent,
        others: Batched[Agent, "{game.agents}-1"],
        play: Play,
        role: Index,
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        """Update one agent once, from a batch that has been played already.

        It is optional. If a rule defines it, its learners in a `Trial` learn from the very
        episodes in which the shaper acted. Otherwise they `improve`, on batches of their own.

        Args:
            game: The game.
            agent: The agent, with its `learner_state`.
            others: Its co-players, as in `improve`.
            play: What they all did. `play.replay_policy(policy, role)` is differentiable.
            role: The agent's place in `play`, which need not be 0 and may be traced.
            key: A random key for this agent and this update.

        Returns:
            The same as `improve`.

        Raises:
            NotImplementedError: If the rule does not define it.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define learn_from")

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        """Lets an experiment refuse settings that would do nothing.

        Args:
            agent: An agent like those that the rule will train.

        Returns:
            The name of each setting that has no effect on such an agent, and the reason.
        """
        return {}

    @validates_population
    def init(
        self,
        game: Game,
        population: Batched[Population[NewPolicy, NewCritic], "agent"],
        key: PRNGKeyArray,
    ) -> Batched[Population[NewPolicy, NewCritic, State], "agent"]:
        """Give every agent its `initial_state`. `TrainState.create` calls it for you.

        Args:
            game: The game.
            population: An agent for each seat, or more for a pool.
            key: A random key.

        Returns:
            The population, ready for `step`.
        """
        self._check(game, len(population))

        def with_state(agent: Agent, index: Int[Array, ""], key: PRNGKeyArray) -> Any:
            state = self._for_agent(index).initial_state(game, agent, key)
            return replace(agent, learner_state=state)

        return Population(eqx.filter_vmap(with_state)(population.agents, *_turns(population, key)))

    @validates_population
    def step(
        self, game: Game, population: Batched[AnyPopulation, "agent"], key: PRNGKeyArray
    ) -> tuple[Batched[AnyPopulation, "agent"], dict[str, Float[Array, " agent"]]]:
        """Update every agent once. `train` calls it for you.

        Args:
            game: The game.
            population: The population, after `init`. If it is larger than the game, each agent's
                co-players are drawn evenly from all the others. `Pool` has other ways to draw.
            key: A random key for this update.

        Returns:
            The new population, and each metric of `improve` for each agent.
        """
        if self.order == "turns":
            if own_hooks(self, "improve_all"):
                problem = f"{type(self).__name__} has its own improve_all, which turns would skip"
                raise SettingError("order", problem)
            return filter_scan(
                lambda now, turn: self.step_agent(game, now, *turn),
                population,
                _turns(population, key),
            )
        self._require_state(game, population, key)
        agents, metrics = self.improve_all(game, population, key)
        updated: Any = Population(replace(agents, updates=agents.updates + 1))
        return updated, metrics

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
        agent, metrics = self.improve_seat(game, population, index, key)
        updated: Any = population.replace(index, replace(agent, updates=agent.updates + 1))
        return updated, metrics

    @validates_population
    def improve_all(
        self, game: Game, population: Batched[Population, "agent"], key: PRNGKeyArray
    ) -> tuple[Batched[Agent, "agent"], dict[str, Float[Array, " agent"]]]:
        """Apply `improve_seat` to every agent. A rule whose agents can share work overrides it.

        Args:
            game: The game.
            population: The population that every agent faces.
            key: A random key for this update.

        Returns:
            The new agents as a batch, with `updates` not yet counted, and their metrics.
        """

        def improve_one(index: Int[Array, ""], key: PRNGKeyArray) -> tuple:
            if not own_hooks(self, "step_agent"):
                return self.improve_seat(game, population, index, key)
            stepped, metrics = self.step_agent(game, population, index, key)
            agent = stepped[index]
            return replace(agent, updates=agent.updates - 1), metrics

        return shard_agents(lambda turn: improve_one(*turn), _turns(population, key))

    @validates_population
    def improve_seat(
        self,
        game: Game,
        population: Batched[Population, "agent"],
        seat: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        """Find one agent's co-players, and `improve` it among them.

        Args:
            game: The game.
            population: The population that it faces.
            seat: Its index in the population.
            key: A random key for this agent and this update.

        Returns:
            The same as `improve`.
        """
        learner, agent = self._for_agent(seat), population[seat]
        if self._draws_co_players(game, len(population)):
            draw_key, key = jax.random.split(key)
            draw = eqx.Partial(self._draw_table, game, population, seat)
            result = learner.improve_in_pool(agent, drawn_tables(draw, draw_key), key)
        else:
            others = tree_index(population.agents, seats_from(seat, game.agents)[1:])
            seated = game.at_table(jnp.arange(game.agents))
            result = learner.improve(seated, agent, others, seat, key)
        return checked_update(agent, result)

    # The rest is for the library's wrappers.

    def _check(self, game: Game, agents: int) -> None:
        """Refuse what cannot work for so many agents."""

    def _learns_from_batches(self) -> bool:
        """Whether `learn_from` is defined, and makes the update that `improve` would."""
        is_defined = bool(overridden(self, Learner, "learn_from"))
        return is_defined and not bypassed_by("learn_from", self, "improve")

    def _for_agent(self, index: Int[Array, ""]) -> "Learner":
        """The rule of the agent at `index`, whatever seat it takes."""
        return self

    def _draws_co_players(self, game: Game, agents: int) -> bool:
        return agents > game.agents

    def _draw_table(
        self, game: Game, population: Population, index: Int[Array, ""], key: PRNGKeyArray
    ) -> Table:
        seating = draw_present(Everyone(), game, len(population), index, key)
        return table_of(game, index, seating, tree_index(population.agents, seating.agents))

    def _require_state(
        self, game: Game, population: Batched[Population, "agent"], key: PRNGKeyArray
    ) -> None:
        self._check(game, len(population))
        agent = population[0]
        needed = eqx.filter_eval_shape(self.initial_state, game, agent, key)
        if jax.tree.structure(needed) != jax.tree.structure(agent.learner_state):
            raise ValueError("these agents lack this learner's state: call learner.init first")


def _turns(
    population: Batched[Population, "agent"], key: PRNGKeyArray
) -> tuple[Int[Array, " agent"], Batched[Array, "agent"]]:
    """Each agent's index, and a key for it."""
    return jnp.arange(len(population)), jax.random.split(key, len(population))
