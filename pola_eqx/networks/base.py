"""What games and agents agree on: the observations, and the networks that read them."""

import abc
import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple, SupportsIndex

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree, Shaped, UInt32

from pola_eqx.core.axes import tree_broadcast
from pola_eqx.core.checking import describe
from pola_eqx.core.loops import remat
from pola_eqx.core.overrides import Extensible, bypassed_by
from pola_eqx.core.settings import checked_count
from pola_eqx.core.sharding import shard_episodes
from pola_eqx.distributions import batched
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.errors import AxisError
from pola_eqx.networks.context import Context, has_context, is_context, with_context
from pola_eqx.networks.layout import Layout, layout_of, unflatten

# Past this many observations, a table is of no use, and a game need not number them.
MAX_NUMBERED = 2**17
SHORT_TABLE = 64
# With so few episodes, a loop over rounds costs more than their arithmetic.
_FEW_EPISODES = 8


@dataclasses.dataclass(frozen=True, init=False)
class ObservationSpace:
    """What one agent observes in a round. Networks read it as one vector of floats.

    For an image or a dictionary of arrays, make the space with `ObservationSpace.like`.
    A game with finitely many observations can number them, which is what a table needs.

    Attributes:
        size: The length of the vector.
        count: How many different observations there are, if they are numbered.
        strides: The numbering: `observation @ strides` is a distinct whole number below `count`.
        listing: Every observation, in the order of their numbers. It is optional, and speeds
            networks up if there are far fewer observations than a batch has.
        layout: The name, shape and type of each array in the vector, as `like` sets them.
    """

    size: int
    count: int | None = None
    strides: tuple[int, ...] | None = dataclasses.field(default=None, repr=False)
    listing: tuple[tuple[float, ...], ...] | None = dataclasses.field(default=None, repr=False)
    layout: Layout | None = dataclasses.field(default=None, repr=False)

    def __init__(
        self,
        size: SupportsIndex,
        count: SupportsIndex | None = None,
        strides: Iterable | None = None,
        listing: Iterable | None = None,
        layout: Layout | None = None,
    ) -> None:
        # A space is part of the program, so it must hold plain, hashable values.
        if listing is not None and not isinstance(listing, tuple):
            listing = tuple(tuple(map(float, observation)) for observation in listing)
        vars(self).update(
            size=checked_count("size", size, minimum=0),
            count=None if count is None else checked_count("count", count),
            strides=None if strides is None else tuple(map(_plain_number, strides)),
            listing=listing,
            layout=layout,
        )

    @classmethod
    def like(cls, example: Any) -> "ObservationSpace":
        """The space of an image, or of a dictionary of arrays.

        Args:
            example: One seat's observation, of which only the shapes and types are read: an
                array, or a dictionary of arrays and such dictionaries. An image's axes are
                height, width and channel.

        Returns:
            A space whose vector holds all the numbers, in the order of the arrays' names.
        """
        layout = layout_of(example)
        return cls(sum(part.size for part in layout), layout=layout)

    def unflatten(self, observation: Float[Array, " {self.size}"]) -> PyTree[Array]:
        """Give an observation back the form that it had in the game.

        Args:
            observation: The vector that a network is called with.

        Returns:
            The image or the dictionary, with its shapes and types. A plain vector stays one.
        """
        return observation if self.layout is None else unflatten(self.layout, observation)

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
        row = row_number(self, observation)
        if self.listing is None or len(table) > SHORT_TABLE:
            return table[row]
        return read_rows(table.T, row)


def row_number(
    space: ObservationSpace, observations: Shaped[Array, "*batch feature"]
) -> Int[Array, "*batch"]:
    """The number that `space` gives each observation."""
    # At full precision, since accelerators may otherwise round a product to a few digits.
    strides = jnp.array(space.strides, dtype=float)
    return jnp.round(jnp.dot(observations, strides, precision="highest")).astype(int)


@jax.custom_jvp
def read_rows(
    table: Float[Array, "column row"], rows: Int[Array, "*batch"]
) -> Float[Array, "column *batch"]:
    """`table[:, rows]`, for a table with few rows."""
    return jnp.take(table, rows, axis=1, mode="clip")


@read_rows.defjvp
def _read_rows_jvp(given: tuple, tangents: tuple) -> tuple[Array, Array]:
    # As a product, since the transpose of a gather is a slow scatter.
    (table, rows), (tangent, _) = given, tangents
    one_hot = jax.nn.one_hot(rows, table.shape[1], dtype=tangent.dtype, axis=0)
    return read_rows(table, rows), jnp.tensordot(tangent, one_hot, 1, precision="highest")


