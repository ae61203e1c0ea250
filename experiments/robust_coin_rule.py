"""The rule of the experiment `robust_coin`: LOQA, and then response shaping."""

import dataclasses
from typing import Annotated, Any, ClassVar

import equinox as eqx
import jax
from jaxtyping import Array, Int, PRNGKeyArray

from pola_eqx import LOQA, Agent, Game, ResponseShaping, Sampled, Scalar, SelfPlay, Setting


class LOQAFirst(ResponseShaping):
    """Trains as `coin` begins, until the agent has learned to punish, and then as its base class.

    In our trials from scratch, response shaping learned to cooperate, but not to punish a thief.
    """

    uses_critic: ClassVar[bool] = True
    action_values: ClassVar[bool] = True

    loqa_updates: Annotated[int, Setting("Updates by LOQA.", 0)] = eqx.field(
        default=3000, kw_only=True
    )

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> Any:
        return _loqa().initial_state(game, agent, key), super().initial_state(game, agent, key)

    def improve(
        self, game: Game, agent: Agent, others: Agent, seat: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[Agent, dict[str, Scalar]]:
        of_loqa, own = agent.learner_state

        def by_loqa() -> tuple[Agent, dict[str, Scalar]]:
            learning = dataclasses.replace(agent, learner_state=of_loqa)
            new, metrics = _loqa().improve(game, learning, others, seat, key)
            shown = {"gradient_norm": metrics["gradient_norm"]}
            return dataclasses.replace(new, learner_state=(new.learner_state, own)), shown

        def by_response_shaping() -> tuple[Agent, dict[str, Scalar]]:
            learning = dataclasses.replace(agent, learner_state=own)
            new, metrics = ResponseShaping.improve(self, game, learning, others, seat, key)
            shown = {"gradient_norm": metrics["gradient_norm"]}
            return dataclasses.replace(new, learner_state=(of_loqa, new.learner_state)), shown

        return jax.lax.cond(of_loqa.updates < self.loqa_updates, by_loqa, by_response_shaping)


def _loqa() -> SelfPlay:
    rule = LOQA(
        estimator=Sampled(batch=256),
        outer_rate=0.003,
        critic_rate=0.01,
        shaping_weight=1.5,
        entropy_bonus=0.07,
        max_gradient_norm=10,
        target_decay=0.96,
    )
    return SelfPlay(rule, past_selves=100, save_every=80)
