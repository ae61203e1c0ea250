"""A repeated game with any table of payoffs."""

import itertools
from typing import Annotated, Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pola_eqx.core.checking import is_tracer
from pola_eqx.core.settings import Setting
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Flag, bool_unless_traced
from pola_eqx.games.repeated.base import RepeatedGame


def _by_other_cooperators(defector: list[int], cooperator: list[int]) -> Float[np.ndarray, "..."]:
    """The table of a symmetric game, from what each action pays as 0, 1, ... others cooperate."""
    agents = len(defector)
    payoffs = [
        [cooperator[sum(joint) - 1] if action else defector[sum(joint)] for action in joint]
        for joint in itertools.product((0, 1), repeat=agents)
    ]
    return np.array(payoffs, dtype=float).reshape(*[2] * agents, agents)


NAMED = {
    "prisoners_dilemma": _by_other_cooperators([-2, 0], [-3, -1]),
    "stag_hunt": _by_other_cooperators([1, 3], [0, 4]),
    "snowdrift": _by_other_cooperators([0, 3], [1, 2]),
    "chicken": _by_other_cooperators([-100, 1], [-1, 0]),
    "matching_pennies": [[[1, -1], [-1, 1]], [[-1, 1], [1, -1]]],
    "three_player_dilemma": _by_other_cooperators([1, 3, 5], [0, 2, 4]),
}


def as_table(table: Any, key: str = "payoffs", named: dict = NAMED) -> Float[Array, "..."]:
    """The numbers of the setting `key`, which may be given as the name of a table in `named`."""
    if isinstance(table, str):
        if table not in named:
            raise SettingError(key, f"give a table, or choose from {', '.join(named)}")
        table = named[table]
    try:
        # Two conversions, since a single one would read None as NaN and "1" as a number.
        return jnp.asarray(jnp.asarray(table), dtype=float)
    except (TypeError, ValueError, OverflowError):
        raise SettingError(key, "must be numbers, in rows of equal length") from None


class MatrixGame(RepeatedGame):
    """A repeated game with any table of payoffs.

    Attributes:
        payoffs: `payoffs[a_0][a_1]...[i]` is what seat i gets when the seats play a_0, a_1, ...
            In place of a table, give one of the names "prisoners_dilemma", "stag_hunt",
            "snowdrift", "chicken", "matching_pennies" and "three_player_dilemma".
    """

    payoffs: Annotated[
        Float[Array, "..."],
        Setting(f"Every seat's payoff for each joint action, or one of {', '.join(NAMED)}."),
    ] = eqx.field(converter=as_table)

    def __post_init__(self) -> None:
        shape, n = list(as_table(self.payoffs).shape), self.agents
        if not shape or shape[0] < 2 or shape != [shape[0]] * n + [n]:
            raise SettingError(
                "payoffs",
                f"{n} agents need {n} equal axes of at least 2 actions and a last axis of {n} "
                f"payoffs, but the table's shape is {shape}",
            )

    @property
    def actions(self) -> int:
        return len(self.payoffs)

    def _pays_seats_alike(self) -> Flag:
        table = self.payoffs if is_tracer(self.payoffs) else np.asarray(self.payoffs)
        moved_up = np.roll(np.arange(self.agents), -1)
        moved = table.transpose(*moved_up.tolist(), self.agents)[..., moved_up]
        return bool_unless_traced((table == moved).all())

    def rewards(self, actions: Int[Array, " agent"]) -> Float[Array, " agent"]:
        place_values = self.actions ** jnp.arange(self.agents)[::-1]
        return self.payoffs.reshape(-1, self.agents)[(actions * place_values).sum()]
