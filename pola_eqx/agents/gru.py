"""The recurrent network of the POLA paper."""

from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx.agents.initialization import gru_cell, linear
from pola_eqx.network import Network, ObservationSpace
from pola_eqx.settings import Setting, check_settings


class GRU(Network):
    """Linear, ReLU, GRU, Linear. As in the official code, a second encoder layer has no ReLU."""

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
        cell_key, head_key, *encoder_keys = jax.random.split(key, 2 + encoder_layers)
        inputs = [observation_space.size, hidden, hidden]
        self.encoder = tuple(linear(inputs[i], hidden, key) for i, key in enumerate(encoder_keys))
        self.cell = gru_cell(inputs[encoder_layers], hidden, cell_key)
        self.head = linear(hidden, outputs, head_key)
        self.observation_space = observation_space

    def initial_memory(self) -> Float[Array, " hidden"]:
        return jnp.zeros(self.cell.hidden_size)

    def __call__(
        self, memory: Float[Array, " hidden"], observation: Float[Array, " feature"]
    ) -> tuple[Float[Array, " hidden"], Float[Array, " output"]]:
        return self.prepared()(memory, observation)

    def prepared(self) -> Network:
        cell, listing = self.cell, self.observation_space.listing
        assert cell.bias is not None
        assert cell.bias_n is not None
        layers = [*map(_Affine.of, self.encoder), _Affine(cell.weight_ih.T, cell.bias)]
        gates = _InputGates(tuple(layers))
        return _PreparedGRU(
            gates if listing is None else jax.vmap(gates)(jnp.asarray(np.array(listing), float)),
            cell.weight_hh.T,
            cell.bias_n,
            _Affine.of(self.head),
            self.observation_space,
        )


class _Affine(eqx.Module):
    """Stores its weight as (in, out). The other way round, XLA transposes every activation."""

    weight: Float[Array, "input output"]
    bias: Float[Array, " output"]

    @classmethod
    def of(cls, layer: eqx.nn.Linear) -> "_Affine":
        assert layer.bias is not None
        return cls(layer.weight.T, layer.bias)

    def __call__(self, features: Float[Array, " input"]) -> Float[Array, " output"]:
        return features @ self.weight + self.bias


class _InputGates(eqx.Module):
    """The encoder, and then the observation's part of the gates."""

    layers: tuple[_Affine, ...]

    def __call__(self, observation: Float[Array, " feature"]) -> Float[Array, " gate"]:
        features = observation
        for depth, layer in enumerate(self.layers):
            features = layer(jax.nn.relu(features) if depth == 1 else features)
        return features


class _PreparedGRU(Network):
    """A `GRU`, laid out for speed. A table of input gates halves its arithmetic."""

    input_gates: _InputGates | Float[Array, "row gate"]
    recurrent_weight: Float[Array, "hidden gate"]
    new_bias: Float[Array, " hidden"]
    head: _Affine
    observation_space: ObservationSpace = eqx.field(static=True)

    def initial_memory(self) -> Float[Array, " hidden"]:
        return jnp.zeros_like(self.new_bias)

    def __call__(
        self, memory: Float[Array, " hidden"], observation: Float[Array, " feature"]
    ) -> tuple[Float[Array, " hidden"], Float[Array, " output"]]:
        if isinstance(self.input_gates, _InputGates):
            inputs = self.input_gates(observation)
        else:
            inputs = self.observation_space.look_up(self.input_gates, observation)
        reset_in, update_in, new_in = jnp.split(inputs, 3)
        reset_own, update_own, new_own = jnp.split(memory @ self.recurrent_weight, 3)
        new = jnp.tanh(new_in + jax.nn.sigmoid(reset_in + reset_own) * (new_own + self.new_bias))
        memory = new + jax.nn.sigmoid(update_in + update_own) * (memory - new)
        return memory, self.head(memory)
