"""The Gordon-Schaefer fishery, with the numbers of Pax (Khan et al., 2024)."""

from typing import Annotated, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx.core.checking import is_tracer
from pola_eqx.core.overrides import claim
from pola_eqx.core.settings import Scalar, Setting, as_count, as_scalar
from pola_eqx.distributions.gaussian import Gaussian
from pola_eqx.errors import SettingError
from pola_eqx.games.base import CutOff, Game, Transition, constant_strategies, own_view_first
from pola_eqx.networks.base import Network
from pola_eqx.networks.spaces import ObservationSpace


class Waters(NamedTuple):
    """The stock, as a share of what the waters can hold, and the last round's efforts."""

    stock: Scalar
    efforts: Float[Array, " agent"]


class Fishery(Game):
    """Agents fish one stock s, which grows by `growth * s * (1 - s)` a round.

    Each chooses an effort e, catches `catchability * e * s`, and earns `price` for each unit
    caught, less `cost` for each of effort. If the catches exceed the grown stock, they share it.
    An agent sees the last efforts, its own first, over `max_effort`; the stock; and its own seat,
    one-hot.

    Attributes:
        rounds: The number of rounds after which an episode is cut off.
    """

    rounds: CutOff = eqx.field(default=300, converter=as_count, static=True, kw_only=True)
    growth: Annotated[Scalar, Setting("Growth rate of a small stock.", 0, 1)] = eqx.field(
        default=0.15, converter=as_scalar
    )
    catchability: Annotated[
        Scalar, Setting("Share of the stock that an effort of 1 takes.", 1e-9)
    ] = eqx.field(default=0.009, converter=as_scalar)
    price: Annotated[Scalar, Setting("What a unit of stock sells for.", 1e-9)] = eqx.field(
        default=200.0, converter=as_scalar
    )
    cost: Annotated[Scalar, Setting("The cost of a unit of effort.", 0)] = eqx.field(
        default=0.9, converter=as_scalar
    )
    first_stock: Annotated[Scalar, Setting("The stock at the start.", 0, 1)] = eqx.field(
        default=0.5, converter=as_scalar
    )
    max_effort: Annotated[float, Setting("The greatest effort of one agent.", 1e-6)] = eqx.field(
        default=10.0, converter=float, static=True
    )

    def __check_init__(self) -> None:
        needed = self._open_access / self.agents
        if not is_tracer(needed) and needed > self.max_effort:
            raise SettingError(
                "max_effort", f"must allow open access, at {needed:g} each, got {self.max_effort:g}"
            )

    @property
    def observation_space(self) -> ObservationSpace:
        return ObservationSpace(2 * self.agents + 1)

    @property
    def action_distribution(self) -> Gaussian:
        return Gaussian(1, low=0, high=self.max_effort)

    def reset(self, key: PRNGKeyArray) -> Waters:
        return Waters(self.first_stock, jnp.zeros(self.agents))

    def observe(self, state: Waters) -> Float[Array, "{self.agents} feature"]:
        efforts = own_view_first(state.efforts[:, None])[..., 0] / self.max_effort
        return jnp.column_stack([efforts, jnp.full(self.agents, state.stock), jnp.eye(self.agents)])

    def step(
        self, state: Waters, actions: Float[Array, "{self.agents} 1"], key: PRNGKeyArray
    ) -> Transition:
        stock, efforts = state.stock, actions[:, 0]
        grown = stock + self.growth * stock * (1 - stock)
        sought = self.catchability * efforts * stock
        catches = sought * jnp.where(sought.sum() > grown, grown / sought.sum(), 1)
        return Transition(
            Waters(jnp.maximum(grown - catches.sum(), 0), efforts),
            self.price * catches - self.cost * efforts,
            metrics={"effort": efforts, "stock": jnp.full(self.agents, stock)},
        )

    @claim(survives=("observe", "action_distribution"))
    def scripted(self) -> dict[str, Network]:
        """Equal shares of the constant efforts `optimum`, `nash` and `open_access`."""
        shares = {"optimum": 1 / 2, "nash": self.agents / (self.agents + 1), "open_access": 1}
        each = self._open_access / self.agents
        return constant_strategies(self, {name: share * each for name, share in shares.items()})

    @property
    def _open_access(self) -> Scalar:
        """The total effort whose steady catch only just pays for it."""
        break_even_stock = self.cost / (self.price * self.catchability)
        return self.growth / self.catchability * (1 - break_even_stock)
