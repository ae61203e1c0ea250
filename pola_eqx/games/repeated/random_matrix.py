"""A repeated matrix game whose payoffs are drawn anew, and shown, before each round."""

import functools
import math
from typing import Annotated, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.core.settings import Scalar, Setting
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Flag, Game, Prefixed, Transition
from pola_eqx.games.last_round import LastRoundReader
from pola_eqx.games.repeated.matrix import MatrixGame, as_table
from pola_eqx.networks.base import Network
from pola_eqx.networks.spaces import ObservationSpace, joined


class Drawn(NamedTuple):
    """The last round's actions, as in a `MatrixGame`, and the draw for the coming round."""

    actions: Int[Array, " agent"]
    draw: Scalar


class RandomMatrixGame(Game):
    """A number u from 0 to 1, drawn before each round, moves the payoffs between two tables.

    The round pays `payoffs + u * (high_payoffs - payoffs)`. For a random temptation, let the two
    tables differ only in what a lone defector gets. Each seat sees all the last actions, as in a
    `MatrixGame`, and then u.

    A probe's history may end in the draw to show, as in "CC CD @0.9". Without one it is 0.5, or
    the level next below.

    Attributes:
        payoffs: The table at a draw of 0, as in `MatrixGame`.
        high_payoffs: The table at a draw of 1.
        levels: If set, u is one of this many evenly spaced numbers, so that a table can serve as
            a policy. Otherwise it is uniform.
    """

    payoffs: Annotated[Float[Array, "..."], Setting("Every seat's payoffs at a draw of 0.")] = (
        eqx.field(converter=as_table)
    )
    high_payoffs: Annotated[Float[Array, "..."], Setting("The same at a draw of 1.")] = eqx.field(
        converter=functools.partial(as_table, key="high_payoffs")
    )
    levels: Annotated[int | None, Setting("Values that a draw can have. If unset, any.", 2)] = None

    def __check_init__(self) -> None:
        if (shape := self._low.payoffs.shape) != self.high_payoffs.shape:
            problem = f"expected the shape {list(shape)}, got {list(self.high_payoffs.shape)}"
            raise SettingError("high_payoffs", problem)

    @property
    def observation_space(self) -> ObservationSpace:
        draw = ObservationSpace(1, self.levels, [self.levels - 1] if self.levels else None)
        return joined(self._low.observation_space, "draw", draw)

    @property
    def actions(self) -> int:
        return len(self.payoffs)

    @property
    def symmetric(self) -> Flag:
        return self._low.symmetric & self._with(self.high_payoffs).symmetric

    def reset(self, key: PRNGKeyArray) -> Drawn:
        return Drawn(self._low.reset(key), self._draw(key))

    def observe(self, state: Drawn) -> Float[Array, "{self.agents} feature"]:
        last = self._low.observe(state.actions)
        return jnp.column_stack([last, jnp.full(self.agents, state.draw)])

    def step(
        self, state: Drawn, actions: Int[Array, " {self.agents}"], key: PRNGKeyArray
    ) -> Transition:
        now = self._with(self.payoffs + state.draw * (self.high_payoffs - self.payoffs))
        result = now.step(state.actions, actions, key)
        return Transition(Drawn(actions, self._draw(key)), result.rewards, metrics=result.metrics)

    def scripted(self) -> dict[str, Network]:
        size = self._low.observation_space.size
        return {name: Prefixed(each, size) for name, each in self._low.scripted().items()}

    def _open_loop_strategies(self) -> dict[str, Network]:
        return self._low._open_loop_strategies()

    def observe_history(self, history: str) -> Float[Array, "round feature"]:
        rounds, marker, draw = history.partition("@")
        last = self._low.observe_history(rounds.strip() or ("start" if marker else ""))
        shown = self._read_draw(draw) if marker else self._middle_draw
        return jnp.column_stack([last, jnp.full(len(last), shown)])

    @property
    def _last_round_reader(self) -> LastRoundReader | None:
        return self._low._last_round_reader

    @property
    def _low(self) -> MatrixGame:
        return self._with(self.payoffs)

    def _with(self, payoffs: Float[Array, "..."]) -> MatrixGame:
        return MatrixGame(payoffs, agents=self.agents)

    def _draw(self, key: PRNGKeyArray) -> Scalar:
        if self.levels is None:
            return jax.random.uniform(key)
        return jax.random.randint(key, (), 0, self.levels).astype(float) / (self.levels - 1)

    @property
    def _middle_draw(self) -> float:
        return 0.5 if self.levels is None else (self.levels - 1) // 2 / (self.levels - 1)

    def _read_draw(self, text: str) -> float:
        try:
            draw = float(text)
        except ValueError:
            draw = math.nan
        if not 0 <= draw <= 1:
            raise SettingError("probes", f"expected a draw from 0 to 1 after @, got {text!r}")
        if self.levels is None:
            return draw
        nearest = round(draw * (self.levels - 1)) / (self.levels - 1)
        if abs(draw - nearest) > 0.01:
            raise SettingError("probes", f"{draw:g} is never drawn; the nearest is {nearest:.3g}")
        return nearest
