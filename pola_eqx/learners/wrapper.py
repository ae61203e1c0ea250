"""What learners share that change only whom another learner practises against."""

import dataclasses
from typing import Literal

import equinox as eqx
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent
from pola_eqx.axes import Batched
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner, checked_improve
from pola_eqx.settings import Scalar


class Wrapper(Learner):
    """Stands between `learner` and the agents that it would otherwise see."""

    learner: Learner
    order: Literal["simultaneous", "turns"] = eqx.field(init=False, static=True)

    def __post_init__(self) -> None:
        self.order = self.learner.order

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        return self.learner.ignored_settings(agent)

    def improve_against(
        self,
        game: Game,
        agent: Agent,
        inner_state: PyTree,
        stand_ins: Batched[Agent, "{game.agents}-1"],
        seat: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        """The wrapped rule's update, from and to its own state."""
        agent = dataclasses.replace(agent, learner_state=inner_state)
        return checked_improve(self.learner, game, agent, stand_ins, seat, key)
