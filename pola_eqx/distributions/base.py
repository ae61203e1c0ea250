"""The interface of an action distribution."""

import abc

from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from pola_eqx.core.checking import describe
from pola_eqx.core.settings import Configured, Scalar
from pola_eqx.errors import AxisError

Parameters = Float[Array, " parameter"]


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

    def outputs_for(self, action: PyTree) -> Float[Array, " output"]:
        """What a scripted strategy returns in order to take one action for certain.

        Args:
            action: That action, as the game is to be given it. One beyond a bound stands for that.

        Returns:
            A policy's outputs.

        Raises:
            NotImplementedError: If a subclass does not define it. Only scripted strategies ask.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define outputs_for")


def checked_mask(distribution: Distribution, mask: object, size: int) -> Bool[Array, " {size}"]:
    """`mask`, or a short error if it is not `size` flags."""
    if not isinstance(mask, Array) or mask.shape != (size,):
        raise AxisError(
            f"action_masks must give each seat {size} flags for its "
            f"{type(distribution).__name__}, got {describe(mask)}"
        )
    return mask.astype(bool)
