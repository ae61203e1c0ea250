"""Replaying a network without memory by running it once on each observation that there is.

A batch of the prisoner's dilemma has thousands of decisions, but only five observations. So the
network and its derivatives run on those five, and each decision reads its row of the results.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from pola_eqx.core.axes import tree_broadcast
from pola_eqx.distributions.base import Distribution
from pola_eqx.networks.base import Network, prepare, remembers
from pola_eqx.networks.replay import step_episodes
from pola_eqx.networks.spaces import SHORT_TABLE, ObservationSpace, read_rows, row_number


def can_replay(network: Network, space: ObservationSpace | None) -> bool:
    """Whether `network`, or a batch of networks, can be replayed in this way."""
    if space is None or space.listing is None or space.strides is None:
        return False
    return len(space.listing) <= SHORT_TABLE and not remembers(network)


def replay_outputs(
    network: Network,
    observations: Shaped[Array, "round episode feature"],
    space: ObservationSpace,
    distribution: Distribution | None = None,
) -> Float[Array, "output round episode"]:
    """The network's outputs along `observations`, or with a `distribution` its parameters."""
    listing = jnp.array(space.listing, dtype=float)
    rows = row_number(space, observations)
    # A network may give NaN for an observation that never came, which would spoil its gradient.
    is_row = rows[None] == jnp.arange(len(listing))[:, None, None]
    listing = jnp.where(is_row.any(axis=(1, 2))[:, None], listing, listing[rows[0, 0], None])

    network = prepare(network)
    _, outputs = step_episodes(
        network, tree_broadcast(network.initial_memory(), len(listing)), listing
    )
    table = outputs.T[:, :, None]
    if distribution is not None:
        table = distribution._batch_parameters(table, None)
    return read_rows(table[:, :, 0], rows)
