"""Giving each device a share of a batch's episodes."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array

# Under a device mesh with an axis of this name, each device plays a share of the episodes.
EPISODE_AXIS = "episode"


def shard_episodes(
    function: Callable[..., Any],
    common: Any,
    arrays: tuple[Array, ...],
    in_axes: tuple[int, ...],
    out_axes: Any,
) -> Any:
    """`function(common, *arrays)`, of arrays that have episodes along those axes."""
    devices = jax.sharding.get_abstract_mesh().shape.get(EPISODE_AXIS, 1)
    if devices == 1:
        return function(common, *arrays)
    in_specs, out_specs = jax.tree.map(
        lambda axis: jax.P(*[None] * axis, EPISODE_AXIS), (in_axes, out_axes)
    )
    if arrays[0].shape[in_axes[0]] % devices:
        # The compiler can make uneven shares, but it sums their gradients in every round.
        return function(common, *jax.lax.with_sharding_constraint(arrays, in_specs))
    weights, static = eqx.partition(common, eqx.is_array)
    return jax.shard_map(
        lambda weights, *shares: function(eqx.combine(weights, static), *shares),
        in_specs=(jax.P(), *in_specs),
        out_specs=out_specs,
        check_vma=False,
    )(weights, *arrays)
