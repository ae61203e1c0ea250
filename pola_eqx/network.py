"""What games and agents agree on: the observations, and the networks that read them."""

import abc
import dataclasses
from collections.abc import Iterable
from typing import SupportsIndex

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from pola_eqx import maths
from pola_eqx.axes import AxisError, repeat
from pola_eqx.checking import in_words
from pola_eqx.loops import remat
from pola_eqx.overrides import bypassed_by
from pola_eqx.settings import checked_count
from pola_eqx.sharding import shard_episodes

# Past this many observations, a table is of no use, and a game need not number them.
MAX_NUMBERED = 2**17
_SHORT_TABLE = 64


@dataclasses.dataclass(frozen=True, init=False)
class ObservationSpace:
    """What one agent observes in a round: a vector of floats.

    A game with finitely many observations can number them, which is what a table needs.

    Attributes:
        size: The length of the vector.
        count: How many different observations there are, if they are numbered.
        strides: The numbering: `observation @ strides` is a distinct whole number below `count`.
        listing: Every observation, in the order of their numbers. It is optional, and speeds
            networks up if there are far fewer observations than a batch has.
    """

    size: int
    count: int | None = None
    strides: tuple[int, ...] | None = dataclasses.field(default=None, repr=False)
    listing: tuple[tuple[float, ...], ...] | None = dataclasses.field(default=None, repr=False)

    def __init__(
        self,
        size: SupportsIndex,
        count: SupportsIndex | None = None,
        strides: Iterable | None = None,
        listing: Iterable | None = None,
    ) -> None:
        # A space is part of the program, so it must hold plain, hashable values.
        if listing is not None and not isinstance(listing, tuple):
            listing = tuple(tuple(map(float, observation)) for observation in listing)
        vars(self).update(
            size=checked_count("size", size, minimum=0),
            count=None if count is None else checked_count("count", count),
            strides=None if strides is None else tuple(map(_plain_number, strides)),
            listing=listing,
        )

    def look_up(
        self, table: Float[Array, "{self.count} column"], observation: Float[Array, " {self.size}"]
    ) -> Float[Array, " column"]:
        """Read a table by an observation.

        Args:
            table: A row for each observation, in the order of their numbers.
            observation: One observation.

        Returns:
            Its row.
        """
        # Not a matrix product, which accelerators may round to a few digits.
        row = jnp.round((observation * jnp.array(self.strides, dtype=float)).sum()).astype(int)
        if self.listing is None or len(table) > _SHORT_TABLE:
            return table[row]
        # For a short table this beats a gather, whose derivative is a slow scatter.
        one_hot = jax.nn.one_hot(row, len(table), dtype=table.dtype)
        return jnp.dot(one_hot, table, precision="highest")


class Network(eqx.Module):
    """A policy or a critic. It reads one agent's observations in one episode, a round at a time.

    A subclass defines `__call__`, and `initial_memory` if it remembers anything. To be made by
    `Population.create` or by an experiment file, its constructor takes
    `(observation_space, outputs, *, key)` and then any settings of its own.

    Every float array in it is trained, except those that it reads through
    `jax.lax.stop_gradient`. A field of type `AgentData` gives it its agent's own data.
    """

    def initial_memory(self) -> PyTree[Array]:
        """What it remembers when an episode starts.

        Returns:
            Any tree of arrays. The default is `None`, for a network without memory.
        """
        return None

    def prepared(self) -> "Network":
        """A shortcut, taken once before each batch of episodes.

        It is not taken for a subclass that replaces `__call__` or `initial_memory` alone.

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
            memory: What the last call returned, or in the first round `initial_memory()`.
            observation: This round's observation.

        Returns:
            The next memory, and the outputs. A policy returns a logit for each action, and may
            rule one out with minus infinity. A critic returns one value.
        """


class Tabulating(Network):
    """A prepared network that can work out ahead of time what each observation does to it."""

    @abc.abstractmethod
    def tabulated(self, space: ObservationSpace) -> Network:
        """A faster network that is equivalent on the observations that `space` lists."""


