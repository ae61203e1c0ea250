"""The recurrent network of the POLA paper."""

from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx.agents.layers import gru_cell, linear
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
        memory = self.cell(self._encode(observation), memory)
        return memory, self.head(memory)

    def prepared(self) -> Network:
        listing = self.observation_space.listing
        if listing is None:
            return self
        cell, features = self.cell, jax.vmap(self._encode)(jnp.array(listing, dtype=float))
        assert cell.bias_n is not None
        assert self.head.bias is not None
        return _TabulatedGRU(
            jax.vmap(lambda row: row @ cell.weight_ih.T + cell.bias)(features),
            cell.weight_hh.T,
            cell.bias_n,
            self.head.weight.T,
            self.head.bias,
            self.observation_space,
        )

    def _encode(self, observation: Float[Array, " feature"]) -> Float[Array, " encoded"]:
        features = observation
        for depth, layer in enumerate(self.encoder):
            features = jax.nn.relu(layer(features)) if depth == 0 else layer(features)
        return features


class _TabulatedGRU(Network):
    """A `GRU` that looks up each observation's part of the gates, which halves its arithmetic.

    Weights are stored as (in, out). The other way round, XLA transposes every round's activations.
    """

    input_gates: Float[Array, "row gate"]
    recurrent_weight: Float[Array, "hidden gate"]
    new_bias: Float[Array, " hidden"]
    head_weight: Float[Array, "hidden output"]
    head_bias: Float[Array, " output"]
    observation_space: ObservationSpace = eqx.field(static=True)

    def initial_memory(self) -> Float[Array, " hidden"]:
        return jnp.zeros_like(self.new_bias)

    def __call__(
        self, memory: Float[Array, " hidden"], observation: Float[Array, " feature"]
    ) -> tuple[Float[Array, " hidden"], Float[Array, " output"]]:
        inputs = self.observation_space.look_up(self.input_gates, observation)
        reset_in, update_in, new_in = jnp.split(inputs, 3)
        reset_own, update_own, new_own = jnp.split(memory @ self.recurrent_weight, 3)
        new = jnp.tanh(new_in + jax.nn.sigmoid(reset_in + reset_own) * (new_own + self.new_bias))
        memory = new + jax.nn.sigmoid(update_in + update_own) * (memory - new)
        return memory, memory @ self.head_weight + self.head_bias
