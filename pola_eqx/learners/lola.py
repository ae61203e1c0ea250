"""Learning with Opponent-Learning Awareness (Foerster et al., 2018).

Agent i takes one step, differentiated through one imagined step of its co-players j. Three rules
go by this name. With ξ, h and χ as in `TaylorTerms`, they descend:

    unrolled       ∇_i L_i(θ_i, θ_j - η ∇_j L_j)    LOLA-DiCE, and the POLA paper
    taylor         ξ - η h - η χ                    SOS and M-FOS
    shaping_term   ξ - η χ                          Meta-Value Learning
"""

from typing import Annotated, Literal

import equinox as eqx
from jaxtyping import Array

from pola_eqx.agents.agent import Agent
from pola_eqx.axes import Batched
from pola_eqx.learners.machinery.gradient import OneStepShaper
from pola_eqx.learners.machinery.losses import Outcome, co_player_gradients, own_loss
from pola_eqx.learners.machinery.optimizer import descend
from pola_eqx.learners.machinery.rates import INNER_RATE
from pola_eqx.learners.machinery.tables import Table
from pola_eqx.learners.machinery.taylor import taylor_terms
from pola_eqx.settings import Scalar, Setting, as_scalar


class LOLA(OneStepShaper):
    """One step, differentiated through one imagined step of the co-players.

    For a variant, override `inner_loss` or `outer_loss`.
    """

    inner_rate: Annotated[Scalar, INNER_RATE] = eqx.field(
        default=0.05, converter=as_scalar, kw_only=True
    )
    form: Annotated[
        Literal["unrolled", "taylor", "shaping_term"],
        Setting("Take the imagined step, expand it to first order, or keep one term of that."),
    ] = eqx.field(default="unrolled", static=True, kw_only=True)

    def objective(
        self, agent: Agent, table: Table, keys: Batched[Array, "2"]
    ) -> tuple[Scalar, Outcome]:
        if self.form == "unrolled":
            gradients = co_player_gradients(self.inner_loss, self.estimator, agent, table, keys[0])
            imagined = table.with_others(
                policy=descend(table.others.policy, gradients.policies, self.inner_rate)
            )
            return own_loss(self.outer_loss, self.estimator, agent, imagined, keys[1])

        terms, outcome = taylor_terms(
            self.inner_loss, self.outer_loss, self.estimator, agent, table, keys
        )
        correction = terms.look_ahead + terms.shaping if self.form == "taylor" else terms.shaping
        return terms.naive - self.inner_rate * correction, outcome
