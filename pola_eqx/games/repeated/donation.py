"""The prisoner's dilemma in the form that studies of reputation use."""

from typing import Annotated

import equinox as eqx
from jaxtyping import Array, Float, Int

from pola_eqx.core.settings import Scalar, Setting, as_scalar
from pola_eqx.games.base import Flag, require_two_seats
from pola_eqx.games.repeated.base import RepeatedGame


class Donation(RepeatedGame):
    """Each of two agents refuses (0), or pays `cost` to give the other `benefit` (1)."""

    benefit: Annotated[Scalar, Setting("What a donation gives its recipient (b).", 0)] = eqx.field(
        default=2.0, converter=as_scalar
    )
    cost: Annotated[Scalar, Setting("What it costs the donor (c).", 0)] = eqx.field(
        default=1.0, converter=as_scalar
    )

    def __check_init__(self) -> None:
        require_two_seats(self, "a donation")

    def _pays_seats_alike(self) -> Flag:
        return True

    def rewards(self, actions: Int[Array, "2"]) -> Float[Array, "2"]:
        gives = actions.astype(float)
        return self.benefit * gives[::-1] - self.cost * gives
