"""Advantage Alignment (Duque et al., 2025)."""

from typing import Annotated, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pola_eqx import maths
from pola_eqx.agents.agent import Agent
from pola_eqx.axes import Batched
from pola_eqx.learners.actor_critic import ActorCritic, ByRound, Estimates
from pola_eqx.settings import Scalar, Setting, as_scalar


class AdvantageAlignment(ActorCritic):
    """Favours what helps co-players after they have helped oneself, and harms them after harm.

    A*_t = A_t + weight (own past advantages) (the co-players' advantages now). The three forms
    in use differ in both factors, so a weight for one does not suit another. With more than one
    epoch, this is the proximal variant.
    """

    form: Annotated[
        Literal["discounted", "mean", "loqa"],
        Setting("The paper's formula, its released N-agent code, or its Coin Game agents."),
    ] = eqx.field(default="discounted", static=True, kw_only=True)
    shaping_weight: Annotated[Scalar, Setting("Weight of the shaping term (w).", 0)] = eqx.field(
        default=1.0, converter=as_scalar, kw_only=True
    )
    shaping_decay: Annotated[
        Scalar, Setting("Decay of one's past advantages, beside the discount (lambda).", 0, 1)
    ] = eqx.field(default=0.9, converter=as_scalar, kw_only=True)

    def shaped(self, estimates: Batched[Estimates, "agent"]) -> Float[Array, "agent round episode"]:
        gains = estimates.surplus if self.form == "loqa" else estimates.advantages
        of_co_players = gains.sum(0, keepdims=True) - gains
        past = jax.vmap(self._past)(estimates.advantages)
        return estimates.advantages + self.shaping_weight * past * of_co_players

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        unused = {} if self.form == "loqa" else {"shaping_decay": "only the form 'loqa' has it"}
        return super().ignored_settings(agent) | unused

    def _past(self, advantages: ByRound) -> ByRound:
        discount = self.sampled.discount
        if self.form == "discounted":
            return discount**2 * maths.earlier_sums(advantages, discount)
        if self.form == "loqa":
            return discount * maths.earlier_sums(advantages, discount * self.shaping_decay)
        earlier_rounds = jnp.maximum(jnp.arange(len(advantages), dtype=float), 1)
        return maths.earlier_sums(advantages, as_scalar(1)) / earlier_rounds[:, None]
