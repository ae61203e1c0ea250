"""The rule and the hook of the experiment `coin_pola`."""

from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike

from pola_eqx import (
    POLA,
    Episodes,
    Experience,
    Hook,
    Sampled,
    Scalar,
    Setting,
    SettingError,
    Snapshot,
    as_scalar,
    maths,
)


class SmallBatchPOLA(POLA):
    """POLA's update, on a loss that needs fewer episodes than the published one.

    Loaded DiCE weights round t by γ^t, so it learns little from late rounds. This loss counts
    every round alike, and discounts each earlier action by its distance from that round:

        L = -Σ_t ([box(c_t + ℓ_t) - box(c_t)] A_t + entropy_bonus H_t)
        c_t = Σ_{k<t} (γ shaping_decay)^(t-k) ℓ_k

    ℓ_t is the log-probability of all the actions in round t, A_t the advantage, H_t the policy's
    entropy, and box DiCE's magic box. Without the bonus, the agents soon steal every time, and
    then there is no choice left to shape.
    """

    entropy_bonus: Annotated[Scalar, Setting("Reward for a nat of entropy, each round.", 0)] = (
        eqx.field(default=0.2, converter=as_scalar, kw_only=True)
    )
    shaping_decay: Annotated[
        Scalar, Setting("Times the discount, an action's decay with each round.", 0, 1)
    ] = eqx.field(default=0.9, converter=as_scalar, kw_only=True)

    def policy_loss(self, experience: Experience) -> Scalar:
        play, role, values = experience.play, experience.role, experience.values
        sampled = self.estimator
        if not (isinstance(sampled, Sampled) and isinstance(play, Episodes)) or values is None:
            raise SettingError("learner.kind", "SmallBatchPOLA needs sampled play and a critic")
        discount, decay = sampled.discount, sampled.discount * self.shaping_decay

        played = jax.vmap(play.log_probability)(play.log_policy, jnp.arange(len(play.log_policy)))
        # The agent's own term must come from `experience.log_policy`, which is differentiated.
        joint = played.sum(0) - played[role] + play.log_probability(experience.log_policy, role)
        earlier = decay * maths.earlier_sums(joint, decay)
        weights = maths.magic_box(earlier + joint) - maths.magic_box(earlier)
        advantages = maths.advantages(play.rewards[role], values, discount, sampled.gae_lambda)
        gains = weights * advantages + self.entropy_bonus * play.entropy(experience.log_policy)
        return -jnp.where(play.live[:-1], gains, 0).sum(0).mean()


class AdaptiveInnerRate(Hook):
    """Adjusts POLA's inner rate, so that the imagined co-player moves by about `inner_kl`.

    No fixed rate does well. How far a step moves a network's policy changes as it trains: too
    short a step shapes nothing, and too long a step imagines a co-player that plays nonsense.
    """

    inner_kl: Annotated[Scalar, Setting("The divergence to aim at.", 1e-9)] = eqx.field(
        default=0.1, converter=as_scalar
    )
    factor: Annotated[Scalar, Setting("Each change multiplies or divides the rate by it.", 1)] = (
        eqx.field(default=1.02, converter=as_scalar)
    )

    def start(self, now: Snapshot) -> Snapshot:
        if not isinstance(now.rule, POLA):
            raise SettingError("kind", "AdaptiveInnerRate needs POLA")
        return now

    def change(self, now: Snapshot) -> Snapshot:
        moved_too_far = now.scores["inner_kl"].mean() > self.inner_kl
        factor = jnp.where(moved_too_far, 1 / self.factor, self.factor)
        return eqx.tree_at(lambda now: now.rule.inner_rate, now, now.rule.inner_rate * factor)

    def measure(self, now: Snapshot) -> dict[str, ArrayLike]:
        return {"inner_rate": now.rule.inner_rate}
