"""Advantage Alignment (Duque et al., 2025).

The policy follows its own advantage, plus its past advantages times its co-players' present ones.
With sums over co-players j and earlier rounds k, three forms of A*_t - A_t are in use:

    discounted   w γ Σ_j A^j_t Σ_k γ^(t-k) A_k                    the paper's
    mean         w   Σ_j A^j_t mean_k A_k                         its released N-agent code
    loqa         w γ Σ_j (G^j_t - V^j_t) Σ_k (γ λ)^(t-k-1) A_k    its Coin Game agents

The batch and the steps are those of `ppo.py`.
"""

from dataclasses import KW_ONLY
from typing import Annotated, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pola_eqx.agents.agent import Agent
from pola_eqx.core.axes import Batched
from pola_eqx.core.settings import Scalar, Setting, as_scalar
from pola_eqx.estimators import maths
from pola_eqx.learners.ppo import EPOCHS, PPO, ByRound, Estimates


class AdvantageAlignment(PPO):
    """Favours what helps co-players after they have helped oneself, and harms them after harm.

    A weight for one `form` does not suit another. With more than one epoch, this is the paper's
    proximal variant.
    """

    _: KW_ONLY
    epochs: Annotated[int, EPOCHS] = 1
    form: Annotated[
        Literal["discounted", "mean", "loqa"],
        Setting("The paper's formula, its released N-agent code, or its Coin Game agents."),
    ] = "discounted"
    shaping_weight: Annotated[Scalar, Setting("Weight of the shaping term (w).", 0)] = eqx.field(
        default=1.0, converter=as_scalar
    )
    shaping_decay: Annotated[
        Scalar, Setting("Decay of one's past advantages, beside the discount (lambda).", 0, 1)
    ] = eqx.field(default=0.9, converter=as_scalar)

    def shaped(self, estimates: Batched[Estimates, "agent"]) -> Float[Array, "agent round episode"]:
        """Compute A*, as at the top of this file."""
        present = estimates.surplus if self.form == "loqa" else estimates.advantages
        # The total less one's own, so that all the agents together cost O(agents).
        of_co_players = present.sum(0, keepdims=True) - present
        past = jax.vmap(self._past_advantages)(estimates.advantages)
        return estimates.advantages + self.shaping_weight * past * of_co_players

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        unused = {} if self.form == "loqa" else {"shaping_decay": "only the form 'loqa' has it"}
        return super().ignored_settings(agent) | unused

    def _past_advantages(self, advantages: ByRound) -> ByRound:
        discount = self.sampled.discount
        if self.form == "discounted":
            return discount**2 * maths.earlier_sums(advantages, discount)
        if self.form == "loqa":
            return discount * maths.earlier_sums(advantages, discount * self.shaping_decay)
        earlier_rounds = jnp.maximum(jnp.arange(len(advantages), dtype=float), 1)
        return maths.earlier_sums(advantages, as_scalar(1)) / earlier_rounds[:, None]
