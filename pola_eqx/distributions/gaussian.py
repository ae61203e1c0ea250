"""Continuous actions."""

import math
from typing import Annotated, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from pola_eqx.core.checking import describe
from pola_eqx.core.settings import Scalar, Setting
from pola_eqx.distributions import log_probs
from pola_eqx.distributions.base import Distribution, Parameters, checked_mask
from pola_eqx.errors import SettingError

Vector = Float[Array, " size"]

# A narrower density would be finer than single precision, and its derivatives would overflow.
MIN_LOG_STD = math.log(1e-6)
# Beyond this, tanh is 1 in single precision.
_SATURATED = 10.0
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(20)


def _as_bounds(bounds: Any) -> tuple[float, ...] | None:
    if bounds is None:
        return None
    try:
        return tuple(np.asarray(bounds, dtype=float).ravel().tolist())
    except (TypeError, ValueError):
        problem = f"must be numbers that are known before compiling, got {describe(bounds)}"
        raise SettingError("low and high", problem) from None


class _Normal(NamedTuple):
    """A number that is masked is not `present`, and its mean and `log_std` are 0."""

    mean: Vector
    log_std: Vector
    present: Bool[Array, " size"]

    @classmethod
    def of(cls, parameters: Parameters) -> Any:
        mean, log_std = jnp.split(parameters, 2)
        present = log_std > log_probs.LOG_ZERO / 2
        return cls(mean, jnp.where(present, log_std, 0), present)


class Gaussian(Distribution):
    """An action is a vector of independent normal numbers, each squashed into bounds if given.

    A policy returns the `size` means, and then the logarithms of the `size` standard deviations,
    which are held to at least 1e-6. These are also the parameters. With bounds, a sample u gives
    the action `low + (high - low) * (1 + tanh(u)) / 2`.

    A mask has a flag for each number. One that is masked counts in no loss, and its sample is 0.

    Attributes:
        low: The lower bound: one number, or `size` of them. Give both bounds or neither.
        high: The upper bound.
    """

    size: Annotated[int, Setting("Numbers in an action.", 1)]
    low: tuple[float, ...] | None = eqx.field(default=None, converter=_as_bounds, static=True)
    high: tuple[float, ...] | None = eqx.field(default=None, converter=_as_bounds, static=True)

    def __post_init__(self) -> None:
        low, high = _as_bounds(self.low), _as_bounds(self.high)
        if low is None and high is None:
            return
        if low is None or high is None or not np.isfinite(low + high).all():
            raise SettingError("low and high", "give two finite bounds, or neither")
        if not {len(low), len(high)} <= {1, self.size}:
            raise SettingError("low and high", f"each must be one number or {self.size}")
        self.low, self.high = (_as_bounds(np.broadcast_to(each, self.size)) for each in (low, high))
        if not np.less(low, high).all():
            raise SettingError("low and high", f"low must be below high, got {low} and {high}")

    @property
    def outputs(self) -> int:
        return 2 * self.size

    def parameters(self, outputs: Float[Array, " output"], mask: PyTree[Array]) -> Parameters:
        mean, log_std = jnp.split(outputs, 2)
        log_std = jnp.maximum(log_std, MIN_LOG_STD)
        if mask is not None:
            present = checked_mask(self, mask, self.size)
            mean, log_std = (
                jnp.where(present, mean, 0),
                jnp.where(present, log_std, log_probs.LOG_ZERO),
            )
        return jnp.concatenate([mean, log_std])

    def sample(self, parameters: Parameters, key: PRNGKeyArray) -> Vector:
        normal = _Normal.of(parameters)
        noise = jax.random.normal(key, (self.size,), parameters.dtype)
        return jnp.where(normal.present, normal.mean + jnp.exp(normal.log_std) * noise, 0)

    def action(self, sample: Vector) -> Vector:
        if self.low is None:
            return sample
        low, high = self._bounds
        return jnp.clip(low + (high - low) * (1 + jnp.tanh(sample)) / 2, low, high)

    def log_probability(self, parameters: Parameters, sample: Vector) -> Scalar:
        normal = _Normal.of(parameters)
        z = (sample - normal.mean) * jnp.exp(-normal.log_std)
        log_density = -(z**2) / 2 - normal.log_std - _LOG_SQRT_2PI - self._log_slope(sample)
        return jnp.where(normal.present, log_density, 0).sum()

    def divergence(self, first: Parameters, second: Parameters) -> Scalar:
        # Squashing is one-to-one, and so leaves the divergence as it is.
        p, q = _Normal.of(first), _Normal.of(second)
        log_ratio, z = p.log_std - q.log_std, (p.mean - q.mean) * jnp.exp(-q.log_std)
        return ((jnp.expm1(2 * log_ratio) + z**2) / 2 - log_ratio).sum()

    def entropy(self, parameters: Parameters) -> Scalar:
        normal = _Normal.of(parameters)
        entropies = 0.5 + _LOG_SQRT_2PI + normal.log_std
        if self.low is not None:
            # The mean log-slope has no closed form, so it is taken by Gauss-Hermite quadrature.
            std = jnp.exp(normal.log_std)
            slopes = jax.vmap(lambda node: self._log_slope(normal.mean + std * node))(
                jnp.asarray(_NODES, float)
            )
            entropies += (jnp.asarray(_WEIGHTS / _WEIGHTS.sum(), float)[:, None] * slopes).sum(0)
        return jnp.where(normal.present, entropies, 0).sum()

    def outputs_for(self, action: Any) -> Float[Array, " output"]:
        mean = jnp.broadcast_to(jnp.asarray(action, dtype=float), (self.size,))
        if self.low is not None:
            low, high = self._bounds
            squashed = jnp.clip(2 * (mean - low) / (high - low) - 1, -1, 1)
            mean = jnp.clip(jnp.arctanh(squashed), -_SATURATED, _SATURATED)
        return jnp.concatenate([mean, jnp.full(self.size, MIN_LOG_STD)])

    @property
    def _bounds(self) -> tuple[Vector, Vector]:
        return jnp.array(self.low, dtype=float), jnp.array(self.high, dtype=float)

    def _log_slope(self, sample: Vector) -> Vector:
        """log(d action / d sample), in a form that stays finite where tanh saturates."""
        if self.low is None:
            return jnp.zeros_like(sample)
        low, high = self._bounds
        return jnp.log(2 * (high - low)) + 2 * sample - 2 * jax.nn.softplus(2 * sample)
