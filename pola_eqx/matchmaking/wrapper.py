"""The base of `Pool`, `SelfPlay` and `Modelling`, and the order in which they nest."""

from typing import Literal

import equinox as eqx

from pola_eqx.agents.agent import Agent
from pola_eqx.core.graphs import Everyone, Graph
from pola_eqx.core.overrides import overridden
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


def check_graph_is_known(algorithm: Algorithm) -> None:
    """Refuse a graph that `parts` leaves out, since scores would pair agents who never meet."""
    for layer in algorithm.parts().layers:
        graphs = [x for x in vars(layer).values() if isinstance(x, Graph)]
        if any(type(x) is not Everyone for x in graphs) and not overridden(
            layer, Algorithm, "parts"
        ):
            problem = "holds a graph: define `parts`, to say if it decides who meets whom"
            raise SettingError("learner", f"{type(layer).__name__} {problem}")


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
