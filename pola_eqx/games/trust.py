"""The trust game, repeated and played in turns."""

from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from pola_eqx.core.settings import Scalar, Setting, as_count, as_scalar
from pola_eqx.games.base import CutOff, Game, Transition, logits_of, require_two_seats
from pola_eqx.games.repeated.base import UNCONDITIONAL
from pola_eqx.networks.base import Network
from pola_eqx.networks.spaces import ObservationSpace

INVESTOR, TRUSTEE = range(2)
GIVE = 1
STAGES = 6
# The first four are the investor's turn, and tell how the last exchange went.
START, WITHHELD, BETRAYED, REPAID, UNFUNDED, FUNDED = range(STAGES)


class Trust(Game):
    """An investor (seat 0) may send 1, which is multiplied. A trustee (seat 1) may return half.

    An exchange takes two rounds, the investor's and then the trustee's, and is paid in the second.
    Action 0 keeps and action 1 gives. The seat that waits has no move, nor has a trustee who was
    sent nothing. The metrics `invested` and `returned` are those amounts, alike for both seats.

    An observation is the stage, one-hot, and then the seat's number. The investor moves at the
    start, and after an exchange in which it withheld, was betrayed or was repaid. The last two
    stages are the trustee's turn, unfunded and funded.

    Attributes:
        rounds: The number of turns after which an episode is cut off.
        multiplier: What the trustee receives for the 1 that is sent. Above 2, an investor who is
            repaid gains.
    """

    rounds: CutOff = eqx.field(default=20, converter=as_count, static=True, kw_only=True)
    multiplier: Annotated[Scalar, Setting("What the trustee receives for the 1 sent.", 0)] = (
        eqx.field(default=3.0, converter=as_scalar)
    )

    def __check_init__(self) -> None:
        require_two_seats(self, "trust")

    @property
    def observation_space(self) -> ObservationSpace:
        return ObservationSpace(STAGES + 1, 2 * STAGES, tuple(range(STAGES + 1)))

    @property
    def actions(self) -> int:
        return 2

    def reset(self, key: PRNGKeyArray) -> Int[Array, ""]:
        return jnp.array(START, dtype=int)

    def observe(self, state: Int[Array, ""]) -> Float[Array, "2 feature"]:
        stage = jax.nn.one_hot(jnp.full(2, state), STAGES, dtype=float)
        return jnp.column_stack([stage, jnp.arange(2, dtype=float)])

    def action_masks(self, state: Int[Array, ""]) -> Bool[Array, "2 2"]:
        has_move = jnp.stack([state < UNFUNDED, state == FUNDED])
        return jnp.column_stack([has_move, has_move])

    def step(
        self, state: Int[Array, ""], actions: Int[Array, "2"], key: PRNGKeyArray
    ) -> Transition:
        gives = actions == GIVE
        after = jnp.select(
            [state == FUNDED, state == UNFUNDED],
            [jnp.where(gives[TRUSTEE], REPAID, BETRAYED), WITHHELD],
            jnp.where(gives[INVESTOR], FUNDED, UNFUNDED),
        )
        invested = (state == FUNDED).astype(float)
        returned = jnp.where(after == REPAID, self.multiplier / 2, 0)
        return Transition(
            after,
            jnp.stack([returned - invested, self.multiplier * invested - returned]),
            metrics={"invested": jnp.full(2, invested), "returned": jnp.full(2, returned)},
        )

    def scripted(self) -> dict[str, Network]:
        """`always_cooperate`, `always_defect` and `tit_for_tat`, each for either seat."""
        return UNCONDITIONAL | {"tit_for_tat": _TrustTitForTat()}

    def _open_loop_strategies(self) -> dict[str, Network]:
        return dict(UNCONDITIONAL)


class _TrustTitForTat(Network):
    """Always repays, and invests except in the exchange after a betrayal."""

    def __call__(
        self, memory: None, observation: Float[Array, " feature"]
    ) -> tuple[None, Float[Array, "2"]]:
        return None, logits_of(jnp.stack([observation[BETRAYED], 1 - observation[BETRAYED]]))
