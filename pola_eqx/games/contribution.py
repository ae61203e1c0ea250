"""The contribution game, which for two agents is the iterated prisoner's dilemma."""

from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pola_eqx.games.chain import Chain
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


class _Cooperators(RepeatedChain):
    """A state for each number of cooperators, which is all that the policies can see."""

    factor: Scalar

    def step(
        self, log_policy: Float[Array, "agent action state"]
    ) -> tuple[Float[Array, "state state"], Float[Array, "agent state"]]:
        def count_in(counts: Array, agent: Array) -> tuple[Array, None]:
            one_more = jnp.pad(counts[:-1], ((1, 0), (0, 0)))
            return counts * agent[DEFECT, None] + one_more * agent[COOPERATE, None], None

        # The Poisson binomial distribution, built up one agent at a time.
        policy, states = jnp.exp(log_policy), log_policy.shape[-1]
        counts, _ = jax.lax.scan(count_in, jnp.zeros((states, states)).at[0].set(1), policy)
        paid = policy[:, COOPERATE]
        return counts.T, paid.mean(0, keepdims=True) * self.factor - paid
