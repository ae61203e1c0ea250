"""Giving each device a shard of a batch's episodes, or of a population's agents."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, PyTree

from pola_eqx.core.axes import agent_count, tree_index
from pola_eqx.core.chunks import map_in_chunks
from pola_eqx.core.loops import pack, unpack

Output = TypeVar("Output")

# The names of a device mesh's axis, by the work that is divided among its devices.
EPISODE_AXIS, AGENT_AXIS = "episode", "agent"
# Unlike a plain flag, this is part of the key under which JAX keeps a traced function.
_agents_are_shared = jax.make_user_context(False)


def shard_episodes(
    function: Callable[..., Any],
    common: Any,
    arrays: tuple[PyTree[Array], ...],
    in_axes: tuple[Any, ...],
    out_axes: Any,
) -> Any:
    """`function(common, *arrays)`, of an array and any trees with episodes along those axes."""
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
    if not _agents_are_shared.value:
        return map_in_chunks(body, inputs)
    agents = agent_count(inputs)
    per_device = -(-agents // jax.lax.axis_size(AGENT_AXIS))
    first = jax.lax.axis_index(AGENT_AXIS) * per_device
    # Spare places at the end repeat the first agents.
    own_inputs = tree_index(inputs, (first + jnp.arange(per_device)) % agents)
    with _agents_are_shared(False):  # within `body`, each device has work of its own
        own = map_in_chunks(body, own_inputs)
    everyone = jax.lax.all_gather(pack(own), AGENT_AXIS, tiled=True)
    return tree_index(unpack(everyone), slice(agents))


def mesh_of(devices: Sequence[Any], split: str) -> Mesh:
    """`devices`, along the axis that divides the "episodes" or the "agents" among them."""
    return Mesh(np.array(devices), (EPISODE_AXIS if split == "episodes" else AGENT_AXIS,))


def sharing_work(function: Callable[..., Any], mesh: Mesh) -> Callable[..., Any]:
    """`function`, with its `shard_episodes` or its `shard_agents` divided along `mesh`."""

    def sharing_episodes(*arguments: Any) -> Any:
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            return function(*arguments)

    def on_one_device(*arguments: Any) -> Any:
        with _agents_are_shared(True):
            return function(*arguments)

    if EPISODE_AXIS in mesh.axis_names:
        return sharing_episodes
    everywhere = jax.P()
    return jax.shard_map(
        on_one_device, mesh=mesh, in_specs=everywhere, out_specs=everywhere, check_vma=False
    )


def _devices_along(axis: str) -> int:
    mesh = jax.sharding.get_abstract_mesh()
    return 1 if axis in mesh.manual_axes else mesh.shape.get(axis, 1)
