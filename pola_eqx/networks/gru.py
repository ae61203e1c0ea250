"""The recurrent network of the POLA paper."""

from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx.core.axes import replace_unchecked
from pola_eqx.core.settings import Setting, as_count, check_settings
from pola_eqx.networks.base import Network
from pola_eqx.networks.initialization import gru_cell, linear
from pola_eqx.networks.spaces import ObservationSpace


class GRU(Network):
    """Linear, ReLU, GRU, Linear. As in the official code, a second encoder layer has no ReLU.

    Args:
        observation_space: The space of its inputs.
        outputs: The number of actions for a policy, and 1 for a critic.
        key: Draws the first weights, as Flax does.

    Attributes:
        encoder: The layers before the cell.
        cell: The recurrent cell, whose state is the memory.
        head: The layer from the memory to the outputs.
    """

    encoder: tuple[eqx.nn.Linear, ...]
    cell: eqx.nn.GRUCell
    head: eqx.nn.Linear
    observation_space: ObservationSpace = eqx.field(static=True)

    def __init__(
        self,
        observation_space: ObservationSpace,
        outputs: int,
        *,
        hidden: Annotated[int, Setting("Units in the GRU and each encoder layer.", minimum=1)] = 64,
        encoder_layers: Annotated[
            int, Setting("Linear layers before the GRU.", minimum=0, maximum=2)
        ] = 1,
        key: PRNGKeyArray,
    ) -> None:
        check_settings(GRU, {"hidden": hidden, "encoder_layers": encoder_layers})
        hidden, encoder_layers = as_count(hidden), as_count(encoder_layers)
        cell_key, head_key, *encoder_keys = jax.random.split(key, 2 + encoder_layers)
        inputs = [observation_space.size, hidden, hidden]
        self.encoder = tuple(linear(inputs[i], hidden, key) for i, key in enumerate(encoder_keys))
        self.cell = gru_cell(inputs[encoder_layers], hidden, cell_key)
        self.head = linear(hidden, as_count(outputs), head_key)
        self.observation_space = observation_space

    def initial_memory(self) -> Float[Array, " hidden"]:
        return jnp.zeros(self.cell.hidden_size)

    def __call__(
        self, memory: Float[Array, " hidden"], observation: Float[Array, " feature"]
    ) -> tuple[Float[Array, " hidden"], Float[Array, " output"]]:
        memory = self.cell(_encode(self.encoder, observation), memory)
        return memory, self.head(memory)

    def prepared(self) -> Network:
        cell, layers = self.cell, (*self.encoder, self.head)
        dense = [
            _Dense(layer.weight.T, layer.bias)
            for layer in layers
            if type(layer) is eqx.nn.Linear and layer.bias is not None
        ]
        is_plain = type(cell) is eqx.nn.GRUCell and len(dense) == len(layers)
        if not is_plain or cell.bias is None or cell.bias_n is None:
            return self
        gates = _Dense(cell.weight_ih.T, cell.bias)
        return _PreparedGRU(tuple(dense[:-1]), gates, cell.weight_hh.T, cell.bias_n, dense[-1])


def _encode(layers: tuple, observation: Float[Array, " feature"]) -> Float[Array, " encoded"]:
    features = observation
    for depth, layer in enumerate(layers):
        features = jax.nn.relu(layer(features)) if depth == 0 else layer(features)
    return features


class _Dense(eqx.Module):
    """A linear layer with its weight as (in, out), so that XLA transposes no activation."""

    weight: Float[Array, "input output"]
    bias: Float[Array, " output"]

    def __call__(self, features: Float[Array, " input"]) -> Float[Array, " output"]:
        return features @ self.weight + self.bias


class _PreparedGRU(Network):
    """A `GRU`, laid out for speed.

    With a `space`, `gate_table` holds the input's share of the gates for every observation in it,
    which halves the arithmetic.
    """

    encoder: tuple[_Dense, ...]
    input_gates: _Dense
    recurrent_weight: Float[Array, "hidden gate"]
    new_bias: Float[Array, " hidden"]
    head: _Dense
    gate_table: Float[Array, "row gate"] | None = None
    space: ObservationSpace | None = eqx.field(default=None, static=True)

    def initial_memory(self) -> Float[Array, " hidden"]:
        return jnp.zeros(self.new_bias.shape)

    def _for_space(self, space: ObservationSpace | None) -> Network:
        if space is None or not space._listed_count:
            return self
        table = jax.vmap(self._gates_from_input)(space._listed())
        return replace_unchecked(self, gate_table=table, space=space)

    def _gates_from_input(self, observation: Float[Array, " feature"]) -> Float[Array, " gate"]:
        if self.space is None or self.gate_table is None:
            return self.input_gates(_encode(self.encoder, observation))
        return self.space.look_up(self.gate_table, observation)

    def __call__(
        self, memory: Float[Array, " hidden"], observation: Float[Array, " feature"]
    ) -> tuple[Float[Array, " hidden"], Float[Array, " output"]]:
        reset_in, update_in, new_in = jnp.split(self._gates_from_input(observation), 3)
        reset_own, update_own, new_own = jnp.split(memory @ self.recurrent_weight, 3)
        new = jnp.tanh(new_in + jax.nn.sigmoid(reset_in + reset_own) * (new_own + self.new_bias))
        memory = new + jax.nn.sigmoid(update_in + update_own) * (memory - new)
        return memory, self.head(memory)
