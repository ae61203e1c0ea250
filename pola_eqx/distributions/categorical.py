"""One action out of several."""

from typing import Annotated

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree, Shaped

from pola_eqx.core.settings import Scalar, Setting
from pola_eqx.distributions import log_probs
from pola_eqx.distributions.base import (
    BatchParameters,
    ByDecision,
    Distribution,
    Parameters,
    checked_mask,
)


class Categorical(Distribution):
    """An action is a whole number from 0 to `count` - 1, and a policy returns a logit for each.

    The parameters are the log-probabilities. A mask has a flag for each action, which is true if
    it is allowed. A seat that is allowed nothing has no choice, and the game is given a 0.
    """

    count: Annotated[int, Setting("Number of actions.", 1)]

    @property
    def outputs(self) -> int:
        return self.count

    def parameters(self, outputs: Float[Array, " output"], mask: PyTree[Array]) -> Parameters:
        if mask is not None:
            outputs = _masked_logits(outputs, checked_mask(self, mask, self.count), axis=0)
        return log_probs.log_softmax(outputs, axis=0)

    def sample(self, parameters: Parameters, key: PRNGKeyArray) -> Int[Array, ""]:
        return jax.random.categorical(key, parameters)

    def log_probability(self, parameters: Parameters, sample: Int[Array, ""]) -> Scalar:
        return jnp.where(jnp.arange(self.count) == sample, parameters, 0).sum()

    def divergence(self, first: Parameters, second: Parameters) -> Scalar:
        return (jnp.exp(first) * (first - second)).sum()

    def entropy(self, parameters: Parameters) -> Scalar:
        return -(jnp.exp(parameters) * parameters).sum()

    def outputs_for(self, action: Int[ArrayLike, ""]) -> Float[Array, " output"]:
        is_taken = jnp.arange(self.count) == jnp.clip(action, 0, self.count - 1)
        return jnp.where(is_taken, 0, log_probs.LOG_ZERO).astype(float)

    # On whole arrays, which is faster to trace and to run than mapping the methods above.

    def _batch_parameters(
        self, outputs: Float[Array, "*agent output round episode"], masks: PyTree[Array]
    ) -> BatchParameters:
        if masks is not None:
            outputs = _masked_logits(outputs, jnp.moveaxis(masks, -1, -3), axis=-3)
        return log_probs.log_softmax(outputs, axis=outputs.ndim - 3)

    def _batch_log_probability(
        self, parameters: BatchParameters, samples: PyTree[Array]
    ) -> ByDecision:
        return log_probs.select_action(parameters, samples)

    def _batch_divergence(self, first: BatchParameters, second: BatchParameters) -> ByDecision:
        return log_probs.kl_divergence(first, second)

    def _batch_entropy(self, parameters: BatchParameters) -> ByDecision:
        return log_probs.entropy(parameters)

    def _batch_noise(
        self, rounds: int, agents: int, episodes: int, key: PRNGKeyArray
    ) -> Shaped[Array, "round agent noise episode"]:
        return jax.random.gumbel(key, (rounds, agents, self.outputs, episodes))

    def _sample_with(self, parameters: Parameters, noise: Shaped[Array, " noise"]) -> PyTree[Array]:
        return jnp.argmax(parameters + noise)

    def _round_samples(
        self,
        outputs: Float[Array, "agent output episode"],
        masks: PyTree[Shaped[Array, "agent episode ..."]],
        noise: Shaped[Array, "agent noise episode"],
    ) -> PyTree[Shaped[Array, "agent episode ..."]]:
        if masks is not None:
            outputs = _masked_logits(outputs, jnp.moveaxis(masks, -1, 1), axis=1)
            outputs -= outputs.max(1, keepdims=True)  # beside `LOG_ZERO`, the noise would round off
        return jnp.argmax(outputs + noise, axis=1)


def allowed_actions(mask: Bool[Array, "*shape"], axis: int) -> Bool[Array, "*shape"]:
    """`mask`, with action 0 allowed wherever no action is."""
    is_first = jax.lax.broadcasted_iota(int, mask.shape, axis % mask.ndim) == 0
    return mask | (is_first & ~mask.any(axis, keepdims=True))


def _masked_logits(
    logits: Float[Array, "*shape"], mask: Bool[Array, "*shape"], axis: int
) -> Float[Array, "*shape"]:
    """The game's mask outranks the policy, even one that rules out all that the game allows."""
    return jnp.where(allowed_actions(mask, axis), log_probs.floored(logits), -jnp.inf)


def describe_misfit(outputs: int, distribution: Distribution) -> str:
    """The end of a sentence about a policy that returns the wrong number of outputs."""
    if isinstance(distribution, Categorical):
        return f"{outputs} logits for {distribution.count} actions"
    name = type(distribution).__name__
    return f"{outputs} numbers, but the game's {name} actions need {distribution.outputs}"
