"""The formulas of POLA-DiCE (Zhao et al., 2022), as pure functions of arrays."""

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Int

from pola_eqx.settings import Scalar


def magic_box(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """exp(x - sg(x)): equal to 1, with the derivatives of a likelihood ratio (Foerster, 2018)."""
    return jnp.exp(x - stop_gradient(x))


def discounted_sums(
    terms: Float[Array, "round episode"], discount: Scalar, tail: Float[Array, " episode"]
) -> Float[Array, "round episode"]:
    """S_t = terms_t + discount * S_{t+1}, from S_T = tail."""

    def add(later: Array, term: Array) -> tuple[Array, Array]:
        total = term + discount * later
        return total, total

    return jax.lax.scan(add, tail, terms, reverse=True)[1]


def advantages(
    rewards: Float[Array, "round episode"],
    values: Float[Array, "round+1 episode"],
    discount: Scalar,
    gae_lambda: Scalar,
) -> Float[Array, "round episode"]:
    """A_t = sum_k (γλ)^(k-t) (r_k + γ V_{k+1} - V_k) (Schulman, 2016). No gradient reaches V."""
    values = stop_gradient(values)
    errors = rewards + discount * values[1:] - values[:-1]
    return discounted_sums(errors, discount * gae_lambda, jnp.zeros_like(values[-1]))


def critic_errors(
    rewards: Float[Array, "round episode"],
    values: Float[Array, "round+1 episode"],
    discount: Scalar,
) -> Float[Array, "round episode"]:
    """sg(R_t) - V_t, where the return R_t is bootstrapped from the last value."""
    return discounted_sums(rewards, discount, stop_gradient(values[-1])) - values[:-1]


def dice_loss(
    log_probs: Float[Array, "round episode"],
    rewards: Float[Array, "round episode"],
    discount: Scalar,
) -> Scalar:
    """-mean_B sum_t γ^t box(c_t) r_t, with c_t the joint log-probability up to round t."""
    return -_discounted_mean(magic_box(jnp.cumsum(log_probs, axis=0)) * rewards, discount)


def loaded_dice_loss(
    log_probs: Float[Array, "round episode"],
    advantages: Float[Array, "round episode"],
    discount: Scalar,
) -> Scalar:
    """-mean_B sum_t γ^t [box(c_t) - box(c_t - ℓ_t)] A_t (Farquhar, 2019). Its value is 0."""
    so_far = jnp.cumsum(log_probs, axis=0)
    weights = magic_box(so_far) - magic_box(so_far - log_probs)
    return -_discounted_mean(weights * advantages, discount)


def log_prob(
    logits: Float[Array, "*batch action"], actions: Int[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """log π(action)."""
    # A mask, because the derivative of a gather is a scatter, which is slow.
    chosen = jax.nn.one_hot(actions, logits.shape[-1], dtype=bool)
    return jnp.where(chosen, jax.nn.log_softmax(logits), 0).sum(-1)


def kl_divergence(
    from_logits: Float[Array, "*batch action"], to_logits: Float[Array, "*batch action"]
) -> Float[Array, "*batch"]:
    """KL(from || to). Taken from logits, it stays finite when a probability rounds to 0 or 1."""
    log_from, log_to = jax.nn.log_softmax(from_logits), jax.nn.log_softmax(to_logits)
    return (jnp.exp(log_from) * (log_from - log_to)).sum(-1)


def entropy(logits: Float[Array, "*batch action"]) -> Float[Array, "*batch"]:
    """The entropy of the action distribution, in nats."""
    log_probs = jax.nn.log_softmax(logits)
    return -(jnp.exp(log_probs) * log_probs).sum(-1)


def _discounted_mean(terms: Float[Array, "round episode"], discount: Scalar) -> Scalar:
    discounts = discount ** jnp.arange(len(terms), dtype=terms.dtype)
    return (discounts[:, None] * terms).sum(0).mean()
