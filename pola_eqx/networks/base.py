"""The interface of a policy or a critic."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from pola_eqx.core.axes import replace_unchecked, same_shapes
from pola_eqx.core.checking import describe
from pola_eqx.core.interning import interned
from pola_eqx.core.overrides import Extensible, fallback
from pola_eqx.errors import AxisError
from pola_eqx.networks.context import Context, is_context, with_context
from pola_eqx.networks.spaces import ObservationSpace


class Network(Extensible):
    """A policy or a critic. It reads one agent's observations in one episode, a round at a time.

    A subclass defines `__call__`, and `initial_memory` if it remembers anything. To be made by
    `Population.create` or by an experiment file, its constructor takes
    `(observation_space, outputs, *, key)` and then any settings of its own.

    Every float array in it is trained, except those that it reads through
    `jax.lax.stop_gradient`. A field of type `AgentData` gives it its agent's own data, and a
    `Context` in its memory gives it a random key and its seat's action mask.
    """

    def __check_init__(self) -> None:
        for name, value in vars(self).items():
            if any(interned(leaf) is not leaf for leaf in jax.tree.leaves(value)):
                vars(self)[name] = jax.tree.map(interned, value)

    def initial_memory(self) -> PyTree[Array]:
        """Return its memory (hidden state, or carry) at the start of an episode.

        Returns:
            Any tree of arrays. The default is `None`, for a network without memory.
        """
        return None

    @fallback()
    def prepared(self) -> "Network":
        """Return a faster form of itself. It is called once before each batch of episodes.

        A subclass that overrides any method runs as it is, unless it defines this one too.

        Returns:
            An equivalent network, with any work that is the same in every round done ahead.
        """
        return self

    @abc.abstractmethod
    def __call__(
        self, memory: PyTree[Array], observation: Float[Array, " feature"]
    ) -> tuple[PyTree[Array], Float[Array, " output"]]:
        """Read one observation.

        Args:
            memory: The memory from the last call, or in the first round `initial_memory()`.
            observation: This round's observation.

        Returns:
            The next memory, and the outputs. A critic returns one value, and a policy what the
            game's `action_distribution` asks for. By default that is a logit for each action,
            where minus infinity rules the action out.
        """

    def _for_space(self, space: ObservationSpace | None) -> "Network":
        """Return a faster network that is equivalent on `space`, or without one on any input."""
        return self

    def _check_space(self, role: str, space: ObservationSpace) -> None:
        """Raise an `AxisError` if it would misread observations in `space`."""


class NetworkWrapper(Network):
    """A network that changes another's inputs or outputs."""

    policy: Network

    def initial_memory(self) -> PyTree[Array]:
        return self.policy.initial_memory()

    def _for_space(self, space: ObservationSpace | None) -> Network:
        return replace_unchecked(self, policy=prepare(self.policy, space))


def prepare(network: Network, space: ObservationSpace | None = None) -> Network:
    """Return the fastest form of `network`, for observations in `space` if that is known."""
    return network.prepared()._for_space(space)


def remembers(network: Network) -> bool:
    """Return True if a network, or a batch of them, has a memory or a `Context`."""
    memory = eqx.filter_eval_shape(type(network).initial_memory, network)
    return bool(jax.tree.leaves(memory, is_leaf=is_context))


def checked_call(
    network: Network, memory: PyTree[Array], observation: Array, context: Context | None
) -> tuple[PyTree[Array], Array]:
    """Call `network` for one round, with `context` in its memory, and check its result."""
    given = memory if context is None else with_context(memory, context)
    name, result = type(network).__name__, network(given, observation)
    is_pair = isinstance(result, tuple) and len(result) == 2
    if not (is_pair and eqx.is_array(result[1]) and result[1].ndim == 1):
        raise AxisError(
            f"{name} must return its memory and a vector of outputs, got {describe(result)}"
        )
    new_memory, outputs = with_context(result[0], Context()), result[1]
    if not same_shapes(memory, new_memory):
        raise AxisError(
            f"{name} must return a memory like that of initial_memory, which is "
            f"{describe(memory)}, got {describe(new_memory)}"
        )
    return jax.tree.map(_cast_like, memory, new_memory), jnp.asarray(outputs)


def _cast_like(old: Array | float, new: Array | float) -> Array | float:
    """Keep the carry's dtype, which float32 observations would widen from half precision."""
    return new.astype(old.dtype) if eqx.is_inexact_array(old) and eqx.is_array(new) else new  # pyright: ignore[reportAttributeAccessIssue]
