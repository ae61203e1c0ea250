"""The settings of every rule that learns from an estimator's losses."""

from typing import Annotated

import equinox as eqx

from pola_eqx.core.overrides import defining_class
from pola_eqx.core.settings import Scalar, Setting, as_scalar
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.exact import Exact
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.learners.base import Learner
from pola_eqx.learners.optimizer import Optimizer, OptimizerName

INNER_RATE = Setting("Rate of the imagined co-players (eta).", 0)


class OptimizingLearner(Learner):
    """Steps an agent's own policy and critic with an optimiser.

    Attributes:
        estimator: Supplies the play and the losses: `Sampled`, the default, or `Exact`.
    """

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
        """The optimiser of an agent's own policy and critic.

        Args:
            share_of_rate: Scales the policy's rate.

        Returns:
            An object with `init(agent)`, which gives a state, and
            `step(agent, (policy_gradient, critic_gradient), state)`, which gives the new agent
            and state.
        """
        return Optimizer(self.optimizer, share_of_rate * self.outer_rate, self.critic_rate)

    def _learns_from_batches(self) -> bool:
        # Another `play` may treat role 0 in a way of its own.
        is_plain = defining_class(type(self.estimator), "play") in (Sampled, Exact)
        return is_plain and super()._learns_from_batches()
