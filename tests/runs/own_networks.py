"""Networks as users bring them, in a module that another process can import."""

import dataclasses
from functools import partial
from typing import Any

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx

from pola_eqx import Adapter, Network


class LinenMLP(nn.Module):
    outputs: int
    hidden: int = 3
    activation: str = "tanh"

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.outputs)(getattr(nn, self.activation)(nn.Dense(self.hidden)(x)))


class LinenLSTM(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, carry, x):
        carry, y = nn.OptimizedLSTMCell(2)(carry, x)
        return carry, nn.Dense(self.outputs)(y)


class LinenValue(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(1)(x).squeeze(-1)


class LinenCounter(nn.Module):
    @nn.compact
    def __call__(self, x):
        return x[:2] * self.variable("counts", "calls", jnp.ones, ()).value


class Spectral(Network):
    head: eqx.nn.SpectralNorm

    def __init__(self, observation_space, outputs, *, key):
        layer = eqx.nn.Linear(observation_space.size, outputs, key=key)
        self.head = eqx.nn.SpectralNorm(layer, "weight", inference=True, key=key)

    def __call__(self, memory, observation):
        return None, self.head(observation, eqx.nn.State(self.head))[0]


class NnxMLP(nnx.Module):
    def __init__(self, inputs, outputs, *, hidden=3, rngs):
        self.layers = nnx.Sequential(
            nnx.Linear(inputs, hidden, rngs=rngs), nnx.tanh, nnx.Linear(hidden, outputs, rngs=rngs)
        )

    def __call__(self, x):
        return self.layers(x)


class NnxGRU(nnx.Module):
    def __init__(self, inputs, outputs, memory, rngs):
        self.cell = nnx.GRUCell(inputs, memory, rngs=rngs)
        self.head = nnx.Linear(memory, outputs, rngs=rngs)

    def __call__(self, carry, x):
        carry, y = self.cell(carry, x)
        return carry, self.head(y)


def pair(outputs):
    def init(key, x):
        return [jax.random.normal(key, (outputs, len(x))), 0.5]

    return init, lambda params, x: params[1] * (params[0] @ x)


def fading_pair(outputs, decay=0.5):
    def init(key, carry, x):
        return {"w": jax.random.normal(key, (outputs, len(x)))}

    def apply(params, carry, x):
        carry = decay * carry + params["w"] @ x
        return carry, carry

    return init, apply


class Tied(Network):
    layers: eqx.nn.Shared
    head: eqx.nn.Linear

    def __init__(self, observation_space, outputs, *, depth: int = 2, key):
        size, (last, *keys) = observation_space.size, jax.random.split(key, depth + 1)
        layers = tuple(eqx.nn.Linear(size, size, key=each) for each in keys)
        self.layers = eqx.nn.Shared(layers, lambda x: x[depth - 1].weight, lambda x: x[0].weight)
        self.head = eqx.nn.Linear(size, outputs, key=last)

    def __call__(self, memory, observation):
        for layer in self.layers():
            observation = jnp.tanh(layer(observation))
        return None, self.head(observation)


@dataclasses.dataclass(frozen=True)
class Temperature:
    value: float

    def __post_init__(self):
        object.__setattr__(self, "inverse", 1 / self.value)


class HoldsLinen(Network):
    params: Any
    module: nn.Module = eqx.field(static=True)
    temperature: Temperature = eqx.field(static=True)

    def __init__(self, observation_space, outputs, *, key):
        self.module, self.temperature = nn.Dense(outputs), Temperature(2.0)
        self.params = self.module.init(key, jnp.zeros(observation_space.size))

    def __call__(self, memory, observation):
        return None, self.module.apply(self.params, observation) * self.temperature.inverse


MAKERS = {
    "linen": partial(Adapter, module=LinenMLP, activation="relu"),
    "linen_lstm": partial(Adapter, module=LinenLSTM, memory=(2, 2)),
    "nnx": partial(Adapter, module=NnxMLP),
    "nnx_gru": partial(Adapter, module=NnxGRU, memory=2),
    "pair": partial(Adapter, module=pair),
    "fading_pair": lambda space, outputs, key: Adapter(
        space, outputs, module=fading_pair, memory=outputs, key=key
    ),
    "shared": Tied,
    "holds_linen": HoldsLinen,
}


class Ensemble(Network):
    """The sum of one network of each kind, so that a tool compiles once for them all."""

    members: dict[str, Network]

    def __init__(self, observation_space, outputs, *, key):
        keys = dict(zip(MAKERS, jax.random.split(key, len(MAKERS)), strict=True))
        self.members = {x: MAKERS[x](observation_space, outputs, key=keys[x]) for x in MAKERS}

    def initial_memory(self):
        return {name: member.initial_memory() for name, member in self.members.items()}

    def __call__(self, memory, observation):
        results = {name: each(memory[name], observation) for name, each in self.members.items()}
        return {k: v[0] for k, v in results.items()}, sum(v[1] for v in results.values())
