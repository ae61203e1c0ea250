"""The table in a skewed basis with which the POLA paper defeats LOLA."""

from typing import Annotated

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx.core.overrides import claim
from pola_eqx.core.settings import Setting, check_settings
from pola_eqx.errors import SettingError
from pola_eqx.networks.base import Network
from pola_eqx.networks.spaces import ObservationSpace
from pola_eqx.networks.tabular import Tabular


class Preconditioned(Network):
    """A table with the first logit pinned, whose `pivot` row is taken twice from every other.

    It can be any policy that a plain table can, but gradients move it differently.

    Args:
        observation_space: The space of its inputs. The game must number its observations.
        outputs: The number of actions. It cannot be a critic.
        key: Draws the first weights.

    Attributes:
        weights: The table before it is skewed.
    """

    weights: Tabular
    pivot: int = eqx.field(static=True)

    def __init__(
        self,
        observation_space: ObservationSpace,
        outputs: int,
        *,
        pivot: Annotated[int, Setting("An observation's number: for two agents, 2 is CD.", 0)] = 2,
        scale: Annotated[int | float, Setting("Standard deviation of the first weights.", 0)] = 0.1,
        key: PRNGKeyArray,
    ) -> None:
        check_settings(Preconditioned, {"pivot": pivot})
        self.weights = Tabular(
            observation_space, outputs, scale=scale, pin_first_logit=True, key=key
        )
        if pivot >= len(self.weights.table):
            raise SettingError("pivot", f"must be below {len(self.weights.table)}, got {pivot}")
        self.pivot = int(pivot)

    def prepared(self) -> Network:
        return self._skewed()

    @claim(survives=["initial_memory"], otherwise=None)  # an own `__call__` may read any space
    def _check_space(self, role: str, space: ObservationSpace) -> None:
        self.weights._check_space(role, space)

    def _skewed(self) -> Tabular:
        table = self.weights.table
        is_pivot = jnp.arange(len(table))[:, None] == self.pivot
        skewed = jnp.where(is_pivot, table, table - 2 * table[self.pivot, None])
        return eqx.tree_at(lambda plain: plain.table, self.weights, skewed)

    def __call__(
        self, memory: None, observation: Float[Array, " feature"]
    ) -> tuple[None, Float[Array, " output"]]:
        return self._skewed()(memory, observation)
