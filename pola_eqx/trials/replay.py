"""Running a network along all that the shaper saw in a trial, with one memory throughout."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pola_eqx.core.axes import tree_broadcast
from pola_eqx.errors import AxisError
from pola_eqx.estimators.episodes import Episodes
from pola_eqx.networks.base import Network, prepare
from pola_eqx.networks.context import Context
from pola_eqx.networks.replay import step_episodes


def trial_log_policy(
    policy: Network, plays: Episodes
) -> Float[Array, "stage action round episode"]:
    """A policy's parameters at each of the shaper's decisions. `plays` are a trial's."""
    assert plays.distribution is not None
    masks = jax.tree.map(lambda mask: mask[:, 0, :-1], plays.masks)
    return plays.distribution._batch_parameters(jnp.moveaxis(_outputs(policy, plays), 3, 1), masks)


def trial_values(critic: Network, plays: Episodes) -> Float[Array, "stage round episode"]:
    """A critic's values at each of the shaper's decisions."""
    outputs = _outputs(critic, plays)
    if outputs.shape[3] != 1:
        raise AxisError(f"the critic returns {outputs.shape[3]} values in place of 1")
    return outputs[..., 0]


def _outputs(network: Network, plays: Episodes) -> Float[Array, "stage round episode output"]:
    assert plays.seeds is not None
    network, seen = prepare(network, plays.space), plays.observations[:, 0]
    shape = seen.shape[:3]
    contexts = Context(
        jax.tree.map(lambda mask: mask[:, 0], plays.masks),
        jnp.broadcast_to(plays.seeds[:, 0, None], shape),
        jnp.broadcast_to(jnp.arange(shape[1])[None, :, None], shape),
    )
    in_order = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (seen, contexts))
    _, outputs = jax.lax.scan(
        lambda memories, given: step_episodes(network, memories, *given),
        tree_broadcast(network.initial_memory(), shape[2]),
        in_order,
    )
    # A stage's last observation goes into the memory, but no action follows it.
    return outputs.reshape(*shape, -1)[:, :-1]
