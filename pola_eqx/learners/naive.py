"""Naive learning: a policy gradient that takes the co-players as fixed.

θ_i ← θ_i - α ∇_i L_i
"""

from typing import ClassVar

from jaxtyping import Array, PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.core.axes import Batched, Index
from pola_eqx.core.settings import Scalar
from pola_eqx.estimators.play import Play
from pola_eqx.games.base import Game
from pola_eqx.learners.gradient import OneStepLearner, gradient_step, maybe_reset_optimizer
from pola_eqx.learners.losses import LossAux, loss_on_batch, rollout_and_loss
from pola_eqx.learners.table import Others, Table
from pola_eqx.learners.update import UpdateResult


class Naive(OneStepLearner):
    """One step on one's own loss, with no look-ahead. For a variant, override `outer_loss`."""

    batches: ClassVar[int] = 1

    def objective(
        self, agent: Agent, table: Table, keys: Batched[Array, "1"]
    ) -> tuple[Scalar, LossAux]:
        return rollout_and_loss(self.outer_loss, self.estimator, agent, table, keys[0])

    def learn_from(
        self, game: Game, agent: Agent, others: Others, play: Play, role: Index, key: PRNGKeyArray
    ) -> UpdateResult:
        def objective(agent: Agent) -> tuple[Scalar, LossAux]:
            log_policy = play.replay_policy(agent.policy, role)
            return loss_on_batch(self.outer_loss, self.estimator, agent, play, role, log_policy)

        end = gradient_step(self, objective, maybe_reset_optimizer(self, agent, game, key))
        return end.agent, end.metrics
