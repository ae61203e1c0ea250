"""Formulas on the log-probabilities of discrete actions, which stay finite at 0 and 1."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

# The log-probability of an action that is ruled out. Minus infinity would make 0 × log 0 a NaN.
LOG_ZERO = -1e9


@jax.custom_jvp
def floored(log_probs: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`log_probs`, with `LOG_ZERO` in place of anything lower."""
    return jnp.maximum(log_probs, LOG_ZERO)


# Derivatives pass unchanged, as they would for a logit of `LOG_ZERO`, and so cost nothing.
floored.defjvps(lambda tangent, *_: tangent)


def log_softmax(logits: Float[Array, "*shape"], axis: int) -> Float[Array, "*shape"]:
    """Log-probabilities, which are finite even where a logit is minus infinity."""
    return floored(jax.nn.log_softmax(logits, axis=axis))


def select_action(
    by_action: Float[Array, "*agent action round episode"],
    actions: Int[Array, "*agent round episode"],
) -> Float[Array, "*agent round episode"]:
    """The entry of the action that was taken, such as its log-probability."""
    # A mask, because the derivative of a gather is a scatter, which is slow.
    chosen = jax.nn.one_hot(actions, by_action.shape[-3], dtype=bool, axis=-3)
    return jnp.where(chosen, by_action, 0).sum(-3)


def kl_divergence(
    log_p: Float[Array, "action round episode"], log_q: Float[Array, "action round episode"]
) -> Float[Array, "round episode"]:
    """KL(p || q). Taken from logarithms, it stays finite when a probability rounds to 0 or 1."""
    return (jnp.exp(log_p) * (floored(log_p) - floored(log_q))).sum(0)


def fine_kl_divergence(
    log_p: Float[Array, "action round episode"], log_q: Float[Array, "action round episode"]
) -> Float[Array, "round episode"]:
    """KL(p || q) in a slower form, in which float32 resolves the 1e-8 of a stopping rule."""
    # Adding the sum of q - p, which is zero, makes each term second order in the gap.
    gap, p = floored(log_q) - floored(log_p), jnp.exp(log_p)
    q_less_p = jnp.where(gap < 1, p * jnp.expm1(jnp.minimum(gap, 2)), jnp.exp(log_q) - p)
    return (q_less_p - p * gap).sum(0)


def entropy(
    log_policy: Float[Array, "*agent action round episode"],
) -> Float[Array, "*agent round episode"]:
    """The entropy of the action distribution, in nats."""
    return -(jnp.exp(log_policy) * floored(log_policy)).sum(-3)
