"""Learning with Opponent-Learning Awareness (Foerster et al., 2018)."""

from typing import Annotated, Literal

import equinox as eqx

from pola_eqx.learners.anticipation import INNER_RATE, Taylor, Unrolled
from pola_eqx.learners.gradient import GradientLearner, Plan
from pola_eqx.settings import Scalar, Setting, as_scalar


class LOLA(GradientLearner):
    """One step, differentiated through one imagined step of the co-players.

    Three rules go by this name. LOLA-DiCE and the POLA paper unroll the step, SOS and M-FOS take
    both terms of its Taylor expansion, and Meta-Value Learning only the shaping term.
    """

    inner_rate: Annotated[Scalar, INNER_RATE] = eqx.field(
        default=0.05, converter=as_scalar, kw_only=True
    )
    form: Annotated[
        Literal["unrolled", "taylor", "shaping_term"],
        Setting("Take the imagined step, expand it to first order, or keep one term of that."),
    ] = eqx.field(default="unrolled", static=True, kw_only=True)

    def plan(self) -> Plan:
        if self.form == "unrolled":
            return Plan(Unrolled(self.inner_rate, steps=1))
        return Plan(Taylor(self.inner_rate, look_ahead=1 if self.form == "taylor" else 0))
