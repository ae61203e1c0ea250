"""What learners share that change only whom another learner practises against."""

from typing import Any, Literal

import equinox as eqx
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.estimators.base import Estimator
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner, improve_among
from pola_eqx.learners.table import Table, same_table
from pola_eqx.learners.update import Improved


class Wrapper(Learner):
    """Stands between a rule and the agents that it would otherwise see.

    Attributes:
        learner: The rule.
    """

    learner: Learner
    order: Literal["simultaneous", "turns"] = eqx.field(init=False, static=True)

    def __post_init__(self) -> None:
        self.order = self.learner.order

    @property
    def action_values(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.learner.action_values

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        return self.learner.ignored_settings(agent)

    def _improve_at(
        self, table: Table, agent: Agent, inner_state: PyTree, key: PRNGKeyArray
    ) -> Improved:
        """The wrapped rule's update at `table`, from and to its own `inner_state`."""
        agent = replace(agent, learner_state=inner_state)
        return improve_among(self.learner, agent, same_table(table), key)

    def _rules(self) -> list[Any]:
        return self.learner._rules()

    def _check(self, game: Game, agents: int) -> None:
        self.learner._check(game, agents)

    def _for_agent(self, index: Int[Array, ""]) -> Learner:
        own = self.learner._for_agent(index)
        return self if own is self.learner else eqx.tree_at(lambda w: w.learner, self, own)

    def _estimator(self) -> Estimator | None:
        return self.learner._estimator()
