"""The negotiation game of Advantage Alignment (Duque et al., 2025)."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx.core.settings import as_count
from pola_eqx.distributions.gaussian import Gaussian
from pola_eqx.games.base import (
    Constant,
    CutOff,
    Flag,
    Game,
    Transition,
    own_view_first,
    require_two_seats,
)
from pola_eqx.networks.base import Network
from pola_eqx.networks.spaces import ObservationSpace

ITEMS = 3
COUNT = 5.0  # of each item
HIGH_WORTH, LOW_WORTH = 5.0, 1.0
SHOWN_OVER = 10  # the observation's numbers are divided by this
CLAIMS = Gaussian(ITEMS, low=0, high=COUNT)


class Offers(NamedTuple):
    """What each item is worth to each agent in this round, and what each claimed in the last."""

    worths: Float[Array, "2 item"]
    claims: Float[Array, "2 item"]


class Negotiation(Game):
    """Two agents claim from 0 to 5 of each of three items at once, and split what both claim.

    In each round a fair coin makes every item worth 5 to one agent and 1 to the other. Claims of
    c and c' give the share c / max(5, c + c'), and the reward is the worth of one's shares over
    15. An agent sees the items' counts, both agents' worths and both last claims, its own first,
    all over 10. It needs a memory to tell what those claims were worth.

    Attributes:
        rounds: The number of rounds after which an episode is cut off.
    """

    rounds: CutOff = eqx.field(default=7, converter=as_count, static=True, kw_only=True)

    def __check_init__(self) -> None:
        require_two_seats(self, "negotiation")

    @property
    def observation_space(self) -> ObservationSpace:
        return ObservationSpace(5 * ITEMS)

    @property
    def action_distribution(self) -> Gaussian:
        return CLAIMS

    @property
    def symmetric(self) -> Flag:
        return True

    def reset(self, key: PRNGKeyArray) -> Offers:
        return Offers(_draw_worths(key), jnp.zeros((2, ITEMS)))

    def observe(self, state: Offers) -> Float[Array, "2 feature"]:
        worths, claims = (own_view_first(each).reshape(2, -1) for each in state)
        return jnp.concatenate([jnp.full((2, ITEMS), COUNT), worths, claims], axis=1) / SHOWN_OVER

    def step(self, state: Offers, actions: Float[Array, "2 item"], key: PRNGKeyArray) -> Transition:
        shares = actions / jnp.maximum(COUNT, actions.sum(0, keepdims=True))
        rewards = (shares * state.worths).sum(1) / (ITEMS * HIGH_WORTH)
        # Half of the items are of each kind on average, so these average to a share of the count.
        claimed = 2 * actions / COUNT
        metrics = {
            "claim_high": jnp.where(state.worths == HIGH_WORTH, claimed, 0).mean(1),
            "claim_low": jnp.where(state.worths == LOW_WORTH, claimed, 0).mean(1),
        }
        return Transition(Offers(_draw_worths(key), actions), rewards, metrics=metrics)

    def scripted(self) -> dict[str, Network]:
        """`always_defect` claims everything, and `always_cooperate` only what is worth 5 to it."""
        return {
            "always_defect": Constant(CLAIMS.outputs_for(COUNT)),
            "always_cooperate": _Cooperator(),
        }

    def _open_loop_strategies(self) -> dict[str, Network]:
        return {"always_defect": Constant(CLAIMS.outputs_for(COUNT))}


def _draw_worths(key: PRNGKeyArray) -> Float[Array, "2 item"]:
    first_values_it = jax.random.bernoulli(key, shape=(ITEMS,))
    is_high = jnp.stack([first_values_it, ~first_values_it])
    return jnp.where(is_high, HIGH_WORTH, LOW_WORTH).astype(float)


class _Cooperator(Network):
    def __call__(
        self, memory: None, observation: Float[Array, " feature"]
    ) -> tuple[None, Float[Array, " output"]]:
        own_worths, their_worths = observation[ITEMS : 3 * ITEMS].reshape(2, ITEMS)
        return None, CLAIMS.outputs_for(jnp.where(own_worths > their_worths, COUNT, 0))
