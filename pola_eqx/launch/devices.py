"""Spreading replicas (one seed of one experiment each) over devices and hosts."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding

from pola_eqx.core.chunks import budget, default_budget
from pola_eqx.core.sharding import mesh_of, sharing_work
from pola_eqx.core.state_dict import HostArrays

REPLICA_AXIS = "replica"


class DeviceLayout:
    """Where `replicas` replicas live. Arrays on the devices are padded to fill them evenly."""

    def __init__(self, replicas: int, split: str, memory_gb: float | None = None) -> None:
        devices = jax.devices()
        self.replicas, self.by_episode = replicas, split == "episodes"
        self._by_replica = split == "seeds"
        if not self._by_replica:
            self.padded_replicas = replicas
            self.mesh, spec = mesh_of(devices, split), jax.P()
        else:
            per_device = math.ceil(replicas / len(devices))
            if jax.process_count() == 1:  # with several hosts, each must take part
                devices = devices[: math.ceil(replicas / per_device)]
            self.padded_replicas = per_device * len(devices)
            self.mesh, spec = Mesh(np.array(devices), (REPLICA_AXIS,)), jax.P(REPLICA_AXIS)
        self.sharding = NamedSharding(self.mesh, spec)
        # An accelerator holds its replicas side by side, so each has a share for its agents.
        side_by_side = self.padded_replicas // len(devices) if self._by_replica else 1
        self.agent_bytes = default_budget(memory_gb) // side_by_side
        self.devices_a_replica = self.mesh.size / self.padded_replicas

    def spread(self, function: Callable[..., Any]) -> Any:
        """`function` of one replica, jitted for all of them."""

        @functools.wraps(function)
        def each(*arguments: Any) -> Any:
            # A CPU keeps the default, and with it what earlier checks have traced.
            with budget(self.agent_bytes if default_budget() else budget.value):
                # A CPU gains nothing from a wider batch, and one at a time needs least memory.
                if not self._by_replica or jax.default_backend() == "cpu":
                    return jax.lax.map(lambda replica: function(*replica), arguments)
                return jax.vmap(function)(*arguments)

        @functools.wraps(function)
        def everywhere(*arguments: Any) -> Any:
            if not self._by_replica:
                return sharing_work(each, self.mesh)(*arguments)
            spec = self.sharding.spec
            return jax.shard_map(
                each, mesh=self.mesh, in_specs=spec, out_specs=spec, check_vma=False
            )(*arguments)

        return jax.jit(everywhere, out_shardings=self.sharding)

    def shapes(self, one_replica: dict[str, Any]) -> dict[str, jax.ShapeDtypeStruct]:
        """The shapes on the devices, given one replica's."""
        return {
            name: jax.ShapeDtypeStruct(
                (self.padded_replicas, *x.shape), x.dtype, sharding=self.sharding
            )
            for name, x in one_replica.items()
        }

    def put(self, arrays: HostArrays) -> dict[str, jax.Array]:
        """Place arrays that every host has. Spare slots repeat the first replicas."""
        padded_replicas = np.arange(self.padded_replicas) % self.replicas
        return {
            name: jax.make_array_from_callback(
                (self.padded_replicas, *array.shape[1:]),
                self.sharding,
                array[padded_replicas].__getitem__,
            )
            for name, array in arrays.items()
        }

    def get(self, arrays: dict[str, jax.Array]) -> HostArrays:
        """Bring arrays to every host, without the spare slots."""
        # Waiting first keeps a slow host from timing the others out in the exchange.
        arrays = jax.block_until_ready(arrays)
        if jax.process_count() > 1:
            arrays = multihost_utils.process_allgather(arrays, tiled=True)
        return {name: np.asarray(array)[: self.replicas] for name, array in arrays.items()}


def is_main_process() -> bool:
    """Whether this is the one process that writes and prints."""
    return jax.process_index() == 0


def highest_on_any_host(number: int) -> int:
    """Lets hosts take a decision together."""
    if jax.process_count() == 1:
        return number
    return int(np.max(multihost_utils.process_allgather(np.array(number))))


def wait_for_all_hosts() -> None:
    """Return once every host has called this."""
    highest_on_any_host(0)
