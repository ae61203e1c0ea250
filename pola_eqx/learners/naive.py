"""Naive learning: a policy gradient that takes the co-players as fixed.

θ_i ← θ_i - α ∇_i L_i
"""

from jaxtyping import Array, PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.core.axes import Batched, Index
from pola_eqx.core.overrides import bypassed_by
from pola_eqx.core.settings import Scalar
from pola_eqx.estimators.play import Play
from pola_eqx.games.base import Game
from pola_eqx.learners.gradient import OneStepLearner, step_on_play
from pola_eqx.learners.losses import LossAux, own_loss
from pola_eqx.learners.table import Table


class Naive(OneStepLearner):
    """One step on one's own loss, with no look-ahead. For a variant, override `outer_loss`."""

    def objective(
        self, agent: Agent, table: Table, keys: Batched[Array, "1"]
    ) -> tuple[Scalar, LossAux]:
        return own_loss(self.outer_loss, self.estimator, agent, table, keys[0])

    def learn_from(
        self,
        game: Game,
        agent: Agent,
        others: Batched[Agent, "{game.agents}-1"],
        play: Play,
        role: Index,
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        return step_on_play(self, game, agent, play, role, key)

    def _learns_from_batches(self) -> bool:
        has_own_way = bypassed_by("learn_from", self, "objective", "plan", "follow")
        return super()._learns_from_batches() and not has_own_way
