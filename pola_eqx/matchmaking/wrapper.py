"""The base of `Pool`, `SelfPlay` and `Modelling`, and the order in which they nest."""

from typing import Literal

import equinox as eqx

from pola_eqx.agents.agent import Agent
from pola_eqx.errors import SettingError
from pola_eqx.learners.base import Learner
from pola_eqx.learners.per_agent import PerAgent
from pola_eqx.learners.update import AgentByAgent, Algorithm


class Wrapper(AgentByAgent):
    """An algorithm that chooses the co-players, and leaves the update to the rule inside it.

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


def check_wrapper_order(algorithm: Algorithm) -> None:
    """Refuse any order but `Pool`, `PerAgent`, `SelfPlay` or `Modelling`, and then the rule."""
    for outer in algorithm.parts().layers:
        if not (isinstance(outer, Learner) and isinstance(outer, Wrapper | PerAgent)):
            continue
        for inner in outer.parts().layers[1:]:
            if isinstance(inner, PerAgent if isinstance(outer, PerAgent) else Wrapper | PerAgent):
                raise SettingError(
                    "learner",
                    f"{type(inner).__name__} cannot go inside {type(outer).__name__}: the order "
                    "is Pool, PerAgent, SelfPlay or Modelling, and then the rule",
                )
