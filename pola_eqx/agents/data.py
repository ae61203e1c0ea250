"""An agent's own arrays, and the field through which its networks read them."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from pola_eqx.core.checking import describe
from pola_eqx.errors import AxisError, SettingError

Tree = TypeVar("Tree")
Data = dict[str, Shaped[Array, "..."]]


class AgentData(eqx.Module):
    """A field through which a network reads the `data` of the agent that it belongs to.

    Set the field to `AgentData()` in the constructor, and read `self.data["boldness"]` in
    `__call__`. The library keeps it filled, and what is read from it is never trained.
    """

    arrays: Data = eqx.field(default_factory=dict)

    def __getitem__(self, name: str) -> Shaped[Array, "..."]:
        """Return the agent's array of that name."""
        if name not in self.arrays:
            has = ", ".join(self.arrays) or "none"
            raise SettingError(f"data.{name}", f"a network reads it, but the agent's data is {has}")
        return jax.lax.stop_gradient(self.arrays[name])


def as_data(data: Mapping[str, Any] | None) -> Data:
    """Convert an agent's data to arrays."""
    arrays = {}
    for name, value in (data or {}).items():
        try:
            array = jnp.asarray(value)
        except (TypeError, ValueError, OverflowError):
            problem = f"expected numbers, got {describe(value)}; text belongs in metadata"
            raise SettingError(f"data.{name}", problem) from None
        # A Python number gives a weak type, which a loop's carry would not keep.
        arrays[name] = array.astype(array.dtype) if jax.typeof(array).weak_type else array
    return arrays


def with_data(networks: Tree, data: Data) -> Tree:
    """Put `data` into every `AgentData` of `networks`."""
    return jax.tree.map(
        lambda node: AgentData(data) if _is_data(node) else node, networks, is_leaf=_is_data
    )


def without_data(networks: Tree) -> Tree:
    """Replace every `AgentData` in `networks`, or in their gradients, with `None`."""
    return jax.tree.map(lambda node: None if _is_data(node) else node, networks, is_leaf=_is_data)


def pad_data(parts: Sequence[Data], counts: Sequence[int]) -> list[Data]:
    """Give the data of batches of `counts` agents the same keys, with zeros where missing."""
    templates = {name: array for part in parts for name, array in part.items()}
    for part in parts:
        for name, array in part.items():
            if array.shape[1:] != templates[name].shape[1:]:
                raise AxisError(
                    f"agents in one population must match in data.{name}: got shapes "
                    f"{array.shape[1:]} and {templates[name].shape[1:]}"
                )
    return [
        {name: jnp.zeros((count, *x.shape[1:]), x.dtype) for name, x in templates.items()} | part
        for part, count in zip(parts, counts, strict=True)
    ]


def _is_data(node: object) -> bool:
    return isinstance(node, AgentData)
