"""A network's random key and its seat's action mask, passed in through its memory."""

import equinox as eqx
import jax
from jaxtyping import Array, Int, PRNGKeyArray, PyTree, Shaped, UInt32


class Context(eqx.Module):
    """A place in a network's memory, which the library fills before each round.

    Return `Context()` from `initial_memory`, alone or in a tuple with the rest of the memory, and
    return it again from `__call__`. As part of the memory, it also reaches a network that is
    inside another.

    Attributes:
        mask: This seat's part of `Game.action_masks`, or `None` if the game has no masks.
        seed: Tells this agent and this episode from the others.
        round: The number of the round in this batch.
        others: For a `Central` critic alone, the co-players' observations by role. Where the
            library only probes a network, one observation stands for them all.
    """

    mask: PyTree[Array] = None
    seed: UInt32[Array, "..."] | None = None
    round: Int[Array, "..."] | None = None
    others: Shaped[Array, "..."] | None = None

    @property
    def key(self) -> PRNGKeyArray:
        """A random key for dropout or noise, new for each agent, episode and round.

        A replay gives the keys that were used in play, and so the same log-probabilities.
        """
        if self.seed is None or self.round is None:  # a call that the library did not make
            return jax.random.key(0)
        return jax.random.fold_in(jax.random.key(self.seed), self.round)


def is_context(node: object) -> bool:
    """Serve as `is_leaf`, to keep a `Context` whole when a memory is flattened."""
    return isinstance(node, Context)


def has_context(memory: PyTree) -> bool:
    """Return True if a network with this memory asks for a `Context`."""
    return any(map(is_context, jax.tree.leaves(memory, is_leaf=is_context)))


def with_context(memory: PyTree, context: Context) -> PyTree:
    """Return `memory`, with `context` in the place of every `Context`."""
    return jax.tree.map(
        lambda node: context if is_context(node) else node, memory, is_leaf=is_context
    )
