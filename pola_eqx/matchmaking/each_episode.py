"""A co-player who is another agent in each episode of a batch."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from pola_eqx.agents.data import AgentData
from pola_eqx.core.axes import Batched, Index, tree_index, tree_where
from pola_eqx.networks.base import Network
from pola_eqx.networks.context import Context, with_context


class OneForEachEpisode(Network):
    """Answers as one of the first `count` of `networks`, which the episode's seed chooses.

    A seat's policy and critic see the same seed, in play and in replays, and so choose alike.
    """

    networks: Batched[Network, "choice"]
    count: Int[Array, ""]

    def initial_memory(self) -> tuple[Context, PyTree[Array], Array]:
        return Context(), self._network(0).initial_memory(), jnp.array(True)

    def __call__(
        self, memory: tuple[Context, PyTree[Array], Array], observation: Float[Array, " feature"]
    ) -> tuple[tuple[Context, PyTree[Array], Array], Float[Array, " output"]]:
        context, own_memory, is_first_round = memory
        seed = 0 if context.seed is None else context.seed.astype(int)
        network = self._network(seed % self.count)
        # A network may learn its first memory, and `initial_memory` could not know which plays.
        first = with_context(network.initial_memory(), context)
        own_memory, outputs = network(tree_where(is_first_round, first, own_memory), observation)
        return (context, own_memory, jnp.array(False)), outputs

    def _network(self, index: Index) -> Network:
        """Its data is the seat's, and so the same for every choice."""
        return jax.tree.map(
            lambda node: node if isinstance(node, AgentData) else tree_index(node, index),
            self.networks,
            is_leaf=lambda node: isinstance(node, AgentData),
        )
