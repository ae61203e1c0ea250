"""The interface of an action distribution."""

import abc
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree, Shaped

from pola_eqx.core.checking import describe
from pola_eqx.core.overrides import claim, fallback
from pola_eqx.core.settings import Configured, Scalar
from pola_eqx.errors import AxisError

Parameters = Float[Array, " parameter"]
BatchParameters = Float[Array, "*agent parameter round episode"]
ByDecision = Float[Array, "*agent round episode"]

# The methods that play no part in drawing an action.
_MEASURES = "log_probability", "divergence", "entropy"


class Distribution(Configured):
    """What a game's actions are, and how a policy's outputs give chances to them.

    Write it for one decision of one agent: the library adds the batch. It is part of the compiled
    program, so its fields hold Python values, and no arrays.
    """

    @property
    @abc.abstractmethod
    def outputs(self) -> int:
        """How many numbers a policy returns."""

    @abc.abstractmethod
    def parameters(self, outputs: Float[Array, " output"], mask: PyTree[Array]) -> Parameters:
        """Turn a policy's outputs into what the other methods read.

        Args:
            outputs: What the policy returned.
            mask: This seat's part of `Game.action_masks`, or `None` if the game has no masks.

        Returns:
            A vector of finite numbers. A `Play` stores it as `log_policy`.
        """

    @abc.abstractmethod
    def sample(self, parameters: Parameters, key: PRNGKeyArray) -> PyTree[Array]:
        """Draw a sample. No derivative is taken through it.

        Args:
            parameters: What the method `parameters` returned.
            key: The source of chance.

        Returns:
            An array, or any tree of arrays.
        """

    def action(self, sample: PyTree[Array]) -> PyTree[Array]:
        """What the game is given for a sample.

        Args:
            sample: What the method `sample` returned.

        Returns:
            The action. By default, that is the sample itself.
        """
        return sample

    @abc.abstractmethod
    def log_probability(self, parameters: Parameters, sample: PyTree[Array]) -> Scalar:
        """How likely a sample's action is.

        Args:
            parameters: What the method `parameters` returned.
            sample: What the method `sample` returned, perhaps under other parameters.

        Returns:
            The logarithm of its probability or density, differentiable twice in `parameters`.
        """

    @abc.abstractmethod
    def divergence(self, first: Parameters, second: Parameters) -> Scalar:
        """How far apart two distributions are.

        Args:
            first: The parameters of p.
            second: The parameters of q, under the same mask.

        Returns:
            KL(p || q), in nats.
        """

    @abc.abstractmethod
    def entropy(self, parameters: Parameters) -> Scalar:
        """How random the action is.

        Args:
            parameters: What the method `parameters` returned.

        Returns:
            The entropy, in nats. That of a density may be negative.
        """

    @fallback(survives=_MEASURES)
    def outputs_for(self, action: PyTree) -> Float[Array, " output"]:
        """What a scripted strategy returns in order to take one action for certain.

        Args:
            action: That action, as the game is to be given it. One beyond a bound stands for that.

        Returns:
            A policy's outputs.

        Raises:
            NotImplementedError: If a subclass does not define it, or has changed how actions are
                drawn since a class did. Only scripted strategies ask.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define outputs_for")

    def _draw(
        self, outputs: Float[Array, " output"], mask: PyTree[Array], key: PRNGKeyArray
    ) -> PyTree[Array]:
        """Sample the action that the game is given for a policy's outputs."""
        return self.action(self.sample(self.parameters(outputs, mask), key))

    # The methods above for a whole batch. Parameters come before the round and the episode, and
    # the axes of samples and masks after them.

    @fallback(survives=_MEASURES)
    def _batch_parameters(
        self, outputs: Float[Array, "*agent output round episode"], masks: PyTree[Array]
    ) -> BatchParameters:
        return _for_each(self.parameters, outputs, in_axes=(1, 0), out_axis=1)(outputs, masks)

    @fallback()
    def _batch_log_probability(
        self, parameters: BatchParameters, samples: PyTree[Array]
    ) -> ByDecision:
        return _for_each(self.log_probability, parameters, in_axes=(1, 0))(parameters, samples)

    @fallback()
    def _batch_divergence(self, first: BatchParameters, second: BatchParameters) -> ByDecision:
        return _for_each(self.divergence, first, in_axes=(1, 1))(first, second)

    @fallback()
    def _batch_entropy(self, parameters: BatchParameters) -> ByDecision:
        return _for_each(self.entropy, parameters, in_axes=(1,))(parameters)

    @fallback(survives=(*_MEASURES, "outputs", "parameters", "action"))
    def _batch_noise(
        self, rounds: int, agents: int, episodes: int, key: PRNGKeyArray
    ) -> Shaped[Array, "round agent noise episode"]:
        """All the chance behind a batch's actions: by default, a key for each decision."""
        typed_key = key if key.ndim == 0 else jax.random.wrap_key_data(key)
        return jax.random.split(typed_key, (rounds, agents, 1, episodes))

    @fallback(survives=(*_MEASURES, "outputs", "parameters", "action"))
    def _sample_with(self, parameters: Parameters, noise: Shaped[Array, " noise"]) -> PyTree[Array]:
        return self.sample(parameters, noise[0])

    @fallback(survives=_MEASURES)
    def _round_samples(
        self,
        outputs: Float[Array, "agent output episode"],
        masks: PyTree[Shaped[Array, "agent episode ..."]],
        noise: Shaped[Array, "agent noise episode"],
    ) -> PyTree[Shaped[Array, "agent episode ..."]]:
        """One round's samples, through which no derivative passes."""

        def sample(outputs: Array, mask: PyTree[Array], noise: Array) -> PyTree[Array]:
            return self._sample_with(self.parameters(outputs, mask), noise)

        each = jax.vmap(jax.vmap(sample, in_axes=(1, 0, 1)))
        return each(jax.lax.stop_gradient(outputs), masks, noise)

    @property
    @claim(survives=(*_MEASURES, "outputs", "parameters", "sample"), otherwise=False)
    def _samples_are_actions(self) -> bool:
        return True


def checked_mask(distribution: Distribution, mask: object, size: int) -> Bool[Array, " {size}"]:
    """`mask`, or a short error if it is not `size` flags."""
    if not isinstance(mask, Array) or mask.shape != (size,):
        raise AxisError(
            f"action_masks must give each seat {size} flags for its "
            f"{type(distribution).__name__}, got {describe(mask)}"
        )
    return mask.astype(bool)


def _for_each(
    method: Callable[..., Any], like: BatchParameters, in_axes: tuple[int, ...], out_axis: int = 0
) -> Callable[..., Any]:
    """`method` over rounds and episodes, which are at `in_axes`, and over any axes before."""
    mapped = jax.vmap(jax.vmap(method, in_axes, out_axis), in_axes, out_axis)
    for _ in like.shape[:-3]:
        mapped = jax.vmap(mapped)
    return mapped
