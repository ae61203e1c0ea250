"""Agents' names and other values that are no arrays.

A static field would give each agent a program of its own. So all the agents of a population hold
the same static list of labels, and differ only in an array that points into it.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from pola_eqx.core.checking import is_tracer
from pola_eqx.errors import SettingError


@dataclasses.dataclass(frozen=True)
class Label:
    """One agent's name and metadata. The metadata need not be hashable."""

    name: str | None = None
    metadata: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)

    def changed(self, name: str | None, metadata: Mapping[str, Any] | None) -> "Label":
        """The label with a new name, if one is given, and with `metadata` added."""
        for key, value in (metadata or {}).items():
            if any(isinstance(leaf, jax.Array | np.ndarray) for leaf in jax.tree.leaves(value)):
                raise SettingError(f"metadata.{key}", "holds an array, which belongs in data")
        return Label(
            self.name if name is None else str(name), {**self.metadata, **(metadata or {})}
        )


class Labels(eqx.Module):
    """The label of one agent, or of each of a batch: `choices[index]`."""

    choices: tuple[Label, ...] = eqx.field(static=True)
    index: Int[Array, "..."]

    @classmethod
    def of(cls, labels: Sequence[Label]) -> "Labels":
        """These labels along an agent axis."""
        places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
        return cls(tuple(places), jnp.array([places[label] for label in labels], dtype=jnp.int32))

    def listed(self) -> list[Label]:
        """Each agent's label."""
        if is_tracer(self.index):
            raise SettingError("names", "cannot be read or set inside compiled code")
        return [self.choices[place] for place in np.ravel(self.index).tolist()]

    def candidates(self) -> Sequence[Label]:
        """The labels that these agents may have, as far as can be known here."""
        return self.choices if is_tracer(self.index) else self.listed()

    def name(self) -> str | None:
        """The name, which must be the same for all candidates."""
        names = {label.name for label in self.candidates()}
        return names.pop() if len(names) == 1 else _refuse_unknown("name")

    def metadata(self) -> Mapping[str, Any]:
        """The metadata in which all candidates agree."""
        return _SharedMetadata([label.metadata for label in self.candidates()])


class _SharedMetadata(Mapping[str, Any]):
    def __init__(self, candidates: Sequence[Mapping[str, Any]]) -> None:
        self._candidates = candidates
        self._keys = dict.fromkeys(key for each in candidates for key in each)

    def __getitem__(self, key: str) -> Any:
        if key not in self._keys:
            raise KeyError(key)
        first = self._candidates[0]
        if not all(key in each and each[key] == first[key] for each in self._candidates):
            _refuse_unknown(f"metadata.{key}")
        return first[key]

    def __iter__(self) -> Any:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return repr(self._candidates[0] if len(self._candidates) == 1 else self._candidates)


def on_one_list(parts: Sequence[Labels | None], shapes: Sequence[tuple]) -> list[Labels | None]:
    """`parts`, whose indices have `shapes`, all pointing into one list so that they can join."""
    if all(part is None for part in parts):
        return list(parts)
    filled = [
        Labels((Label(),), jnp.zeros(shape, dtype=jnp.int32)) if part is None else part
        for part, shape in zip(parts, shapes, strict=True)
    ]
    if all(part.choices is filled[0].choices for part in filled):
        return list(filled)
    choices = tuple(dict.fromkeys(label for part in filled for label in part.choices))
    places = {label: place for place, label in enumerate(choices)}

    def moved(part: Labels) -> Labels:
        new_places = jnp.array([places[label] for label in part.choices], dtype=jnp.int32)
        return Labels(choices, new_places[part.index])

    return [moved(part) for part in filled]


def _refuse_unknown(key: str) -> NoReturn:
    raise SettingError(
        key,
        "differs among the agents, and compiled or batched code serves them all at once: "
        "read it from one agent outside such code, or keep a number in data",
    )