def prepare(network: Network, space: ObservationSpace | None = None) -> Network:
    """The fastest form of `network`, given the `space` of what it is about to see, if known."""
    if has_own_call(network):
        return network
    return tabulate(network.prepared(), space)


def has_own_call(network: Network) -> bool:
    """Whether a subclass has changed what the network does, unknown to its `prepared`."""
    return bool(bypassed_by("prepared", network, "__call__", "initial_memory"))


def tabulate(prepared: Network, space: ObservationSpace | None) -> Network:
    """`prepared.tabulated(space)`, where both allow it."""
    if space is None or space.listing is None or not isinstance(prepared, Tabulating):
        return prepared
    if bypassed_by("tabulated", prepared, "__call__"):
        return prepared
    return prepared.tabulated(space)


def remembers(network: Network) -> bool:
    """Whether a network, or a batch of them, has a memory."""
    return bool(jax.tree.leaves(eqx.filter_eval_shape(type(network).initial_memory, network)))


def step_episodes(
    network: Network, memories: PyTree[Array], observations: Float[Array, "episode feature"]
) -> tuple[PyTree[Array], Float[Array, "episode output"]]:
    """One round of a batch of episodes."""

    def step(memory: PyTree[Array], observation: Array) -> tuple[PyTree[Array], Array]:
        memory, outputs = _checked_call(network, memory, observation)
        return memory, outputs.astype(float)  # losses keep full precision, whatever the weights'

    # Recomputing a round is faster than storing its activations.
    return remat(jax.vmap(step))(memories, observations)


@eqx.filter_jit  # so that the replays of one update share a trace
def replay(
    network: Network,
    observations: Float[Array, "round episode feature"],
    space: ObservationSpace | None = None,
) -> Float[Array, "round episode output"]:
    """The outputs of `network` along recorded episodes, whose observations lie in `space`."""

    def along(network: Network, observations: Array) -> Array:
        network = prepare(network, space)
        memories = repeat(network.initial_memory(), observations.shape[1])
        _, outputs = jax.lax.scan(
            lambda memories, seen: step_episodes(network, memories, seen), memories, observations
        )
        return outputs

    return shard_episodes(along, network, (observations,), in_axes=(1,), out_axes=1)


def replay_policy(
    policy: Network,
    observations: Float[Array, "round episode feature"],
    space: ObservationSpace | None = None,
) -> Float[Array, "action round episode"]:
    """The log-probability of every action along recorded episodes."""
    return maths.log_softmax(jnp.moveaxis(replay(policy, observations, space), -1, 0), axis=0)


def _checked_call(
    network: Network, memory: PyTree[Array], observation: Array
) -> tuple[PyTree[Array], Array]:
    name, result = type(network).__name__, network(memory, observation)
    is_pair = isinstance(result, tuple) and len(result) == 2
    if not (is_pair and eqx.is_array(result[1]) and result[1].ndim == 1):
        raise AxisError(
            f"{name} must return its memory and a vector of outputs, got {in_words(result)}"
        )
    new_memory, outputs = result
    if jax.tree.map(jnp.shape, memory) != jax.tree.map(jnp.shape, new_memory):
        raise AxisError(
            f"{name} must return a memory like that of initial_memory, which is "
            f"{in_words(memory)}, got {in_words(new_memory)}"
        )
    return jax.tree.map(_in_type_of, memory, new_memory), jnp.asarray(outputs)


def _in_type_of(old: Array | float, new: Array | float) -> Array | float:
    """Half-precision weights may start a memory that full-precision observations then widen."""
    return new.astype(old.dtype) if eqx.is_inexact_array(old) and eqx.is_array(new) else new  # pyright: ignore[reportAttributeAccessIssue]


def _plain_number(number: float | Array) -> float:
    return int(number) if number == int(number) else float(number)
