"""Naive learning: a policy gradient that takes the co-players as fixed.

θ_i ← θ_i - α ∇_i L_i
"""

from jaxtyping import Array

from pola_eqx.agents.agent import Agent
from pola_eqx.axes import Batched
from pola_eqx.learners.machinery.gradient import OneStepLearner
from pola_eqx.learners.machinery.losses import Outcome, own_loss
from pola_eqx.learners.machinery.tables import Table
from pola_eqx.settings import Scalar


class Naive(OneStepLearner):
    """One step on one's own loss, with no look-ahead. For a variant, override `outer_loss`."""

    def objective(
        self, agent: Agent, table: Table, keys: Batched[Array, "1"]
    ) -> tuple[Scalar, Outcome]:
        return own_loss(self.outer_loss, self.estimator, agent, table, keys[0])
