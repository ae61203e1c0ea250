"""The contribution game, which for two agents is the iterated prisoner's dilemma."""

from typing import Annotated

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float, Int

from pola_eqx.games.chain import Chain, StatePolicy
from pola_eqx.games.repeated import COOPERATE, DEFECT, RepeatedChain, RepeatedGame
from pola_eqx.settings import Scalar, Setting, as_optional_scalar, as_scalar

FACTOR_PER_AGENT = 0.665


class ContributionGame(RepeatedGame):
    """Each cooperator pays 1 into a pot, which is multiplied by `factor` and shared by all."""

    factor: Annotated[
        Scalar | None,
        Setting("Multiplies the pot. A dilemma between 1 and agents; if unset, 0.665 x agents.", 0),
    ] = eqx.field(default=None, converter=as_optional_scalar)

    def __post_init__(self) -> None:
        # Always an array, so that setting it does not recompile.
        if self.factor is None:
            self.factor = as_scalar(FACTOR_PER_AGENT * self.agents)

    @property
    def actions(self) -> int:
        return 2

    def rewards(self, actions: Int[Array, " agent"]) -> Float[Array, " agent"]:
        assert self.factor is not None
        paid = actions.astype(float)
        return paid.mean() * self.factor - paid

    def chain(self) -> Chain:
        if self.observation != "share":
            return super().chain()
        assert self.factor is not None
        with_each_count = jnp.tri(self.agents + 1, self.agents, -1, dtype=int)
        return _Cooperators(self.observations_after(with_each_count), self.factor)


_Total = tuple[Complex[Array, "state frequency"], Float[Array, " state"]]


class _Cooperators(RepeatedChain):
    """A state for each number of cooperators, which is all that the policies can see.

    The number has a Poisson binomial distribution. The total is the logarithm of its Fourier
    transform, and its mean.
    """

    factor: Scalar

    def term(self, seat: Int[Array, ""], log_policy: StatePolicy) -> _Total:
        policy, roots = jnp.exp(log_policy), jnp.exp(-1j * self._angles)
        transform = policy[DEFECT, :, None] + jnp.outer(policy[COOPERATE], roots)
        return jnp.log(transform), policy[COOPERATE]

    def transitions(self, total: _Total) -> Float[Array, "state state"]:
        # Not `jnp.fft`, whose CPU kernel fails on the layouts that these derivatives give it.
        counts = jnp.arange(len(self.observations) + 1, dtype=float)
        inverse = jnp.exp(1j * jnp.outer(self._angles, counts)) / len(self._angles)
        chances = jnp.matmul(jnp.exp(total[0]), inverse, precision="highest").real
        return jnp.pad(chances, ((0, 0), (0, 1)))

    def rewards(
        self, seat: Int[Array, ""], log_policy: StatePolicy, total: _Total
    ) -> Float[Array, " state"]:
        return total[1] * self.factor / len(self.observations) - jnp.exp(log_policy[COOPERATE])

    @property
    def _angles(self) -> Float[Array, " frequency"]:
        # With an odd number of frequencies, no agent's factor of the transform can be zero.
        return jnp.linspace(0, 2 * jnp.pi, (len(self.observations) + 1) | 1, endpoint=False)
