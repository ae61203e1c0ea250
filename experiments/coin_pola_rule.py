"""The rule of the experiment `coin_pola`."""

from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp

from pola_eqx import (
    POLA,
    Episodes,
    Experience,
    Sampled,
    Scalar,
    Setting,
    SettingError,
    as_scalar,
    maths,
)


class SmallBatchPOLA(POLA):
    """POLA's update, on a loss that needs fewer episodes than the published one.

    Loaded DiCE weights round t by γ^t, so it learns little from late rounds. This loss counts
    every round alike, and discounts each earlier action by its distance from that round:

        L = -Σ_t ([box(c_t + ℓ_t) - box(c_t)] A_t + entropy_bonus H_t),  c_t = Σ_{k<t} γ^(t-k) ℓ_k

    ℓ_t is the log-probability of all the actions in round t, and H_t the policy's entropy. Without
    the bonus, the agents soon steal every time, and then there is no choice left to shape.
    """

    entropy_bonus: Annotated[Scalar, Setting("Reward for a nat of entropy, each round.", 0)] = (
        eqx.field(default=0.2, converter=as_scalar, kw_only=True)
    )

    def policy_loss(self, experience: Experience) -> Scalar:
        play, role, values = experience.play, experience.role, experience.values
        sampled = self.estimator
        if not (isinstance(sampled, Sampled) and isinstance(play, Episodes)) or values is None:
            raise SettingError("learner.kind", "SmallBatchPOLA needs sampled play and a critic")
        discount = sampled.discount

        played = jax.vmap(play.log_probability)(play.log_policy, jnp.arange(len(play.log_policy)))
        joint = played.sum(0) - played[role] + play.log_probability(experience.log_policy, role)
        earlier = discount * maths.earlier_sums(joint, discount)
        weights = maths.magic_box(earlier + joint) - maths.magic_box(earlier)
        advantages = maths.advantages(play.rewards[role], values, discount, sampled.gae_lambda)
        gains = weights * advantages + self.entropy_bonus * play.entropy(experience.log_policy)
        return -jnp.where(play.live[:-1], gains, 0).sum(0).mean()
