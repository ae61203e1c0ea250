"""Proximal LOLA (Zhao et al., 2022)."""

from typing import Annotated

import equinox as eqx

from pola_eqx.agents.agent import Agent
from pola_eqx.learners.anticipation import INNER_RATE, Unrolled
from pola_eqx.learners.gradient import GradientLearner, Plan
from pola_eqx.settings import Scalar, Setting, as_count, as_optional_scalar, as_scalar


class POLA(GradientLearner):
    """Both loops take several steps, each penalised by the divergence from where it began.

    The defaults are the published settings for the iterated prisoner's dilemma.
    """

    inner_steps: Annotated[int, Setting("Imagined steps of the co-players (K).", 0)] = eqx.field(
        default=2, converter=as_count, static=True, kw_only=True
    )
    inner_rate: Annotated[Scalar, INNER_RATE] = eqx.field(
        default=0.005, converter=as_scalar, kw_only=True
    )
    inner_beta: Annotated[Scalar, Setting("Penalty on the co-players' divergence.", 0)] = eqx.field(
        default=10.0, converter=as_scalar, kw_only=True
    )
    inner_critic_learns: Annotated[
        bool, Setting("Step the imagined co-players' critics too, at critic_rate.")
    ] = eqx.field(default=True, static=True, kw_only=True)
    outer_steps: Annotated[int, Setting("Steps of an agent in one update (M).", 1)] = eqx.field(
        default=200, converter=as_count, static=True, kw_only=True
    )
    outer_beta: Annotated[Scalar, Setting("Penalty on the agent's own divergence.", 0)] = eqx.field(
        default=100.0, converter=as_scalar, kw_only=True
    )
    outer_rate_decay: Annotated[
        Scalar, Setting("Share of outer_rate that is lost, linearly, within each update.", 0, 1)
    ] = eqx.field(default=0.0, converter=as_scalar, kw_only=True)
    outer_tolerance: Annotated[
        Scalar | None, Setting("End the outer steps with the first that diverges less.", 0)
    ] = eqx.field(default=None, converter=as_optional_scalar, kw_only=True)

    def plan(self) -> Plan:
        critics_learn = self.inner_critic_learns and self.inner_steps > 1
        unrolled = Unrolled(
            self.inner_rate,
            self.inner_steps,
            self.inner_beta,
            self.critic_rate if critics_learn else None,
        )
        return Plan(
            unrolled if self.inner_steps else None,
            self.outer_steps,
            self.outer_beta,
            self.outer_rate_decay,
            self.outer_tolerance,
        )

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        ignored = {}
        if self.inner_steps == 0:
            ignored["inner_rate"] = "inner_steps is 0"
        if self.inner_steps < 2:
            later_steps = ["inner_beta", "inner_critic_learns"]
            ignored |= dict.fromkeys(later_steps, "it acts from the second inner step on")
        if self.outer_steps < 2:
            later_steps = ["outer_beta", "outer_rate_decay", "outer_tolerance"]
            ignored |= dict.fromkeys(later_steps, "it acts from the second outer step on")
        if self.inner_steps < 2 and self.outer_steps < 2:
            ignored["estimator.reverse_kl"] = "a single step has no penalty"
        return ignored | super().ignored_settings(agent)
