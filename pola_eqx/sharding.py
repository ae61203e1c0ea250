"""Giving each device a shard of a batch's episodes, or of a population's agents."""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from pola_eqx.axes import agent_count, take
from pola_eqx.loops import filter_map, pack, unpack

Output = TypeVar("Output")

# Under a device mesh with an axis of one of these names, that work is divided among the devices.
EPISODE_AXIS, AGENT_AXIS = "episode", "agent"


def shard_episodes(
    function: Callable[..., Any],
    common: Any,
    arrays: tuple[Array, ...],
    in_axes: tuple[int, ...],
    out_axes: Any,
) -> Any:
    """`function(common, *arrays)`, of arrays that have episodes along those axes."""
    devices = _devices_along(EPISODE_AXIS)
    if devices == 1:
        return function(common, *arrays)
    in_specs, out_specs = jax.tree.map(
        lambda axis: jax.P(*[None] * axis, EPISODE_AXIS), (in_axes, out_axes)
    )
    if arrays[0].shape[in_axes[0]] % devices:
        # The compiler can make uneven shards, but it sums their gradients in every round.
        return function(common, *jax.lax.with_sharding_constraint(arrays, in_specs))
    weights, static = eqx.partition(common, eqx.is_array)
    return jax.shard_map(
        lambda weights, *shards: function(eqx.combine(weights, static), *shards),
        in_specs=(jax.P(), *in_specs),
        out_specs=out_specs,
        check_vma=False,
    )(weights, *arrays)


def shard_agents(body: Callable[[Any], Output], inputs: Any) -> Output:
    """`filter_map(body, inputs)` along an agent axis. Every device gets all the results."""
    devices, agents = _devices_along(AGENT_AXIS), agent_count(inputs)
    if devices == 1:
        return filter_map(body, inputs)
    per_device = -(-agents // devices)

    def own_shard() -> Any:
        first = jax.lax.axis_index(AGENT_AXIS) * per_device
        # Spare places at the end repeat the first agents.
        own = filter_map(body, take(inputs, (first + jnp.arange(per_device)) % agents))
        return jax.lax.all_gather(pack(own), AGENT_AXIS, tiled=True)

    everyone = jax.shard_map(own_shard, in_specs=(), out_specs=jax.P(), check_vma=False)()
    return take(unpack(everyone), slice(agents))


def _devices_along(axis: str) -> int:
    mesh = jax.sharding.get_abstract_mesh()
    return 1 if axis in mesh.manual_axes else mesh.shape.get(axis, 1)
