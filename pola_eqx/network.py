"""What games and agents agree on: the observations, and the networks that read them."""

import abc
import dataclasses

import equinox as eqx
import jax
from jaxtyping import Array, Float, PyTree

from pola_eqx.axes import repeat


@dataclasses.dataclass(frozen=True)
class ObservationSpace:
    """An agent observes a vector of `size` floats.

    A game with finitely many observations can number them, which is what a table needs:
    `observation @ strides` is then a distinct whole number below `count` for each one.
    """

    size: int
    count: int | None = None
    strides: tuple[int, ...] | None = dataclasses.field(default=None, repr=False)


class Network(eqx.Module):
    """Reads one agent's observations in one episode, a round at a time.

    As a policy it returns a logit for each action, and as a critic one value. Every float array
    in it is trained, except those that it reads through `jax.lax.stop_gradient`.
    """

    def initial_memory(self) -> PyTree[Array]:
        """What it remembers when an episode starts. By default, nothing."""
        return None

    @abc.abstractmethod
    def __call__(
        self, memory: PyTree[Array], observation: Float[Array, " feature"]
    ) -> tuple[PyTree[Array], Float[Array, " output"]]:
        """The next memory, and this round's outputs."""


def step_episodes(
    network: Network, memories: PyTree[Array], observations: Float[Array, "episode feature"]
) -> tuple[PyTree[Array], Float[Array, "episode output"]]:
    """One round of a batch of episodes."""
    # Recomputing a round is faster than storing its activations. Each derivative uses up one
    # checkpoint, and shaping takes two.
    step = jax.vmap(lambda memory, observation: network(memory, observation))
    return jax.checkpoint(jax.checkpoint(step, prevent_cse=False), prevent_cse=False)(
        memories, observations
    )


def replay(
    network: Network, observations: Float[Array, "round episode feature"]
) -> Float[Array, "round episode output"]:
    """The outputs of `network` along recorded episodes."""
    memories = repeat(network.initial_memory(), observations.shape[1])
    return jax.lax.scan(
        lambda memories, seen: step_episodes(network, memories, seen), memories, observations
    )[1]
