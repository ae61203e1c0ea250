"""What games and agents agree on: the observations, and the networks that read them."""

import abc
import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from pola_eqx.axes import repeat
from pola_eqx.loops import remat
from pola_eqx.sharding import shard_episodes

# Past this many observations, a table is of no use, and a game need not number them.
MAX_NUMBERED = 2**17
_SHORT_TABLE = 64


@dataclasses.dataclass(frozen=True)
class ObservationSpace:
    """An agent observes a vector of `size` floats.

    A game with finitely many observations can number them, which is what a table needs:
    `observation @ strides` is then a distinct whole number below `count` for each one. If they
    are far fewer than a batch's, `listing` may give them all in that order, to speed networks up.
    """

    size: int
    count: int | None = None
    strides: tuple[int, ...] | None = dataclasses.field(default=None, repr=False)
    listing: tuple[tuple[float, ...], ...] | None = dataclasses.field(default=None, repr=False)

    def look_up(
        self, table: Float[Array, "{self.count} column"], observation: Float[Array, " {self.size}"]
    ) -> Float[Array, " column"]:
        """The row of `table` that has the observation's number."""
        # Not a matrix product, which accelerators may round to a few digits.
        row = jnp.round((observation * jnp.array(self.strides, dtype=float)).sum()).astype(int)
        if self.listing is None or len(table) > _SHORT_TABLE:
            return table[row]
        # For a short table this beats a gather, whose derivative is a slow scatter.
        one_hot = jax.nn.one_hot(row, len(table), dtype=table.dtype)
        return jnp.dot(one_hot, table, precision="highest")


class Network(eqx.Module):
    """Reads one agent's observations in one episode, a round at a time.

    As a policy it returns a logit for each action, and as a critic one value. Every float array
    in it is trained, except those that it reads through `jax.lax.stop_gradient`.
    """

    def initial_memory(self) -> PyTree[Array]:
        """What it remembers when an episode starts. By default, nothing."""
        return None

    def prepared(self) -> "Network":
        """An equivalent network, with any work that is the same in every round done ahead."""
        return self

    @abc.abstractmethod
    def __call__(
        self, memory: PyTree[Array], observation: Float[Array, " feature"]
    ) -> tuple[PyTree[Array], Float[Array, " output"]]:
        """The next memory, and this round's outputs."""


def remembers(network: Network) -> bool:
    """Whether a network, or a batch of them, has a memory."""
    return bool(jax.tree.leaves(eqx.filter_eval_shape(type(network).initial_memory, network)))


def step_episodes(
    network: Network, memories: PyTree[Array], observations: Float[Array, "episode feature"]
) -> tuple[PyTree[Array], Float[Array, "episode output"]]:
    """One round of a batch of episodes."""
    # Recomputing a round is faster than storing its activations.
    step = jax.vmap(lambda memory, observation: network(memory, observation))
    return remat(step)(memories, observations)


@eqx.filter_jit  # so that the replays of one update share a trace
def replay(
    network: Network, observations: Float[Array, "round episode feature"]
) -> Float[Array, "round episode output"]:
    """The outputs of `network` along recorded episodes."""
    return shard_episodes(_replay, network, (observations,), in_axes=(1,), out_axes=1)


def _replay(
    network: Network, observations: Float[Array, "round episode feature"]
) -> Float[Array, "round episode output"]:
    network = network.prepared()
    memories = repeat(network.initial_memory(), observations.shape[1])
    return jax.lax.scan(
        lambda memories, seen: step_episodes(network, memories, seen), memories, observations
    )[1]


def replay_policy(
    policy: Network, observations: Float[Array, "round episode feature"]
) -> Float[Array, "action round episode"]:
    """The log-probability of every action along recorded episodes."""
    return jax.nn.log_softmax(jnp.moveaxis(replay(policy, observations), -1, 0), axis=0)
