"""The settings of every rule that learns from an estimator's losses."""

from typing import Annotated

import equinox as eqx

from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.learners.base import Learner
from pola_eqx.learners.optimizer import Optimizer, OptimizerName
from pola_eqx.settings import Scalar, Setting, as_scalar


class OptimizingLearner(Learner):
    """Steps an agent's own policy and critic with an optimiser."""

    estimator: Estimator = eqx.field(default_factory=Sampled, kw_only=True)
    outer_rate: Annotated[Scalar, Setting("Rate of an agent's own policy (alpha).", 0)] = eqx.field(
        default=0.003, converter=as_scalar, kw_only=True
    )
    critic_rate: Annotated[Scalar, Setting("Rate of the critics (alpha_v).", 0)] = eqx.field(
        default=0.0005, converter=as_scalar, kw_only=True
    )
    optimizer: Annotated[OptimizerName, Setting("Steps one's own policy and critic.")] = eqx.field(
        default="adam", static=True, kw_only=True
    )

    def make_optimizer(self, share_of_rate: Scalar | int = 1) -> Optimizer:
        """The optimiser, with the policy's rate scaled by `share_of_rate`."""
        return Optimizer(self.optimizer, share_of_rate * self.outer_rate, self.critic_rate)
