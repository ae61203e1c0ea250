"""Flattening an image or a dictionary of arrays into the vector that networks read."""

import dataclasses
import functools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.dtypes import canonicalize_dtype
from jaxtyping import Array, PyTree, Shaped

from pola_eqx.core.checking import describe
from pola_eqx.errors import AxisError


@dataclasses.dataclass(frozen=True)
class Part:
    """One array of an observation. `path` holds the dictionaries' keys that lead to it."""

    path: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def fits(self, declared: "Part") -> bool:
        """Return True if this array can stand for `declared`. Any type can for floats."""
        is_of_floats = jnp.issubdtype(declared.dtype, jnp.floating)
        return self.shape == declared.shape and (self.dtype == declared.dtype or is_of_floats)

    def __str__(self) -> str:
        return f"{'.'.join(self.path)} {self.dtype}{list(self.shape)}".lstrip()


Layout = tuple[Part, ...]


def layout_of(observation: Any) -> Layout:
    """List the parts of an array or of a dictionary, in the order of their names."""
    return tuple(_parts(observation, ()))


def in_one_row(layout: Layout, observations: PyTree) -> Shaped[Array, "agent feature"]:
    """Flatten each seat's arrays into a row. Small whole numbers stay so, which saves memory."""
    dtypes = [jnp.dtype(part.dtype) for part in layout]
    are_small = all(dtype.kind in "biu" and dtype.itemsize <= 2 for dtype in dtypes)
    dtype = np.result_type(*dtypes) if are_small else float
    arrays = [functools.reduce(operator.getitem, part.path, observations) for part in layout]
    return jnp.concatenate([jnp.reshape(x, (len(x), -1)).astype(dtype) for x in arrays], axis=1)


def pieces(layout: Layout, vector: Shaped[Array, " feature"]) -> list[Shaped[Array, "..."]]:
    """Split one observation into its parts, in their own shapes and the type of `vector`."""
    ends = np.cumsum([part.size for part in layout]).tolist()
    return [
        vector[end - part.size : end].reshape(part.shape)
        for part, end in zip(layout, ends, strict=True)
    ]


def unflatten(layout: Layout, vector: Shaped[Array, " feature"]) -> PyTree[Array]:
    """Rebuild one observation as the game gave it."""
    root: dict[str, Any] = {}
    for part, piece in zip(layout, pieces(layout, vector), strict=True):
        *folders, name = "", *part.path
        place = functools.reduce(lambda inner, key: inner.setdefault(key, {}), folders, root)
        place[name] = piece.astype(canonicalize_dtype(part.dtype))
    return root[""]


def with_part(layout: Layout, name: str, size: int) -> Layout:
    """Return `layout` as a dictionary, with one more vector of floats at its end."""
    named = [dataclasses.replace(part, path=part.path or ("observation",)) for part in layout]
    while any(part.path[0] == name for part in named):
        name += "_"
    return *named, Part((name,), (size,), "float32")


def _parts(node: Any, path: tuple[str, ...]) -> Iterator[Part]:
    if isinstance(node, Mapping) and node and all(isinstance(key, str) for key in node):
        for key in sorted(node):
            yield from _parts(node[key], (*path, key))
        return
    shape, dtype = getattr(node, "shape", None), getattr(node, "dtype", None)
    if shape is None or dtype is None or jnp.issubdtype(dtype, jnp.complexfloating):
        raise AxisError(
            "an observation must be an array of real numbers, or a dictionary from names to such "
            f"arrays, but {'.'.join(path) or 'it'} is {describe(node)}"
        )
    yield Part(path, tuple(shape), jnp.dtype(canonicalize_dtype(dtype)).name)
