"""What takes the place of sampled episodes where values are exact."""

import abc

import jax.numpy as jnp
from jaxtyping import Array, Float

from pola_eqx.core.axes import Index
from pola_eqx.core.settings import Scalar
from pola_eqx.errors import SettingError
from pola_eqx.estimators.base import LogPolicy
from pola_eqx.estimators.play import Play


class ExactPlay(Play):
    """Its `rewards` only report: a return is worked out anew, from the game's rules.

    So a copy with other rewards would change nothing. `paid` is the array that it was made with.
    """

    paid: Float[Array, "agent round episode"]

    def __check_init__(self) -> None:
        if self.rewards is not self.paid:
            raise SettingError(
                "estimator.kind",
                "exact values cannot follow changes to a play's rewards: use 'sampled', or "
                "override the game's `rewards`",
            )

    def discounted_return(self, role: Index, log_policy: LogPolicy, discount: Scalar) -> Scalar:
        """One agent's value at the start, with `log_policy` in place of its own."""
        # `eqx.tree_at` bypasses the constructor, so a change by that way fails the seed.
        is_unchanged = (self.rewards == self.paid).all()
        return self._value(role, log_policy, discount) * jnp.where(is_unchanged, 1, jnp.nan)

    @abc.abstractmethod
    def _value(self, role: Index, log_policy: LogPolicy, discount: Scalar) -> Scalar: ...
