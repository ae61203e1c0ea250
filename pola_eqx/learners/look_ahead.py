"""LookAhead (Zhang and Lesser, 2010)."""

from typing import Annotated

import equinox as eqx

from pola_eqx.learners.anticipation import INNER_RATE, Taylor
from pola_eqx.learners.gradient import GradientLearner, Plan
from pola_eqx.settings import Scalar, as_scalar


class LookAhead(GradientLearner):
    """Responds to where the co-players are going, without trying to change it: ξ - η h."""

    inner_rate: Annotated[Scalar, INNER_RATE] = eqx.field(
        default=0.05, converter=as_scalar, kw_only=True
    )

    def plan(self) -> Plan:
        return Plan(Taylor(self.inner_rate, shaping=0))
