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
    for inner in algorithm._children():
        in_per_agent = isinstance(algorithm, PerAgent) and isinstance(inner, PerAgent)
        wraps_a_rule = isinstance(algorithm, Wrapper) and isinstance(algorithm, Learner)
        if in_per_agent or (wraps_a_rule and isinstance(inner, Wrapper | PerAgent)):
            raise SettingError(
                "learner",
                f"{type(inner).__name__} cannot go inside {type(algorithm).__name__}: the order "
                "is Pool, PerAgent, SelfPlay or Modelling, and then the rule",
            )
        check_wrapper_order(inner)
