"""A policy that begins each episode with what it remembers from earlier ones."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from pola_eqx.networks.base import NetworkWrapper
from pola_eqx.networks.context import Context, is_context


class Resumed(NetworkWrapper):
    """Starts `policy` from a random one of `memories`, which lead with an episode axis."""

    memories: PyTree[Array]

    def initial_memory(self) -> tuple[Context, PyTree[Array]]:
        return Context(), self.policy.initial_memory()

    def __call__(
        self, memory: tuple[Context, PyTree[Array]], observation: Float[Array, " feature"]
    ) -> tuple[tuple[Context, PyTree[Array]], Float[Array, " output"]]:
        context, own_memory = memory

        def restore(current: PyTree, saved: PyTree) -> PyTree:
            if is_context(current) or context.seed is None:
                return current
            drawn = jax.lax.stop_gradient(saved)[context.seed % len(saved)]
            return jnp.where(context.round == 0, drawn, current)

        own_memory = jax.tree.map(restore, own_memory, self.memories, is_leaf=is_context)
        own_memory, outputs = self.policy(own_memory, observation)
        return (context, own_memory), outputs
