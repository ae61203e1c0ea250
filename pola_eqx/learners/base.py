"""The interface of a learning rule: written for one agent, applied to all."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.population import Population
from pola_eqx.core.axes import Batched, Index, require_like
from pola_eqx.core.checking import describe
from pola_eqx.core.overrides import bypassed_by, overrides_restate
from pola_eqx.core.settings import Scalar, checked_number
from pola_eqx.errors import SettingError
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.play import Play
from pola_eqx.games.base import Game
from pola_eqx.learners.parts import Parts
from pola_eqx.learners.sharing import with_mean_weights
from pola_eqx.learners.table import CoPlayers, Table, default_co_players, same_table
from pola_eqx.learners.update import AgentByAgent, Improved, State, wrapped_by


class Learner(AgentByAgent[State]):
    """A learning rule. Write it for one agent: the library applies it to the whole population.

    A subclass defines `improve`, and `initial_state` if it keeps anything between updates. It may
    name that state's type, as in `class Mine(Learner[MyState])`.

    If the population is larger than the game, each agent's co-players are drawn evenly from all
    the others. `Pool` has other ways to draw.
    """

    _restated_by_learn_from: ClassVar[tuple[str, ...]] = ("improve",)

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

    @overrides_restate("improve")
    def improve_in_pool(
        self, agent: Agent, co_players: CoPlayers, key: PRNGKeyArray
    ) -> tuple[Agent, dict[str, Scalar]]:
        """Update one agent once, among co-players who may change at each step.

        By default this takes one table and calls `improve`. Override it in a rule that takes
        several steps in an update, to meet new co-players at each. Outside a pool every step has
        the same table, and the update must then be that of `improve`.

        Args:
            agent: The agent, with its `learner_state`.
            co_players: `co_players(step)` is the `Table` for that step, which may be traced.
            key: A random key for this agent and this update.

        Returns:
            The same as `improve`.
        """
        table = co_players(0)
        return checked_update(agent, self.improve(table.game, agent, table.others, table.seat, key))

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

    def parts(self) -> Parts:
        held = [layer for each in wrapped_by(self) for layer in each.parts().layers]
        own = getattr(self, "estimator", None)  # any rule may have one, by this name
        estimator = own if isinstance(own, Estimator) else None
        return Parts([self], [self, *held], lambda agent: self, estimator)

    def _state_of(
        self, game: Game, agent: Agent, index: Int[Array, ""], key: PRNGKeyArray
    ) -> PyTree:
        return self._for_agent(index).initial_state(game, agent, key)

    def _improve_agent(
        self,
        game: Game,
        population: Population,
        agent: Agent,
        index: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> Improved:
        co_players, key = default_co_players(game, population, index, key)
        return improve_among(self._for_agent(index), agent, co_players, key)

    def _improve_among_copies(self, agent: Agent, table: Table, key: PRNGKeyArray) -> Improved:
        """The update of weights that every seat holds, which a rule may learn from all of them."""
        return improve_among(self, agent, same_table(table), key)

    @property
    def _learns_from_every_seat(self) -> bool:
        """Whether one batch serves all the seats at a table."""
        return False

    def _for_agent(self, index: Int[Array, ""]) -> "Learner":
        return self

    def _estimator(self) -> Estimator | None:
        return self.parts().estimator

    def _learns_from_batches(self) -> bool:
        """Whether `learn_from` is defined, and makes the update that `improve` would."""
        return not bypassed_by("learn_from", self, *self._restated_by_learn_from)

    def _obstacle_to_backpropagation(self) -> str | None:
        """What would make the derivative of an update wrong, or impossible."""
        obstacles = (inner._obstacle_to_backpropagation() for inner in wrapped_by(self))
        return next(filter(None, obstacles), None)


def improve_among(
    rule: Learner, agent: Agent, co_players: CoPlayers, key: PRNGKeyArray
) -> Improved:
    """The one call by which the population's loop, and every wrapper, runs a rule."""
    improved, metrics = checked_update(agent, rule.improve_in_pool(agent, co_players, key))
    return with_mean_weights(improved) if agent.is_sharing else improved, metrics


def checked_update(before: Agent, result: Any) -> Improved:
    """What `improve` returned, with float metrics and with arrays of the types that they had."""
    is_pair = isinstance(result, tuple) and len(result) == 2
    if not (is_pair and isinstance(result[0], Agent) and isinstance(result[1], Mapping)):
        problem = f"improve must return an agent and a dict of metrics, got {describe(result)}"
        raise SettingError("learner", problem)
    after, metrics = result
    if jax.tree.structure(before.learner_state) != jax.tree.structure(after.learner_state):
        problem = "improve must keep the kind of state that initial_state makes"
        raise SettingError("learner", problem)
    after = require_like(before, replace(after), "learner", "agent")  # networks see any new data
    return after, {name: checked_number(f"the metric {name!r}", x) for name, x in metrics.items()}
