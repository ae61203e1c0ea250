"""What learners share that change only whom another learner practises against."""

from typing import Literal

import equinox as eqx
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.core.axes import Batched
from pola_eqx.core.settings import Scalar
from pola_eqx.estimators.base import Estimator
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner
from pola_eqx.learners.checks import checked_update, refuse_skipped_hooks


class Wrapper(Learner):
    """Stands between a rule and the agents that it would otherwise see.

    Attributes:
        learner: The rule.
    """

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
        """The wrapped rule's `improve` among `stand_ins`, from and to its own `inner_state`."""
        agent = replace(agent, learner_state=inner_state)
        return checked_update(agent, self.learner.improve(game, agent, stand_ins, seat, key))

    def _check(self, game: Game, agents: int) -> None:
        refuse_skipped_hooks(type(self).__name__, self.learner)
        self.learner._check(game, agents)

    def _for_agent(self, index: Int[Array, ""]) -> Learner:
        own = self.learner._for_agent(index)
        return self if own is self.learner else eqx.tree_at(lambda w: w.learner, self, own)


def estimator_of(learner: Learner) -> Estimator | None:
    """A rule's own estimator, or that of the rule which it wraps."""
    if isinstance(learner, Wrapper):
        return estimator_of(learner.learner)
    estimator = getattr(learner, "estimator", None)
    return estimator if isinstance(estimator, Estimator) else None
