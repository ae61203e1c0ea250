"""Modules as flat dictionaries of named arrays, the form that devices and checkpoints share."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Shaped

HostArrays = dict[str, Shaped[np.ndarray, "..."]]


def to_named(module: Any) -> dict[str, Any]:
    """Each array by its path, such as `population.agents.policy.table`. Keys become integers."""
    return {
        _name(path): jax.random.key_data(leaf) if _is_key(leaf) else leaf
        for path, leaf in jax.tree.leaves_with_path(module)
        if eqx.is_array(leaf)
    }


def named_shapes(blank: Any) -> dict[str, jax.ShapeDtypeStruct]:
    """The shapes that `to_named` gives for a module shaped like `blank`."""
    return eqx.filter_eval_shape(to_named, blank)


def from_named(blank: Any, arrays: Mapping[str, Any]) -> Any:
    """`blank` with its arrays, or their shapes, replaced by `arrays`."""

    def fill(path: tuple, leaf: Any) -> Any:
        if not (eqx.is_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)):
            return leaf
        array = jnp.asarray(arrays[_name(path)])
        return jax.random.wrap_key_data(array) if _is_key(leaf) else array

    return jax.tree.map_with_path(fill, blank)


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
