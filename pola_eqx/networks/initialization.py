"""Initialisers. Layers start as Flax's do, which the published rates assume."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx.core.settings import Setting
from pola_eqx.errors import SettingError

PIN_FIRST_LOGIT = Setting("Fix the first action's logit at 0, as the paper's exact policies do.")

# Equinox stores weights as (out, in), the reverse of what JAX's initialisers assume.
_fan_in_normal = jax.nn.initializers.lecun_normal(in_axis=-1, out_axis=-2)


def linear(inputs: int, outputs: int, key: PRNGKeyArray) -> eqx.nn.Linear:
    """Truncated normal weights of variance 1 / inputs, and zero biases."""
    return _linear_with(_fan_in_normal(key, (outputs, inputs)), key)


def orthogonal_linear(inputs: int, outputs: int, gain: float, key: PRNGKeyArray) -> eqx.nn.Linear:
    """Orthogonal weights times `gain`, and zero biases."""
    return _linear_with(gain * _orthogonal(outputs, inputs, key), key)


def _linear_with(weight: Float[Array, "output input"], key: PRNGKeyArray) -> eqx.nn.Linear:
    outputs, inputs = weight.shape
    return eqx.tree_at(
        lambda layer: (layer.weight, layer.bias),
        eqx.filter_eval_shape(eqx.nn.Linear, inputs, outputs, key=key),
        (weight, jnp.zeros(outputs)),
    )


def gru_cell(inputs: int, hidden: int, key: PRNGKeyArray) -> eqx.nn.GRUCell:
    """Input weights as in `linear`, an orthogonal recurrent matrix for each gate, zero biases."""
    keys = jax.random.split(key, 4)
    recurrent = jax.lax.map(lambda key: _orthogonal(hidden, hidden, key), keys[1:])
    return eqx.tree_at(
        lambda cell: (cell.weight_ih, cell.weight_hh, cell.bias, cell.bias_n),
        eqx.filter_eval_shape(eqx.nn.GRUCell, inputs, hidden, key=key),
        (
            _fan_in_normal(keys[0], (3 * hidden, inputs)),
            recurrent.reshape(3 * hidden, hidden),
            jnp.zeros(3 * hidden),
            jnp.zeros(hidden),
        ),
    )


def _orthogonal(rows: int, columns: int, key: PRNGKeyArray) -> Float[Array, "{rows} {columns}"]:
    # One at a time: two batched QR factorisations at once deadlock XLA on a two-core machine.
    @jax.custom_batching.sequential_vmap
    def draw(key: PRNGKeyArray) -> Float[Array, "row column"]:
        return jax.random.orthogonal(key, rows, m=columns)

    return draw(key)


def free_outputs(outputs: int, pin_first_logit: bool) -> int:
    """Count a network's outputs that have weights."""
    if pin_first_logit and outputs == 1:
        raise SettingError("pin_first_logit", "would leave a critic nothing to learn")
    return int(outputs) - int(pin_first_logit)


def with_pinned(free: Float[Array, " free"], pin_first_logit: bool) -> Float[Array, " output"]:
    """Prepend the pinned logit, if any, to the outputs that have weights."""
    return jnp.pad(free, (1, 0)) if pin_first_logit else free
