"""A feed-forward network over the current observation."""

import itertools
from typing import Annotated, Literal

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx.core.settings import Setting, as_count, check_settings
from pola_eqx.networks.base import Network
from pola_eqx.networks.initialization import (
    PIN_FIRST_LOGIT,
    free_outputs,
    linear,
    orthogonal_linear,
    with_pinned,
)
from pola_eqx.networks.spaces import ObservationSpace

Activation = Literal["relu", "tanh"]


class MLP(Network):
    """`depth` hidden layers of `hidden` units, then a linear head. It has no memory.

    Args:
        observation_space: The space of its inputs.
        outputs: The number of actions for a policy, and 1 for a critic.
        key: Draws the first weights.

    Attributes:
        layers: The hidden layers and the head.
    """

    layers: tuple[eqx.nn.Linear, ...]
    activation: Activation = eqx.field(static=True)
    pin_first_logit: bool = eqx.field(static=True)

    def __init__(
        self,
        observation_space: ObservationSpace,
        outputs: int,
        *,
        hidden: Annotated[int, Setting("Units in each hidden layer.", minimum=1)] = 64,
        depth: Annotated[int, Setting("Number of hidden layers.", minimum=0, maximum=64)] = 1,
        activation: Annotated[Activation, Setting("Follows each hidden layer.")] = "relu",
        init: Annotated[
            Literal["normal", "uniform", "orthogonal"],
            Setting("The first weights: as in Flax, in PyTorch, or in most PPO codes."),
        ] = "normal",
        pin_first_logit: Annotated[bool, PIN_FIRST_LOGIT] = False,
        key: PRNGKeyArray,
    ) -> None:
        check_settings(MLP, {"hidden": hidden, "depth": depth})
        hidden, depth = as_count(hidden), as_count(depth)
        # Under `orthogonal`, a policy's small head makes it start with all actions alike.
        gains = [2**0.5] * depth + [1.0 if outputs == 1 else 0.01]
        outputs = free_outputs(outputs, pin_first_logit)
        sizes = itertools.pairwise([observation_space.size, *[hidden] * depth, outputs])
        keys = jax.random.split(key, depth + 1)

        def layer(size: tuple[int, int], gain: float, key: PRNGKeyArray) -> eqx.nn.Linear:
            if init == "orthogonal":
                return orthogonal_linear(*size, gain, key)
            return linear(*size, key) if init == "normal" else eqx.nn.Linear(*size, key=key)

        self.layers = tuple(map(layer, sizes, gains, keys))
        self.activation, self.pin_first_logit = activation, bool(pin_first_logit)

    def __call__(
        self, memory: None, observation: Float[Array, " feature"]
    ) -> tuple[None, Float[Array, " output"]]:
        features = observation
        for layer in self.layers[:-1]:
            features = getattr(jax.nn, self.activation)(layer(features))
        return None, with_pinned(self.layers[-1](features), self.pin_first_logit)
