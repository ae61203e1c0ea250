"""A table with a row of outputs for each observation: a memory-one policy."""

from typing import Annotated

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx.core.overrides import claim
from pola_eqx.core.settings import Setting, check_settings
from pola_eqx.distributions import log_probs
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.networks.base import Network
from pola_eqx.networks.initialization import PIN_FIRST_LOGIT, free_outputs, with_pinned
from pola_eqx.networks.spaces import MAX_NUMBERED, ObservationSpace


class Tabular(Network):
    """Looks the current observation up in a table. In a repeated game, that is memory one.

    Args:
        observation_space: The space of its inputs. The game must number its observations.
        outputs: The number of actions for a policy, and 1 for a critic.
        key: Draws the first weights.

    Attributes:
        table: A row of outputs for each observation, in the order of their numbers.
    """

    table: Float[Array, "row output"]
    observation_space: ObservationSpace = eqx.field(static=True)
    pin_first_logit: bool = eqx.field(static=True)

    def __init__(
        self,
        observation_space: ObservationSpace,
        outputs: int,
        *,
        scale: Annotated[
            int | float, Setting("Standard deviation of the first entries.", 0)
        ] = 0.07,
        bias: Annotated[
            int | float, Setting("Added at first to each row's last entry, which favours C over D.")
        ] = 0.0,
        pin_first_logit: Annotated[bool, PIN_FIRST_LOGIT] = False,
        key: PRNGKeyArray,
    ) -> None:
        check_settings(Tabular, {"scale": scale, "bias": bias})
        rows = observation_space.count
        if rows is not None and rows > MAX_NUMBERED:
            raise SettingError(
                "kind",
                f"this game has more observations than the {MAX_NUMBERED:,} that a table holds: "
                "use a smaller observation, 'mlp' or 'gru'",
            )
        if rows is None or observation_space.strides is None:
            raise SettingError("kind", "a table needs a game that numbers its observations")
        self.table = scale * jax.random.normal(key, (rows, free_outputs(outputs, pin_first_logit)))
        if bias:
            self.table = self.table.at[:, -1].add(bias)
        self.pin_first_logit = bool(pin_first_logit)
        self.observation_space = observation_space

    def __call__(
        self, memory: None, observation: Float[Array, " feature"]
    ) -> tuple[None, Float[Array, " output"]]:
        # Minus infinity would turn the sums and differences of outputs into NaN.
        row = self.observation_space.look_up(log_probs.floored(self.table), observation)
        return None, with_pinned(row, self.pin_first_logit)

    @claim(survives=["initial_memory"], otherwise=None)  # an own `__call__` may read any space
    def _check_space(self, role: str, space: ObservationSpace) -> None:
        own = self.observation_space
        if space.strides is not None and (own.count, own.strides) != (space.count, space.strides):
            raise AxisError(
                f"the {role}'s table was made for another game: it numbers {own.count} "
                f"observations in its own way, and this game has {space.count}"
            )
