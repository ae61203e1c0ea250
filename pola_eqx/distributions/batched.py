"""A distribution's methods, for every round and episode of a batch.

Parameters lead with their own axis, and samples and masks end with theirs. What a distribution
inherits from `Categorical` runs on whole arrays, which is faster to trace and to run.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, Shaped

from pola_eqx.core.overrides import defining_class
from pola_eqx.distributions import log_probs
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.categorical import Categorical, masked_logits


def is_categorical(distribution: Distribution, *methods: str) -> bool:
    """Whether the distribution has all of `methods` from `Categorical`."""
    return all(defining_class(type(distribution), name) is Categorical for name in methods)


def parameters(
    distribution: Distribution,
    outputs: Float[Array, "*agent output round episode"],
    masks: PyTree[Shaped[Array, "..."]],
) -> Float[Array, "*agent parameter round episode"]:
    """What a `Play` stores of a policy's outputs."""
    if is_categorical(distribution, "parameters"):
        if masks is not None:
            outputs = masked_logits(outputs, jnp.moveaxis(masks, -1, -3), axis=-3)
        return log_probs.log_softmax(outputs, axis=outputs.ndim - 3)
    return _for_each(distribution.parameters, outputs, in_axes=(1, 0), out_axis=1)(outputs, masks)


def draw_noise(
    distribution: Distribution, rounds: int, agents: int, episodes: int, key: PRNGKeyArray
) -> Shaped[Array, "round agent noise episode"]:
    """All the chance behind a batch's actions: Gumbel noise, or else one key for each decision."""
    if is_categorical(distribution, "sample"):
        return jax.random.gumbel(key, (rounds, agents, distribution.outputs, episodes))
    typed_key = key if key.ndim == 0 else jax.random.wrap_key_data(key)
    return jax.random.split(typed_key, (rounds, agents, 1, episodes))


def samples(
    distribution: Distribution,
    outputs: Float[Array, "agent output episode"],
    masks: PyTree[Shaped[Array, "agent episode ..."]],
    noise: Shaped[Array, "agent noise episode"],
) -> PyTree[Shaped[Array, "agent episode ..."]]:
    """One round's samples, through which no derivative passes."""
    if is_categorical(distribution, "sample", "parameters"):
        if masks is not None:
            outputs = masked_logits(outputs, jnp.moveaxis(masks, -1, 1), axis=1)
            outputs -= outputs.max(1, keepdims=True)  # beside `LOG_ZERO`, the noise would round off
        return jnp.argmax(outputs + noise, axis=1)

    def sample(outputs: Array, mask: PyTree[Array], noise: Array) -> PyTree[Array]:
        chances = distribution.parameters(outputs, mask)
        if is_categorical(distribution, "sample"):
            return jnp.argmax(chances + noise)
        return distribution.sample(chances, noise[0])

    each = jax.vmap(jax.vmap(sample, in_axes=(1, 0, 1)))
    return each(jax.lax.stop_gradient(outputs), masks, noise)


def log_probability(
    distribution: Distribution,
    parameters: Float[Array, "*agent parameter round episode"],
    samples: PyTree[Shaped[Array, "..."]],
) -> Float[Array, "*agent round episode"]:
    """That of each sample."""
    if is_categorical(distribution, "log_probability"):
        return log_probs.select_action(parameters, samples)
    return _for_each(distribution.log_probability, parameters, in_axes=(1, 0))(parameters, samples)


def divergence(
    distribution: Distribution,
    first: Float[Array, "parameter round episode"],
    second: Float[Array, "parameter round episode"],
) -> Float[Array, "round episode"]:
    """KL(first || second) at each decision."""
    if is_categorical(distribution, "divergence"):
        return log_probs.kl_divergence(first, second)
    return _for_each(distribution.divergence, first, in_axes=(1, 1))(first, second)


def entropy(
    distribution: Distribution, parameters: Float[Array, "*agent parameter round episode"]
) -> Float[Array, "*agent round episode"]:
    """That of each decision."""
    if is_categorical(distribution, "entropy"):
        return log_probs.entropy(parameters)
    return _for_each(distribution.entropy, parameters, in_axes=(1,))(parameters)


def _for_each(
    method: Callable[..., Any],
    like: Float[Array, "*agent parameter round episode"],
    in_axes: tuple[int, ...],
    out_axis: int = 0,
) -> Callable[..., Any]:
    """`method` over rounds and episodes, which are at `in_axes`, and over any axes before."""
    mapped = jax.vmap(jax.vmap(method, in_axes, out_axis), in_axes, out_axis)
    for _ in like.shape[:-3]:
        mapped = jax.vmap(mapped)
    return mapped
