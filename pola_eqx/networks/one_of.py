"""Agents of different architectures on one agent axis."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from pola_eqx.core.axes import concatenate, static_signature, tree_broadcast, tree_index
from pola_eqx.networks.base import Network, prepare
from pola_eqx.networks.spaces import ObservationSpace


class OneOf(Network):
    """Holds a network of every architecture in the population, and answers with its own `choice`.

    The others are inert: they get no gradient, and nothing depends on them.
    """

    options: tuple[Network, ...]
    choice: Int[Array, "..."]

    @property
    def chosen(self) -> Network:
        """One agent's own network, for use outside compiled code."""
        return self.options[int(self.choice)]

    def initial_memory(self) -> tuple[PyTree[Array], ...]:
        return tuple(option.initial_memory() for option in self.options)

    def _for_space(self, space: ObservationSpace | None) -> Network:
        return OneOf(tuple(prepare(option, space) for option in self.options), self.choice)

    def _check_space(self, role: str, space: ObservationSpace) -> None:
        for option in self.options:
            option._check_space(role, space)

    def __call__(
        self, memory: tuple[PyTree[Array], ...], observation: Float[Array, " feature"]
    ) -> tuple[tuple[PyTree[Array], ...], Float[Array, " output"]]:
        results = [
            option(own, observation) for option, own in zip(self.options, memory, strict=True)
        ]
        memories, outputs = zip(*results, strict=True)
        # A critic of states, among critics of actions, gives every action the state's value.
        return memories, jax.lax.select_n(self.choice, *jnp.broadcast_arrays(*outputs))


class NoCritic(Network):
    """Stands in for a missing critic in a population where others have one."""

    def __call__(
        self, memory: None, observation: Float[Array, " feature"]
    ) -> tuple[None, Float[Array, "1"]]:
        return None, jnp.zeros(1)


def join_networks(groups: Sequence[Network], counts: Sequence[int]) -> Network:
    """Concatenate batches of `counts` networks, of any architectures."""
    signatures = [static_signature(tree_index(group, 0)) for group in groups]
    distinct = list(dict.fromkeys(signatures))
    if len(distinct) == 1:
        return concatenate(groups)

    def option(signature: object) -> Network:
        # Copies of real weights, since zeros could make a network's unused outputs NaN.
        filler = tree_index(groups[signatures.index(signature)], 0)
        return concatenate(
            [
                group if own == signature else tree_broadcast(filler, count)
                for group, own, count in zip(groups, signatures, counts, strict=True)
            ]
        )

    choices = np.repeat([distinct.index(signature) for signature in signatures], counts)
    return OneOf(tuple(map(option, distinct)), jnp.array(choices, dtype=jnp.int32))
