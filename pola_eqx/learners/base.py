"""The interface of a learning rule: written for one agent, applied to all."""

import abc
from collections.abc import Mapping
from typing import Any

import jax
from jaxtyping import Array, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent, State, replace
from pola_eqx.agents.population import Population
from pola_eqx.core.axes import Batched, Index, require_like
from pola_eqx.core.checking import describe
from pola_eqx.core.overrides import defining_class, fallback, replaced_rules
from pola_eqx.core.settings import Scalar, checked_number
from pola_eqx.errors import SettingError
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.play import Play
from pola_eqx.games.base import Game
from pola_eqx.learners.parts import Parts
from pola_eqx.learners.sharing import with_mean_weights
from pola_eqx.learners.table import CoPlayers, default_co_players
from pola_eqx.learners.update import AgentByAgent, AgentIndex, UpdateResult

# A rule has three entry points, which must make the same update: `improve`, `improve_in_pool` and
# `learn_from`. In the built-in rules all three call these methods, so a subclass may override them
# and keep all three. After any other override, only `improve` is trusted (core/overrides.py).
SAFE_OVERRIDES = (
    *("initial_state", "make_optimizer", "policy_loss", "inner_loss", "outer_loss", "divergence"),
    *("estimate", "scaled", "shaped", "surrogate_loss", "critic_losses", "next_target"),
)
# The same for `improve` and `improve_in_pool` alone.
POLA_LOOPS = "objective", "inner_loop", "outer_loop"


class Learner(AgentByAgent[State]):
    """A learning rule. Write it for one agent: the library applies it to the whole population.

    A subclass defines `improve`, and `initial_state` if it keeps anything between updates. It may
    name that state's type, as in `class Mine(Learner[MyState])`.

    If the population is larger than the game, each agent's co-players are drawn evenly from all
    the others. `Pool` has other ways to draw.
    """

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> State:
        """Create the rule's state for one agent, such as an optimiser's moments.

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

    @fallback(survives=(*SAFE_OVERRIDES, *POLA_LOOPS, "exploring", "learn_from"))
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
            play: The batch. `play.replay_policy(policy, role)` is differentiable.
            role: The agent's place in `play`, which need not be 0 and may be traced.
            key: A random key for this agent and this update.

        Returns:
            The same as `improve`.

        Raises:
            NotImplementedError: If the rule does not define it.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define learn_from")

    def parts(self) -> Parts:
        held = [layer for each in self._children() for layer in each.parts().layers]
        own = getattr(self, "estimator", None)  # any rule may have one, by this name
        estimator = own if isinstance(own, Estimator) else None
        return Parts([self], [self, *held], lambda agent: self, estimator)

    def _init_agent_state(
        self, game: Game, agent: Agent, index: AgentIndex, key: PRNGKeyArray
    ) -> Any:
        return self._select_rules(index[None]).initial_state(game, agent, key)

    def _update_agent(
        self, game: Game, population: Population, agent: Agent, index: AgentIndex, key: PRNGKeyArray
    ) -> UpdateResult:
        co_players, key = default_co_players(game, population, index, key)
        return run_update(self._select_rules(index[None]), agent, co_players, key)

    def _supports_learn_from(self) -> bool:
        """Return True if `learn_from` is defined, and makes the update that `improve` would."""
        author = defining_class(type(self), "learn_from") or Learner
        return not replaced_rules(self, since=author, survives=SAFE_OVERRIDES)


def run_update(
    rule: Learner, agent: Agent, co_players: CoPlayers, key: PRNGKeyArray
) -> UpdateResult:
    """Run a rule once and check its result. The population's loop and every wrapper call this."""
    updated, metrics = checked_update(agent, rule.improve_in_pool(agent, co_players, key))
    return with_mean_weights(updated) if agent.is_sharing else updated, metrics


def checked_update(before: Agent, result: Any) -> UpdateResult:
    """Validate a rule's result. Cast its metrics to floats, and the agent to its old dtypes."""
    is_pair = isinstance(result, tuple) and len(result) == 2
    if not (is_pair and isinstance(result[0], Agent) and isinstance(result[1], Mapping)):
        problem = f"improve must return an agent and a dict of metrics, got {describe(result)}"
        raise SettingError("learner", problem)
    after, metrics = result
    if jax.tree.structure(before.learner_state) != jax.tree.structure(after.learner_state):
        problem = "improve must keep the kind of state that initial_state makes"
        raise SettingError("learner", problem)
    after = require_like(before, replace(after), "learner", "agent")  # refills `AgentData`
    return after, {name: checked_number(f"the metric {name!r}", x) for name, x in metrics.items()}
