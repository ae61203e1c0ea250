"""A table with a row of outputs for each observation: a memory-one policy."""

from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx.network import Network, ObservationSpace
from pola_eqx.settings import Setting, SettingError, check_settings

MOST_ROWS = 2**17
# Up to here a one-hot product beats a gather, whose derivative is a slow scatter.
MOST_ROWS_FOR_ONE_HOT = 64


class Tabular(Network):
    """Looks the current observation up in `table`."""

    table: Float[Array, "row output"]
    strides: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self,
        observation_space: ObservationSpace,
        outputs: int,
        *,
        scale: Annotated[int | float, Setting("Standard deviation of the first entries.", 0)] = 0.07,
        key: PRNGKeyArray,
    ) -> None:
        check_settings(Tabular, {"scale": scale})
        rows, strides = observation_space.count, observation_space.strides
        if rows is None or strides is None:
            raise SettingError("kind", "a table needs a game that numbers its observations")
        if rows > MOST_ROWS:
            raise SettingError(
                "kind",
                f"this game has more observations than the {MOST_ROWS:,} that a table holds: "
                "use a smaller observation, 'mlp' or 'gru'",
            )
        self.table = scale * jax.random.normal(key, (rows, outputs))
        self.strides = strides

    def __call__(
        self, memory: None, observation: Float[Array, " feature"]
    ) -> tuple[None, Float[Array, " output"]]:
        # Not a matrix product, which accelerators may round to a few digits.
        row = jnp.round((observation * jnp.array(self.strides, dtype=float)).sum()).astype(int)
        if len(self.table) > MOST_ROWS_FOR_ONE_HOT:
            return None, self.table[row]
        one_hot = jax.nn.one_hot(row, len(self.table), dtype=self.table.dtype)
        return None, jnp.dot(one_hot, self.table, precision="highest")
