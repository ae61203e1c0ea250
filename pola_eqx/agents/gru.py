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

    def initial_memory(self) -> Float[Array, " hidden"]:
        return jnp.zeros(self.cell.hidden_size)

    def __call__(
        self, memory: Float[Array, " hidden"], observation: Float[Array, " feature"]
    ) -> tuple[Float[Array, " hidden"], Float[Array, " output"]]:
        features = observation
        for depth, layer in enumerate(self.encoder):
            features = jax.nn.relu(layer(features)) if depth == 0 else layer(features)
        memory = self.cell(features, memory)
        return memory, self.head(memory)
