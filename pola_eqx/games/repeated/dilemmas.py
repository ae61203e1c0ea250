"""The four dilemmas for any number of players of Souly et al. (2023)."""

from typing import Annotated, Literal

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pola_eqx.core.settings import Setting, as_count
from pola_eqx.games.base import CutOff, Flag
from pola_eqx.games.last_round import COOPERATE
from pola_eqx.games.repeated.base import RepeatedGame

Table = Literal["prisoners_dilemma", "snowdrift", "stag_hunt", "commons"]


class SocialDilemma(RepeatedGame):
    """A repeated game whose payoffs depend on how many of the N agents cooperate, n.

    | table | a cooperator gets | a defector gets |
    |---|---|---|
    | `prisoners_dilemma` | 2 (n - 1) | 2 n + 1 |
    | `snowdrift` | N - (N - 1) / n | N, or 0 if n = 0 |
    | `stag_hunt` | a defector's, less 3 | 6 n / N if n > N / 2, or else 0 |
    | `commons` | a defector's, less 3 | 5 if n > N / 2, or else 0 |

    Attributes:
        rounds: The number of rounds after which an episode is cut off.
    """

    rounds: CutOff = eqx.field(default=100, converter=as_count, static=True, kw_only=True)
    table: Annotated[Table, Setting("Which of the four payoff tables.")] = "prisoners_dilemma"

    def _pays_seats_alike(self) -> Flag:
        return True

    def rewards(self, actions: Int[Array, " agent"]) -> Float[Array, " agent"]:
        cooperates, agents = actions == COOPERATE, self.agents
        n = cooperates.sum(dtype=float)
        if self.table == "prisoners_dilemma":
            return jnp.where(cooperates, 2 * (n - 1), 2 * n + 1)
        if self.table == "snowdrift":
            share_of_work = jnp.where(cooperates, (agents - 1) / jnp.maximum(n, 1), 0)
            return jnp.where(n > 0, agents - share_of_work, 0)
        prize = 6 * n / agents if self.table == "stag_hunt" else jnp.full_like(n, 5)
        return jnp.where(n > agents / 2, prize, 0) - 3 * cooperates
