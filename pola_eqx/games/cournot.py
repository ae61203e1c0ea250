"""Cournot competition, with the numbers of Pax (Khan et al., 2024)."""

from typing import Annotated, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.core.checking import is_tracer
from pola_eqx.core.overrides import claim
from pola_eqx.core.settings import Scalar, Setting, as_count, as_scalar
from pola_eqx.distributions.gaussian import Gaussian
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Flag, Game, Length, Transition, constant_strategies, own_view_first
from pola_eqx.networks.base import Network
from pola_eqx.networks.spaces import ObservationSpace


class Market(NamedTuple):
    """The last round's quantities and price, which start as zeros, and the rounds so far."""

    quantities: Float[Array, " agent"]
    price: Scalar
    played: Int[Array, ""]


class Cournot(Game):
    """Each firm chooses a quantity q, and earns q (price - cost). The price falls with the total.

    The price is `intercept - slope * total`, and has no floor. A firm sees the last quantities,
    its own first, over `max_quantity`, and then the last price over `intercept`.

    Attributes:
        rounds: The number of rounds after which an episode ends.
    """

    rounds: Length = eqx.field(default=1, converter=as_count, static=True, kw_only=True)
    intercept: Annotated[Scalar, Setting("The price when nothing is made.", 1e-6)] = eqx.field(
        default=100.0, converter=as_scalar
    )
    slope: Annotated[Scalar, Setting("What each unit takes off the price.", 1e-6)] = eqx.field(
        default=1.0, converter=as_scalar
    )
    cost: Annotated[Scalar, Setting("The cost of making a unit.", 0)] = eqx.field(
        default=10.0, converter=as_scalar
    )
    max_quantity: Annotated[float, Setting("The most that a firm can make.", 1e-6)] = eqx.field(
        default=100.0, converter=float, static=True
    )

    def __check_init__(self) -> None:
        monopoly = self._break_even / 2
        if not is_tracer(monopoly) and monopoly > self.max_quantity:
            raise SettingError(
                "max_quantity", f"must allow a monopolist's {monopoly:g}, got {self.max_quantity:g}"
            )

    @property
    def observation_space(self) -> ObservationSpace:
        return ObservationSpace(self.agents + 1)

    @property
    def action_distribution(self) -> Gaussian:
        return Gaussian(1, low=0, high=self.max_quantity)

    @property
    def symmetric(self) -> Flag:
        return True

    def reset(self, key: PRNGKeyArray) -> Market:
        return Market(jnp.zeros(self.agents), as_scalar(0), jnp.zeros((), dtype=int))

    def observe(self, state: Market) -> Float[Array, "{self.agents} feature"]:
        quantities = own_view_first(state.quantities[:, None])[..., 0] / self.max_quantity
        return jnp.column_stack([quantities, jnp.full(self.agents, state.price / self.intercept)])

    def step(
        self, state: Market, actions: Float[Array, "{self.agents} 1"], key: PRNGKeyArray
    ) -> Transition:
        quantities = actions[:, 0]
        price = self.intercept - self.slope * quantities.sum()
        return Transition(
            Market(quantities, price, state.played + 1),
            quantities * (price - self.cost),
            state.played + 1 >= self.rounds,
            {"quantity": quantities},
        )

    @claim(survives=("observe", "action_distribution"))
    def scripted(self) -> dict[str, Network]:
        """`nash`, `cartel`, Stackelberg's `leader`, and the `follower` of one leader."""
        shares = {
            "nash": 1 / (self.agents + 1),
            "cartel": 1 / (2 * self.agents),
            "leader": 1 / 2,
            "follower": 1 / (2 * self.agents),
        }
        return constant_strategies(self, {name: x * self._break_even for name, x in shares.items()})

    @property
    def _break_even(self) -> Scalar:
        """The total quantity at which the price falls to the cost."""
        return (self.intercept - self.cost) / self.slope
