"""Observation spaces, and the numbering by which a table looks an observation up."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any, SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, Shaped

from pola_eqx.core.settings import checked_count
from pola_eqx.networks.layout import Layout, layout_of, unflatten, with_part

# Past this many observations, a table is of no use, and a game need not number them.
MAX_NUMBERED = 2**17
SHORT_TABLE = 64

Listing = tuple[tuple[float, ...], ...]


@dataclasses.dataclass(frozen=True, init=False)
class ObservationSpace:
    """The space of one agent's observations. Networks read each as one vector of floats.

    For an image or a dictionary of arrays, make the space with `ObservationSpace.like`.
    A game with finitely many observations can number them, which is what a table needs.

    Attributes:
        size: The length of the vector.
        count: The number of different observations, if they are numbered.
        strides: The numbering: `observation @ strides` is a distinct whole number below `count`.
        listing: Every observation, in the order of their numbers. It is optional, and speeds
            networks up if there are far fewer observations than a batch has.
        layout: The name, shape and type of each array in the vector, as `like` sets them.
    """

    size: int
    count: int | None = None
    strides: tuple[int, ...] | None = dataclasses.field(default=None, repr=False)
    listing: Listing | None = dataclasses.field(default=None, repr=False)
    layout: Layout | None = dataclasses.field(default=None, repr=False)

    def __init__(
        self,
        size: SupportsIndex,
        count: SupportsIndex | None = None,
        strides: Iterable | None = None,
        listing: Iterable | None = None,
        layout: Layout | None = None,
    ) -> None:
        # A space is part of the program, so it must hold plain, hashable values.
        if listing is not None and not isinstance(listing, tuple):
            listing = tuple(tuple(map(float, observation)) for observation in listing)
        vars(self).update(
            size=checked_count("size", size, minimum=0),
            count=None if count is None else checked_count("count", count),
            strides=None if strides is None else tuple(map(_plain_number, strides)),
            listing=listing,
            layout=layout,
        )

    @classmethod
    def like(cls, example: Any) -> "ObservationSpace":
        """Return the space of an image, or of a dictionary of arrays.

        Args:
            example: One seat's observation, of which only the shapes and types are read: an
                array, or a dictionary of arrays and such dictionaries. An image's axes are
                height, width and channel.

        Returns:
            A space whose vector holds all the numbers, in the order of the arrays' names.
        """
        layout = layout_of(example)
        return cls(sum(part.size for part in layout), layout=layout)

    def unflatten(self, observation: Float[Array, " {self.size}"]) -> PyTree[Array]:
        """Give an observation back the form that it had in the game.

        Args:
            observation: The vector that a network is called with.

        Returns:
            The image or the dictionary, with its shapes and types. A plain vector stays one.
        """
        return observation if self.layout is None else unflatten(self.layout, observation)

    def look_up(
        self, table: Float[Array, "{self.count} column"], observation: Float[Array, " {self.size}"]
    ) -> Float[Array, " column"]:
        """Read a table by an observation.

        Args:
            table: A row for each observation, in the order of their numbers.
            observation: One observation.

        Returns:
            Its row.
        """
        row = row_number(self, observation)
        if self.listing is None or len(table) > SHORT_TABLE:
            return table[row]
        return read_rows(table.T, row)

    @property
    def _listed_count(self) -> int:
        """The number of observations that are both listed and numbered."""
        return 0 if self.listing is None or self.strides is None else len(self.listing)

    def _listed(self) -> Float[Array, "row feature"]:
        return jnp.asarray(np.array(self.listing), float)


def flags_space(size: int) -> ObservationSpace:
    """Return the space of `size` flags, numbered as a binary number."""
    if 2**size > MAX_NUMBERED:
        return ObservationSpace(size, 2**size)
    listing = tuple(itertools.product((0.0, 1.0), repeat=size)) if 2**size <= SHORT_TABLE else None
    return ObservationSpace(size, 2**size, [2**place for place in reversed(range(size))], listing)


def one_hots_space(count: int, choices: int) -> ObservationSpace:
    """Return the space of `count` vectors, each one-hot over `choices` or else all zeros."""
    base, size = choices + 1, count * choices
    if base**count > MAX_NUMBERED:
        return ObservationSpace(size, base**count)
    strides = [digit * base**place for place in range(count) for digit in range(1, base)]
    return ObservationSpace(size, base**count, strides)


def joined(inner: ObservationSpace, name: str, added: ObservationSpace) -> ObservationSpace:
    """Concatenate two spaces. In a dictionary, the added vector is called `name`."""
    size = inner.size + added.size
    if inner.layout is not None:
        return ObservationSpace(size, layout=with_part(inner.layout, name, added.size))
    if inner.count is None or added.count is None:
        return ObservationSpace(size)
    count = inner.count * added.count
    if inner.strides is None or added.strides is None or count > MAX_NUMBERED:
        return ObservationSpace(size, count)
    strides = [*inner.strides, *(inner.count * stride for stride in added.strides)]
    if inner.listing is None or added.listing is None or count > SHORT_TABLE:
        return ObservationSpace(size, count, strides)
    listing = tuple((*own, *more) for more in added.listing for own in inner.listing)
    return ObservationSpace(size, count, strides, listing)


def row_number(
    space: ObservationSpace, observations: Shaped[Array, "*batch feature"]
) -> Int[Array, "*batch"]:
    """Return the number that `space` gives each observation."""
    # At full precision, since accelerators may otherwise round a product to a few digits.
    strides = jnp.array(space.strides, dtype=float)
    return jnp.round(jnp.dot(observations, strides, precision="highest")).astype(int)


@jax.custom_jvp
def read_rows(
    table: Float[Array, "column row"], rows: Int[Array, "*batch"]
) -> Float[Array, "column *batch"]:
    """`table[:, rows]`, for a table with few rows."""
    return jnp.take(table, rows, axis=1, mode="clip")


@read_rows.defjvp
def _read_rows_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # As a product, since the transpose of a gather is a slow scatter.
    (table, rows), (tangent, _) = primals, tangents
    one_hot = jax.nn.one_hot(rows, table.shape[1], dtype=tangent.dtype, axis=0)
    return read_rows(table, rows), jnp.tensordot(tangent, one_hot, 1, precision="highest")


def _plain_number(number: float | Array) -> float:
    return int(number) if number == int(number) else float(number)
