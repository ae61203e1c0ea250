"""What learners share that change only whom another learner practises against."""

from typing import Literal

import equinox as eqx
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner, improve_among
from pola_eqx.learners.per_agent import PerAgent
from pola_eqx.learners.table import Table, same_table
from pola_eqx.learners.update import Algorithm, Improved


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

    def _check(self, game: Game, agents: int) -> None:
        self.learner._check(game, agents)

    def _for_agent(self, index: Int[Array, ""]) -> Learner:
        own = self.learner._for_agent(index)
        return self if own is self.learner else eqx.tree_at(lambda w: w.learner, self, own)


def check_wrapper_order(algorithm: Algorithm) -> None:
    """Refuse any order but `Pool`, `PerAgent`, `SelfPlay` or `Modelling`, and then the rule."""
    for outer in algorithm.parts().layers:
        if not isinstance(outer, Wrapper | PerAgent):
            continue
        for inner in outer.parts().layers[1:]:
            if isinstance(inner, PerAgent if isinstance(outer, PerAgent) else Wrapper | PerAgent):
                raise SettingError(
                    "learner",
                    f"{type(inner).__name__} cannot go inside {type(outer).__name__}: the order "
                    "is Pool, PerAgent, SelfPlay or Modelling, and then the rule",
                )
