"""Refusing the state of a layer such as BatchNorm, which a rule would train as weights."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from pola_eqx.core.definitions import is_flax
from pola_eqx.core.state_dict import dotted_path
from pola_eqx.errors import SettingError
from pola_eqx.networks.base import Network
from pola_eqx.networks.fixed import trainable_mask
from pola_eqx.networks.one_of import OneOf


def require_no_trained_state(network: Network | None, observation_size: int) -> None:
    """Refuse one agent's network if it reads a layer's state without `stop_gradient`."""
    for each in network.options if isinstance(network, OneOf) else filter(None, [network]):
        if find_state(each):
            are_trained = trainable_mask(each, eqx.filter(each, _is_float_or_key), observation_size)
            if state := find_state(eqx.filter(are_trained, bool)):
                raise state_error(type(each).__name__, state)


def find_state(tree: PyTree, only_params: bool = False) -> str | None:
    """Name the first state that has an array. With `only_params`, that is all but `nnx.Param`."""

    def is_wrapper(node: Any) -> bool:
        return isinstance(node, eqx.nn.State | eqx.nn.StateIndex) or is_flax(node, "nnx.Variable")

    for path, node in jax.tree.leaves_with_path(tree, is_leaf=is_wrapper):
        place = dotted_path(path)
        if "batch_stats" in place.split("."):
            return "the collection 'batch_stats'"
        is_state = (only_params or is_wrapper(node)) and not is_flax(node, "nnx.Param")
        if is_state and jax.tree.leaves(node):
            name = type(node).__name__ if is_wrapper(node) else "an array that is no nnx.Param"
            return f"{name} at {place}"
    return None


def state_error(owner: str, state: str) -> SettingError:
    """Return the error for a network that holds `state`."""
    return SettingError(
        owner,
        f"holds {state}, but a network has only weights and a memory. Use LayerNorm in place of "
        "BatchNorm, and a Context for dropout",
    )


def _is_float_or_key(leaf: Any) -> bool:
    """A dropout's key counts too: it would never advance."""
    is_key = eqx.is_array(leaf) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return is_key or eqx.is_inexact_array(leaf)
