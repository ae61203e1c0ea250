"""The base class of plays whose values are computed, not sampled."""

import abc

import jax.numpy as jnp
from jaxtyping import Array, Float

from pola_eqx.core.axes import Index
from pola_eqx.core.settings import Scalar
from pola_eqx.errors import SettingError
from pola_eqx.estimators.base import LogPolicy
from pola_eqx.estimators.play import Play


class ExactPlay(Play):
    """A play whose returns come from the game's rules, so that its `rewards` only report.

    A copy with other rewards or probabilities would keep the old returns. `solved_for` holds the
    `rewards` and the `log_policy` that it was made with, so that such a copy fails.
    """

    solved_for: tuple[Float[Array, "agent round episode"], Float[Array, "agent _ round episode"]]

    def __check_init__(self) -> None:
        if self.rewards is not self.solved_for[0]:
            raise SettingError(
                "estimator.kind",
                "exact values cannot follow changes to a play's rewards: use 'sampled', or "
                "override the game's `rewards`",
            )

    def discounted_return(self, role: Index, log_policy: LogPolicy, discount: Scalar) -> Scalar:
        """Return one agent's value at the start, with `log_policy` in place of its own."""
        # `eqx.tree_at` bypasses the constructor, so a change by that way fails the seed.
        rewards, played = self.solved_for
        is_unchanged = (self.rewards == rewards).all() & (self.log_policy == played).all()
        return self._value(role, log_policy, discount) * jnp.where(is_unchanged, 1, jnp.nan)

    @abc.abstractmethod
    def _value(self, role: Index, log_policy: LogPolicy, discount: Scalar) -> Scalar: ...
