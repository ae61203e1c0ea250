"""Observations stored as row numbers, and the table look-up that replays a network on them.

A batch of the prisoner's dilemma has thousands of decisions, but only five observations. So a
memoryless network and its derivatives run on those five, and each decision reads its row.
"""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pola_eqx.core.axes import tree_broadcast
from pola_eqx.distributions.base import Distribution
from pola_eqx.networks.base import Network, prepare, remembers
from pola_eqx.networks.replay import step_episodes
from pola_eqx.networks.spaces import SHORT_TABLE, ObservationSpace, read_rows


class ObservationRows(eqx.Module):
    """Observations as indices into `space.listing`, so that none can lie outside it."""

    rows: Int[Array, "..."]
    space: ObservationSpace = eqx.field(static=True)

    def vectors(self) -> Float[Array, "... feature"]:
        """Return the observations themselves."""
        return jnp.take(self.space._listed(), self.rows, axis=0, mode="clip")


def can_replay(network: Network, space: ObservationSpace | None) -> bool:
    """Return True if `network`, or a batch of networks, can be replayed by look-up."""
    if space is None or space.listing is None or space.strides is None:
        return False
    return len(space.listing) <= SHORT_TABLE and not remembers(network)


def replay_by_lookup(
    network: Network, seen: ObservationRows, distribution: Distribution | None = None
) -> Float[Array, "output round episode"]:
    """Return the network's outputs along `seen`, or with a `distribution` its parameters."""
    listing, rows = seen.space._listed(), seen.rows
    # A network may give NaN for an observation that never came, which would spoil its gradient.
    is_row = rows[None] == jnp.arange(len(listing))[:, None, None]
    listing = jnp.where(is_row.any(axis=(1, 2))[:, None], listing, listing[rows[0, 0], None])

    network = prepare(network)
    memories = tree_broadcast(network.initial_memory(), len(listing))
    table = step_episodes(network, memories, listing)[1].T[:, :, None]
    if distribution is not None:
        table = distribution._batch_parameters(table, None)
    return read_rows(table[:, :, 0], rows)
