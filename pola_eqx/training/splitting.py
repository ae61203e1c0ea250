"""Running `train` on all of a host's devices, as the command line runs its updates."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array

from pola_eqx.core.checking import is_tracer
from pola_eqx.core.compiling import compiler_options
from pola_eqx.core.loops import pack, unpack
from pola_eqx.core.sharding import mesh_of, sharing_work
from pola_eqx.errors import SettingError
from pola_eqx.learners.base import Learner
from pola_eqx.learners.update import Algorithm


def require_splittable(learner: Algorithm, split: str) -> None:
    """Refuse to spread agents over devices if only one at a time is updated."""
    if split != "agents":
        return
    parts = learner.parts()
    if not all(isinstance(rule, Learner) for rule in parts.rules):
        raise SettingError("split", f"{type(learner).__name__} updates all its agents at once")
    if parts.shares_weights:
        raise SettingError("split", "self-play updates one agent, which cannot be split")
    if any(rule.order == "turns" for rule in parts.rules):
        raise SettingError("split", "agents that take turns cannot update side by side")


def on_all_devices(function: Callable[..., Any], split: str, *arguments: Any) -> Any:
    """Run `function(*arguments)`, with its episodes or its agents divided among the devices."""
    if any(map(is_tracer, jax.tree.leaves(arguments))):
        raise SettingError("split", "cannot be used inside jit, vmap or grad")
    if jax.process_count() > 1:
        raise SettingError("split", "works on one host: for several, use `run`")
    is_one_cpu = jax.default_backend() == "cpu" and jax.device_count() == 1
    if is_one_cpu and jax.config.values["jax_num_cpu_devices"] < 0:
        raise SettingError("split", "JAX has one device: call configure_jax() before anything else")

    mesh = mesh_of(jax.devices(), split)
    results = _jitted(function, mesh)(*eqx.filter_shard(arguments, NamedSharding(mesh, jax.P())))
    return jax.tree.map(lambda leaf: _uncommitted(leaf) if eqx.is_array(leaf) else leaf, results)


@functools.cache
def _jitted(function: Callable[..., Any], mesh: Mesh) -> Callable[..., Any]:
    def train(*arguments: Any) -> Any:
        of_arrays = sharing_work(lambda packed: pack(function(*unpack(packed))), mesh)
        return unpack(of_arrays(pack(arguments)))

    options: Any = {"compiler_options": compiler_options()}
    return eqx.filter_jit(train, **options)


def _uncommitted(array: Array) -> Array:
    """Copy an array off its devices, so that it can be used with any other, as a plain one can."""
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        bits = _uncommitted(jax.random.key_data(array))
        return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(array))
    return jnp.asarray(jax.device_get(array))
