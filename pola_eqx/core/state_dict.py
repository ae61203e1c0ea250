"""Modules as flat dictionaries of named arrays, the form that devices and checkpoints share."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Shaped

HostArrays = dict[str, Shaped[np.ndarray, "..."]]


def to_state_dict(module: Any) -> dict[str, Any]:
    """Each array by its path, such as `population.agents.policy.table`. Keys become integers."""
    return {
        dotted_path(path): jax.random.key_data(leaf) if is_key(leaf) else leaf
        for path, leaf in jax.tree.leaves_with_path(module)
        if eqx.is_array(leaf)
    }


def state_dict_shapes(like: Any) -> dict[str, jax.ShapeDtypeStruct]:
    """The shapes that `to_state_dict` gives for a module shaped like `like`."""
    return eqx.filter_eval_shape(to_state_dict, like)


def from_state_dict(like: Any, arrays: Mapping[str, Any]) -> Any:
    """`like` with its arrays, or their shapes, replaced by `arrays`."""

    def fill(path: tuple, leaf: Any) -> Any:
        if not (eqx.is_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)):
            return leaf
        array = jnp.asarray(arrays[dotted_path(path)])
        return jax.random.wrap_key_data(array) if is_key(leaf) else array

    return jax.tree.map_with_path(fill, like)


def dotted_path(path: tuple) -> str:
    """Name a leaf by its path in a tree, as `to_state_dict` does."""
    return jax.tree_util.keystr(path, simple=True, separator=".")


def is_key(leaf: Any) -> bool:
    """Return True for an array of typed random keys."""
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
