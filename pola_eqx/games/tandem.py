"""The tandem game (Letcher et al., 2019), on which LOLA does worse than naive learning."""

from typing import NoReturn

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.core.overrides import claim
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Flag, Game
from pola_eqx.games.chain import Chain, StatePolicy
from pola_eqx.networks.spaces import ObservationSpace


class Tandem(Game):
    """Agent i picks a real number x_i, once, and earns 2 x_i - (sum of all x)².

    The number is the log-odds of its two actions. Nothing is ever drawn from them, so the game
    has exact values only.
    """

    @property
    def observation_space(self) -> ObservationSpace:
        return ObservationSpace(1, 1, (0,))

    @property
    def actions(self) -> int:
        return 2

    @property
    def symmetric(self) -> Flag:
        return True

    def reset(self, key: PRNGKeyArray) -> None:
        return None

    def observe(self, state: None) -> Float[Array, "{self.agents} 1"]:
        return jnp.ones((self.agents, 1))

    def step(self, state: None, actions: Int[Array, " agent"], key: PRNGKeyArray) -> NoReturn:
        raise SettingError("game.kind", "tandem has exact values only, and cannot be played out")

    @claim(survives=("observe",))
    def chain(self) -> Chain:
        return _OneChoice(self.observe(None)[:, None])


class _OneChoice(Chain):
    def term(self, seat: Int[Array, ""], log_policy: StatePolicy) -> Float[Array, "1"]:
        return log_policy[1] - log_policy[0]

    def transitions(self, total: Float[Array, "1"]) -> Float[Array, "1 1"]:
        return jnp.zeros((1, 1))

    def rewards(
        self, seat: Int[Array, ""], log_policy: StatePolicy, total: Float[Array, "1"]
    ) -> Float[Array, "1"]:
        return 2 * self.term(seat, log_policy) - total**2
