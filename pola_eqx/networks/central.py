"""A centralised critic, which reads the observations of all the seats."""

import dataclasses
import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from pola_eqx.core.axes import replace_unchecked
from pola_eqx.core.settings import checked_count
from pola_eqx.errors import AxisError
from pola_eqx.networks.base import Network, prepare
from pola_eqx.networks.context import Context
from pola_eqx.networks.spaces import ObservationSpace, joined


class Central(Network):
    """A critic whose `network` reads its own seat's observation, and then its co-players'.

    Those come in cyclic order from the next seat on, so one critic serves every seat. Vectors are
    concatenated. Images get the seats as more channels, and each array of a dictionary is joined
    with its like.

    Args:
        observation_space: The space of one seat's observations.
        outputs: The number of values.
        network: Makes the inner network, as in `Population.create`.
        seats: The number of seats in the game.
        key: Draws the first weights.
    """

    network: Network
    seats: int = eqx.field(static=True)
    has_layout: bool = eqx.field(static=True)

    def __init__(
        self,
        observation_space: ObservationSpace,
        outputs: int,
        *,
        network: Callable[..., Network],
        seats: int,
        key: PRNGKeyArray,
    ) -> None:
        self.seats = checked_count("seats", seats, minimum=2)
        self.has_layout = observation_space.layout is not None
        self.network = network(_joint_space(observation_space, self.seats), outputs, key=key)

    def initial_memory(self) -> tuple[Context, PyTree[Array]]:
        return Context(), self.network.initial_memory()

    def __call__(
        self, memory: tuple[Context, PyTree[Array]], observation: Float[Array, " feature"]
    ) -> tuple[tuple[Context, PyTree[Array]], Float[Array, " output"]]:
        context, own_memory = memory
        if (others := context.others) is None:
            raise AxisError(
                "a Central reads every seat's observations, so it cannot be a policy, and runs "
                "only through play.replay"
            )
        if others.ndim == 2 and len(others) != self.seats - 1:
            raise AxisError(f"the critic was made for {self.seats} seats, not {len(others) + 1}")
        others = jnp.broadcast_to(jnp.atleast_2d(others), (self.seats - 1, len(observation)))
        seen = jnp.concatenate([observation[None], others.astype(observation.dtype)])
        own_memory, outputs = self.network(
            own_memory, (seen.T if self.has_layout else seen).ravel()
        )
        return (context, own_memory), outputs

    def _for_space(self, space: ObservationSpace | None) -> Network:
        return replace_unchecked(self, network=prepare(self.network))

    def _check_space(self, role: str, space: ObservationSpace) -> None:
        self.network._check_space(role, _joint_space(space, self.seats))


def holds_central(network: Network) -> bool:
    """Return True if `network` or any inside it is a `Central`."""

    def is_central(node: object) -> bool:
        return isinstance(node, Central)

    return any(map(is_central, jax.tree.leaves(network, is_leaf=is_central)))


@functools.cache
def _joint_space(space: ObservationSpace, seats: int) -> ObservationSpace:
    if space.layout is None:
        return functools.reduce(lambda joint, own: joined(joint, "", own), [space] * seats)
    shapes = [(*x.shape, seats) if len(x.shape) > 1 else (x.size * seats,) for x in space.layout]
    parts = (dataclasses.replace(x, shape=y) for x, y in zip(space.layout, shapes, strict=True))
    return ObservationSpace(space.size * seats, layout=tuple(parts))
