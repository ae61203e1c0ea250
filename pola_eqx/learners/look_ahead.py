"""LookAhead (Zhang and Lesser, 2010). With ξ and h as in `TaylorTerms`:

θ_i ← θ_i - α (ξ - η h)
"""

from typing import Annotated

import equinox as eqx
from jaxtyping import Array

from pola_eqx.agents.agent import Agent
from pola_eqx.core.axes import Batched
from pola_eqx.core.settings import Scalar, as_scalar
from pola_eqx.learners.gradient import OneStepLearner
from pola_eqx.learners.losses import LossAux
from pola_eqx.learners.optimizer import INNER_RATE
from pola_eqx.learners.table import Table
from pola_eqx.learners.taylor import stopped_gradients, taylor_terms


class LookAhead(OneStepLearner):
    """Responds to where the co-players are going, without trying to change it."""

    inner_rate: Annotated[Scalar, INNER_RATE] = eqx.field(
        default=0.05, converter=as_scalar, kw_only=True
    )

    def objective(
        self, agent: Agent, table: Table, keys: Batched[Array, "2"]
    ) -> tuple[Scalar, LossAux]:
        terms, aux = taylor_terms(self, agent, table, keys)
        return terms.naive - self.inner_rate * terms.look_ahead, aux

    def _obstacle_to_backpropagation(self) -> str | None:
        return stopped_gradients(self)
