"""Learning with Opponent-Learning Awareness, as LOLA-DiCE (Foerster et al., 2018)."""

from typing import Annotated

import equinox as eqx

from pola_eqx.agents.agent import Agent
from pola_eqx.learners.gradient import GradientLearner, Plan
from pola_eqx.learners.look_ahead import LookAhead
from pola_eqx.settings import Scalar, Setting, as_scalar


class LOLA(GradientLearner):
    """One step, differentiated through one imagined step of the co-players."""

    inner_rate: Annotated[Scalar, Setting("Rate of the imagined co-players (eta).", 0)] = eqx.field(
        default=0.05, converter=as_scalar, kw_only=True
    )

    def plan(self) -> Plan:
        return Plan(LookAhead(steps=1, rate=self.inner_rate, beta=None, critic_rate=None))

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        return super().ignored_settings(agent) | {"estimator.reverse_kl": "there is no penalty"}
