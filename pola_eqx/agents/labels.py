"""Agents' names and metadata, which are not arrays.

A static field would give each agent a program of its own. So all the agents of a population hold
the same static list of labels, and differ only in an array that points into it.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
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

    def updated(self, name: str | None, metadata: Mapping[str, Any] | None) -> "Label":
        """Return the label with a new name, if one is given, and with `metadata` added."""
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
        """Stack labels along an agent axis."""
        choices = tuple(dict.fromkeys(labels))
        return cls(choices, _indices_in(choices, labels))

    def to_list(self) -> list[Label]:
        """Return each agent's label."""
        if is_tracer(self.index):
            raise SettingError("names", "cannot be read or set inside compiled code")
        return [self.choices[place] for place in np.ravel(self.index).tolist()]

    def candidates(self) -> Sequence[Label]:
        """Return these agents' labels, or under tracing all that they might have."""
        return self.choices if is_tracer(self.index) else self.to_list()

    def name(self) -> str | None:
        """Return the name, or raise unless all candidates have the same."""
        names = {label.name for label in self.candidates()}
        return names.pop() if len(names) == 1 else _raise_ambiguous("name")

    def metadata(self) -> Mapping[str, Any]:
        """Return the metadata, whose keys can be read where all candidates agree."""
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
            _raise_ambiguous(f"metadata.{key}")
        return first[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return repr(self._candidates[0] if len(self._candidates) == 1 else self._candidates)


def merge_choices(parts: Sequence[Labels | None], shapes: Sequence[tuple]) -> list[Labels | None]:
    """Give all `parts`, whose indices have `shapes`, the same `choices`, so that they can join."""
    if all(part is None for part in parts):
        return list(parts)
    filled = [
        Labels((Label(),), jnp.zeros(shape, dtype=jnp.int32)) if part is None else part
        for part, shape in zip(parts, shapes, strict=True)
    ]
    if all(part.choices is filled[0].choices for part in filled):
        return list(filled)
    choices = tuple(dict.fromkeys(label for part in filled for label in part.choices))
    return [Labels(choices, _indices_in(choices, part.choices)[part.index]) for part in filled]


def _indices_in(choices: Sequence[Label], labels: Sequence[Label]) -> Int[Array, " label"]:
    indices = {label: index for index, label in enumerate(choices)}
    return jnp.array([indices[label] for label in labels], dtype=jnp.int32)


def _raise_ambiguous(key: str) -> NoReturn:
    raise SettingError(
        key,
        "differs among the agents, and compiled or batched code serves them all at once: "
        "read it from one agent outside such code, or keep a number in data",
    )