class Network(Extensible):
    """A policy or a critic. It reads one agent's observations in one episode, a round at a time.

    A subclass defines `__call__`, and `initial_memory` if it remembers anything. To be made by
    `Population.create` or by an experiment file, its constructor takes
    `(observation_space, outputs, *, key)` and then any settings of its own.

    Every float array in it is trained, except those that it reads through
    `jax.lax.stop_gradient`. A field of type `AgentData` gives it its agent's own data, and a
    `Context` in its memory gives it a random key and its seat's action mask.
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
            The next memory, and the outputs. A critic returns one value, and a policy what the
            game's `action_distribution` asks for. By default that is a logit for each action,
            where minus infinity rules the action out.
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
    """Whether a network, or a batch of them, has a memory or a `Context`."""
    memory = eqx.filter_eval_shape(type(network).initial_memory, network)
    return bool(jax.tree.leaves(memory, is_leaf=is_context))


def step_episodes(
    network: Network,
    memories: PyTree[Array],
    observations: Shaped[Array, "episode feature"],
    contexts: Context | None = None,
) -> tuple[PyTree[Array], Float[Array, "episode output"]]:
    """One round of a batch of episodes. The arrays of `contexts` lead with the episode."""

    def step(
        memory: PyTree[Array], observation: Array, context: Context | None
    ) -> tuple[PyTree[Array], Array]:
        if not eqx.is_inexact_array(observation):
            observation = observation.astype(float)
        memory, outputs = checked_call(network, memory, observation, context)
        return memory, outputs.astype(float)  # losses keep full precision, whatever the weights'

    contexts = contexts if has_context(memories) else None
    # Recomputing a round is faster than storing its activations.
    return remat(jax.vmap(step))(memories, observations, contexts)


class Conditions(NamedTuple):
    """What one agent played under, beside its observations, and what a replay must restore.

    Attributes:
        masks: Its action masks, if the game has any.
        seeds: The source of its `Context.key` in each episode.
        memories: Its memories before the first round, if that did not start the episodes.
    """

    masks: PyTree[Shaped[Array, "round episode ..."]] = None
    seeds: UInt32[Array, " episode"] | None = None
    memories: PyTree[Shaped[Array, "episode ..."]] = None


_EPISODE_AXES = Conditions(masks=1, seeds=0, memories=0)  # pyright: ignore[reportArgumentType]


@eqx.filter_jit  # so that the replays of one update share a trace
def replay(
    network: Network,
    observations: Shaped[Array, "round episode feature"],
    space: ObservationSpace | None = None,
    conditions: Conditions | None = None,
) -> Float[Array, "round episode output"]:
    """The outputs of `network` along recorded episodes, whose observations lie in `space`."""
    conditions = conditions or Conditions()
    if conditions.seeds is None:
        conditions = conditions._replace(seeds=jnp.arange(observations.shape[1], dtype=jnp.uint32))

    def along(network: Network, observations: Array, conditions: Conditions) -> Array:
        network, (rounds, episodes, _) = prepare(network, space), observations.shape
        memories, contexts = conditions.memories, None
        if memories is None:
            memories = tree_broadcast(network.initial_memory(), episodes)
        if memories is None and episodes <= _FEW_EPISODES:
            _, outputs = step_episodes(network, None, jax.lax.collapse(observations, 0, 2))
            return outputs.reshape(rounds, episodes, -1)
        if has_context(memories):
            numbers = jnp.broadcast_to(jnp.arange(rounds)[:, None], (rounds, episodes))
            contexts = Context(conditions.masks, tree_broadcast(conditions.seeds, rounds), numbers)
        _, outputs = jax.lax.scan(
            lambda memories, given: step_episodes(network, memories, *given),
            memories,
            (observations, contexts),
        )
        return outputs

    return shard_episodes(
        along, network, (observations, conditions), in_axes=(1, _EPISODE_AXES), out_axes=1
    )


def replay_policy(
    policy: Network,
    observations: Shaped[Array, "round episode feature"],
    space: ObservationSpace | None = None,
    conditions: Conditions | None = None,
    distribution: Distribution | None = None,
) -> Float[Array, "parameter round episode"]:
    """The parameters along recorded episodes: by default, every action's log-probability."""
    outputs = jnp.moveaxis(replay(policy, observations, space, conditions), -1, 0)
    masks = None if conditions is None else conditions.masks
    return batched.parameters(distribution or Categorical(len(outputs)), outputs, masks)


def checked_call(
    network: Network, memory: PyTree[Array], observation: Array, context: Context | None
) -> tuple[PyTree[Array], Array]:
    """One round of one episode, with `context` in the memory for as long as the call lasts."""
    given = memory if context is None else with_context(memory, context)
    name, result = type(network).__name__, network(given, observation)
    is_pair = isinstance(result, tuple) and len(result) == 2
    if not (is_pair and eqx.is_array(result[1]) and result[1].ndim == 1):
        raise AxisError(
            f"{name} must return its memory and a vector of outputs, got {describe(result)}"
        )
    new_memory, outputs = with_context(result[0], Context()), result[1]
    if jax.tree.map(jnp.shape, memory) != jax.tree.map(jnp.shape, new_memory):
        raise AxisError(
            f"{name} must return a memory like that of initial_memory, which is "
            f"{describe(memory)}, got {describe(new_memory)}"
        )
    return jax.tree.map(_in_type_of, memory, new_memory), jnp.asarray(outputs)


def _in_type_of(old: Array | float, new: Array | float) -> Array | float:
    """Half-precision weights may start a memory that full-precision observations then widen."""
    return new.astype(old.dtype) if eqx.is_inexact_array(old) and eqx.is_array(new) else new  # pyright: ignore[reportAttributeAccessIssue]


def _plain_number(number: float | Array) -> float:
    return int(number) if number == int(number) else float(number)
