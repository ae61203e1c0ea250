"""LookAhead (Zhang and Lesser, 2010). With ξ and h as in `TaylorTerms`:

θ_i ← θ_i - α (ξ - η h)
"""

from typing import Annotated

import equinox as eqx
from jaxtyping import Array

from pola_eqx.agents.agent import Agent
from pola_eqx.axes import Batched
from pola_eqx.learners.machinery.gradient import OneStepShaper
from pola_eqx.learners.machinery.losses import Outcome
from pola_eqx.learners.machinery.rates import INNER_RATE
from pola_eqx.learners.machinery.tables import Table
from pola_eqx.learners.machinery.taylor import taylor_terms
from pola_eqx.settings import Scalar, as_scalar


class LookAhead(OneStepShaper):
    """Responds to where the co-players are going, without trying to change it."""

    inner_rate: Annotated[Scalar, INNER_RATE] = eqx.field(
        default=0.05, converter=as_scalar, kw_only=True
    )

    def objective(
        self, agent: Agent, table: Table, keys: Batched[Array, "2"]
    ) -> tuple[Scalar, Outcome]:
        terms, outcome = taylor_terms(
            self.inner_loss, self.outer_loss, self.estimator, agent, table, keys
        )
        return terms.naive - self.inner_rate * terms.look_ahead, outcome
