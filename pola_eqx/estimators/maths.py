"""The formulas of POLA-DiCE (Zhao et al., 2022), as pure functions of arrays.

The episode axis comes last. With the short action axis there, a CPU is several times slower.
"""

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from pola_eqx.core.settings import Scalar
from pola_eqx.games.chain import precise_product

# Up to this many rounds, sums over them are one product with a rounds × rounds matrix, which
# compiles far faster than the derivatives of a scan. Beyond it they are scans, which grow linearly.
MAX_ROUNDS_BY_MATRIX = 128


def magic_box(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """exp(x - sg(x)): equal to 1, with the derivatives of a likelihood ratio (Foerster, 2018)."""
    return jnp.exp(x - stop_gradient(x))


def mixed_rewards(
    rewards: Float[Array, "agent *rest"], prosociality: Scalar | None
) -> Float[Array, "agent *rest"]:
    """(1 - w) r_i + w mean_{j≠i} r_j, where w is the `prosociality`. Without one, r itself."""
    if prosociality is None:
        return rewards
    of_co_players = (rewards.sum(0, keepdims=True) - rewards) / (len(rewards) - 1)
    return (1 - prosociality) * rewards + prosociality * of_co_players


def discounted_returns(
    terms: Float[Array, "round episode"], discount: Scalar
) -> Float[Array, "round episode"]:
    """S_t = sum_{k>=t} discount^(k-t) terms_k."""
    if len(terms) > MAX_ROUNDS_BY_MATRIX:
        return terms + discount * _scanned_sums(terms, discount, reverse=True)
    rounds = jnp.arange(len(terms), dtype=terms.dtype)
    return precise_product(jnp.triu(discount ** jnp.abs(rounds[None, :] - rounds[:, None])), terms)


def earlier_sums(
    terms: Float[Array, "round episode"], decay: Scalar
) -> Float[Array, "round episode"]:
    """S_t = sum_{k<t} decay^(t-k-1) terms_k."""
    if len(terms) > MAX_ROUNDS_BY_MATRIX:
        return _scanned_sums(terms, decay)
    rounds = jnp.arange(len(terms), dtype=terms.dtype)
    lags = jnp.maximum(rounds[:, None] - rounds[None, :] - 1, 0)
    return precise_product(jnp.tril(decay**lags, -1), terms)


def advantages(
    rewards: Float[Array, "round episode"],
    values: Float[Array, "round+1 episode"],
    discount: Scalar,
    gae_lambda: Scalar,
) -> Float[Array, "round episode"]:
    """A_t = sum_k (γλ)^(k-t) (r_k + γ V_{k+1} - V_k) (Schulman, 2016). No gradient reaches V."""
    values = stop_gradient(values)
    errors = rewards + discount * values[1:] - values[:-1]
    return discounted_returns(errors, discount * gae_lambda)


def critic_errors(
    rewards: Float[Array, "round episode"],
    values: Float[Array, "round+1 episode"],
    discount: Scalar,
) -> Float[Array, "round episode"]:
    """sg(R_t) - V_t, where the return R_t is bootstrapped from the last value."""
    returns = discounted_returns(jnp.concatenate([rewards, stop_gradient(values[-1:])]), discount)
    return returns[:-1] - values[:-1]


def dice_loss(
    log_probs: Float[Array, "round episode"],
    rewards: Float[Array, "round episode"],
    discount: Scalar,
) -> Scalar:
    """-mean_B sum_t γ^t box(c_t) r_t, with c_t the joint log-probability up to round t."""
    return -_discounted_mean(magic_box(_cumsum(log_probs)) * rewards, discount)


def loaded_dice_loss(
    log_probs: Float[Array, "round episode"],
    advantages: Float[Array, "round episode"],
    discount: Scalar,
) -> Scalar:
    """-mean_B sum_t γ^t [box(c_t) - box(c_t - ℓ_t)] A_t (Farquhar, 2019). Its value is 0."""
    cumulative = _cumsum(log_probs)
    weights = magic_box(cumulative) - magic_box(cumulative - log_probs)
    return -_discounted_mean(weights * advantages, discount)


def clipped_surrogate(
    ratio: Float[Array, "*shape"], advantages: Float[Array, "*shape"], clip: Scalar
) -> Float[Array, "*shape"]:
    """min(ρ A, clip(ρ, 1 - ε, 1 + ε) A), which PPO ascends (Schulman, 2017)."""
    return jnp.minimum(ratio * advantages, jnp.clip(ratio, 1 - clip, 1 + clip) * advantages)


def _cumsum(terms: Float[Array, "round episode"]) -> Float[Array, "round episode"]:
    if len(terms) > MAX_ROUNDS_BY_MATRIX:
        return terms + _scanned_sums(terms, jnp.ones((), terms.dtype))
    return precise_product(jnp.tri(len(terms), dtype=terms.dtype), terms)


def _scanned_sums(
    terms: Float[Array, "round episode"], decay: Scalar, reverse: bool = False
) -> Float[Array, "round episode"]:
    """Sum the decayed terms before each round, or with `reverse` those after it."""
    zeros = jnp.zeros_like(decay * terms[0])
    _, sums = jax.lax.scan(lambda s, term: (term + decay * s, s), zeros, terms, reverse=reverse)
    return sums


def _discounted_mean(terms: Float[Array, "round episode"], discount: Scalar) -> Scalar:
    discounts = discount ** jnp.arange(len(terms), dtype=terms.dtype)
    return (discounts[:, None] * terms).sum(0).mean()
