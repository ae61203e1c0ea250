"""Good Shepherd (Balaguer et al., 2022).

The shaper keeps one policy φ for a whole trial, and remembers nothing between its stages. With ψ_m
the learners at stage m, and U their rule's update, it ascends its mean return

    J(φ) = (1/M) Σ_m J(φ, ψ_m),    where ψ_(m+1) = U(ψ_m, φ),

by backpropagation through every U, or by the search of `evolution.py`.
"""

from dataclasses import KW_ONLY
from typing import Annotated, Literal

import equinox as eqx
from jaxtyping import PRNGKeyArray

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.core.settings import Scalar, Setting
from pola_eqx.errors import SettingError
from pola_eqx.estimators.play import Play
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.games.base import Game
from pola_eqx.learners.optimizer import global_norm
from pola_eqx.learners.table import Others, Seat, Table
from pola_eqx.learners.update import UpdateResult
from pola_eqx.networks.base import Network
from pola_eqx.trials.backpropagation import hidden_constant, known_obstacle, stops_a_result
from pola_eqx.trials.base import example_learner
from pola_eqx.trials.evolution import SEARCH_SETTINGS, Evolving


class GoodShepherd(Evolving):
    """Learns the one fixed policy that earns most while its co-players learn from it.

    Evolution works with any learners. Backpropagation needs far fewer trials, but an update that
    can be differentiated: that of `Naive`, unrolled `LOLA` or `POLA`.
    """

    _: KW_ONLY
    method: Annotated[
        Literal["evolution", "backpropagation"], Setting("How the gradient is estimated.")
    ] = "evolution"

    def __check_init__(self) -> None:
        for layer in self.trial.learner.parts().layers if self.method == "backpropagation" else ():
            _refuse_backpropagation_through(known_obstacle(layer))

    def improve(
        self, game: Game, agent: Agent, others: Others, seat: Seat, key: PRNGKeyArray
    ) -> UpdateResult:
        if self.method == "evolution":
            return super().improve(game, agent, others, seat, key)
        table = Table(game, others, seat)

        def learners_weights() -> Network:
            return self.trial.play(agent, table, key).lineups.others

        learners_policy = example_learner(self.trial, game, agent).policy
        _refuse_backpropagation_through(
            stops_a_result(learners_policy, game.observation_space.size)
        )
        is_sampled = isinstance(self.trial.stage_estimator, Sampled)
        _refuse_backpropagation_through(hidden_constant(learners_weights, is_sampled))

        def stage_loss(play: Play) -> Scalar:
            return self.trial.stage_estimator.policy_loss(play, 0, play.log_policy[0], None)

        def loss(policy: Network) -> tuple[Scalar, dict[str, Scalar]]:
            stages = self.play_trials(replace(agent, policy=policy), table, key)
            losses = eqx.filter_vmap(eqx.filter_vmap(stage_loss))(stages.plays)
            return losses.mean(), self._metrics(stages.rewards, stages.is_shaper)

        gradient, metrics = eqx.filter_grad(loss, has_aux=True)(agent.policy)
        metrics["gradient_norm"] = global_norm(gradient)
        return self._apply_gradients(agent, gradient), metrics

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        if self.method == "evolution":
            return {}
        return dict.fromkeys(SEARCH_SETTINGS, "the method is not 'evolution'")


def _refuse_backpropagation_through(obstacle: str | None) -> None:
    if obstacle is not None:
        problem = f"backpropagation cannot pass through {obstacle}: use 'evolution'"
        raise SettingError("method", problem)
