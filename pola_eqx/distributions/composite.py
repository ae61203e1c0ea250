"""Several actions at once."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from pola_eqx.core.checking import describe
from pola_eqx.core.settings import Scalar
from pola_eqx.distributions.base import Distribution, Parameters
from pola_eqx.errors import AxisError, SettingError

_Parts = tuple[tuple[str, Distribution], ...]


def _as_parts(parts: Any) -> _Parts:
    """A static field must be hashable, which a dictionary is not."""
    is_pairs = isinstance(parts, tuple) and all(isinstance(each, tuple) for each in parts)
    named = dict(parts) if isinstance(parts, Mapping) or is_pairs else {}
    if not named or not all(
        isinstance(name, str) and isinstance(part, Distribution) for name, part in named.items()
    ):
        raise SettingError(
            "parts", f"expected a dictionary from names to Distributions, got {describe(parts)}"
        )
    return tuple(named.items())


class Composite(Distribution):
    """An action is a dictionary of independent parts, such as a move and a message.

    A policy returns the outputs of each part in turn, in the order in which they were given. A
    mask is a dictionary with the masks of those parts that have one.

    Attributes:
        parts: A dictionary with the `Distribution` of each part.
    """

    parts: _Parts = eqx.field(converter=_as_parts, static=True)

    @property
    def outputs(self) -> int:
        return sum(part.outputs for _, part in self.parts)

    def parameters(self, outputs: Float[Array, " output"], mask: PyTree[Array]) -> Parameters:
        masks, names = {} if mask is None else mask, dict(self.parts).keys()
        if not (isinstance(masks, dict) and masks.keys() <= names):
            got = f"the keys {list(masks)}" if isinstance(masks, dict) else describe(masks)
            raise AxisError(
                f"action_masks must be a dictionary with keys among {', '.join(names)}, got {got}"
            )
        own = self._split(outputs, [part.outputs for _, part in self.parts])
        return jnp.concatenate(
            [part.parameters(own[name], masks.get(name)) for name, part in self.parts]
        )

    def sample(self, parameters: Parameters, key: PRNGKeyArray) -> dict[str, PyTree[Array]]:
        own, keys = self._by_part(parameters), jax.random.split(key, len(self.parts))
        return {
            name: part.sample(own[name], keys[place])
            for place, (name, part) in enumerate(self.parts)
        }

    def action(self, sample: dict[str, PyTree[Array]]) -> dict[str, PyTree[Array]]:
        return {name: part.action(sample[name]) for name, part in self.parts}

    def log_probability(self, parameters: Parameters, sample: dict[str, PyTree[Array]]) -> Scalar:
        own = self._by_part(parameters)
        return _total([part.log_probability(own[name], sample[name]) for name, part in self.parts])

    def divergence(self, first: Parameters, second: Parameters) -> Scalar:
        p, q = self._by_part(first), self._by_part(second)
        return _total([part.divergence(p[name], q[name]) for name, part in self.parts])

    def entropy(self, parameters: Parameters) -> Scalar:
        own = self._by_part(parameters)
        return _total([part.entropy(own[name]) for name, part in self.parts])

    def outputs_for(self, action: Mapping[str, Any]) -> Float[Array, " output"]:
        return jnp.concatenate([part.outputs_for(action[name]) for name, part in self.parts])

    def _by_part(self, parameters: Parameters) -> dict[str, Array]:
        return self._split(parameters, [_parameter_count(part) for _, part in self.parts])

    def _split(self, vector: Float[Array, " number"], sizes: list[int]) -> dict[str, Array]:
        pieces = jnp.split(vector, np.cumsum(sizes[:-1], dtype=int).tolist())
        return dict(zip(dict(self.parts), pieces, strict=True))


def _parameter_count(part: Distribution) -> int:
    return jax.eval_shape(lambda: part.parameters(jnp.zeros(part.outputs), None)).size


def _total(terms: list[Scalar]) -> Scalar:
    return jnp.stack(terms).sum()
