"""Values that depend on the round, with a critic of any kind.

Where an episode ends at a fixed round, a state's value is mostly the number of rounds left. A
critic that cannot see the round infers it from anything that drifts, such as speed, and GAE then
rewards looking late. So the value of observation s in round t is taken to be

    V(s, t) = critic(s) + b_t

where b_t is the mean of G_t - critic(s_t) over the batch's other episodes, and G the return-to-go.
An episode's own actions thus have no part in its baseline.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from pola_eqx.core.settings import Scalar
from pola_eqx.estimators import maths


def rewards_net_of_clock(
    rewards: Float[Array, "round episode"],
    values: Float[Array, "round+1 episode"],
    live: Bool[Array, "round+1 episode"],
    discount: Scalar,
) -> Float[Array, "round episode"]:
    """Return r_t + γ b_{t+1} - b_t, with which the critic's own `values` have V's TD errors.

    If an episode was cut off, its return is unknown, and b is 0 for the whole batch.
    """
    errors = jnp.pad(maths.critic_errors(rewards, values, discount), ((0, 1), (0, 0)))
    other_episodes = jnp.maximum(live.sum(1, keepdims=True, dtype=float) - 1, 1)
    of_round = (errors.sum(1, keepdims=True) - errors) / other_episodes
    of_round = jnp.where(live & ~live[-1].any(), of_round, 0)
    return rewards + discount * of_round[1:] - of_round[:-1]
