"""The networks that play strategies. All their fields are static, so nothing can train them."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from pola_eqx.core.settings import Scalar
from pola_eqx.games.base import logits_of
from pola_eqx.games.last_round import LastRoundReader, Observation
from pola_eqx.networks.base import Network
from pola_eqx.networks.context import Context

Seen = Float[Array, " feature"]
Logits = Float[Array, "2"]
Action = Int[Array, ""]


def table_player(
    read: LastRoundReader, chances: Float[np.ndarray, "2 count"], first: float
) -> Network:
    """Plays `chances[own action, cooperating co-players]`, without a memory if it can."""
    needs_own_action = not np.array_equal(chances[0, 1:], chances[1, :-1])
    is_shown_it = read.observation != "share"
    player = RecallingTablePlayer if needs_own_action and not is_shown_it else TablePlayer
    return player(read, tuple(map(tuple, chances.tolist())), first)


class TablePlayer(Network):
    """A memory-one strategy."""

    read: LastRoundReader
    chances: tuple[tuple[float, ...], ...] = eqx.field(static=True)
    first: float = eqx.field(static=True)

    def __call__(self, memory: None, observation: Seen) -> tuple[None, Logits]:
        # If it is not shown its own action, its table is the same for either.
        return None, _logits(self._chance(observation, jnp.array(0)))

    def _chance(self, observation: Seen, recalled: Action) -> Scalar:
        last = self.read(observation)
        own = last.own
        if own is None:  # a tremble may have overruled what it recalls
            own = jnp.clip(recalled, last.cooperators - self.read.agents + 1, last.cooperators)
        later = jnp.array(self.chances, dtype=float)[own, last.cooperators - own]
        return jnp.where(last.is_start, self.first, later)


class RecallingTablePlayer(TablePlayer):
    """Where it is not shown its own action, it draws that itself, and so can remember it."""

    def initial_memory(self) -> tuple[Context, Action]:
        return Context(), jnp.zeros((), dtype=int)

    def __call__(  # pyright: ignore[reportIncompatibleMethodOverride]
        self, memory: tuple[Context, Action], observation: Seen
    ) -> tuple[tuple[Context, Action], Logits]:
        context, recalled = memory
        action = jax.random.bernoulli(context.key, self._chance(observation, recalled))
        return (context, action.astype(int)), _logits(action.astype(float))


class _TitForTat(Network):
    """Cooperates at the start, and then with the share of the others who just did."""

    observation: Observation = eqx.field(static=True)
    agents: int = eqx.field(static=True)

    @property
    def player(self) -> Network:
        chances = np.tile(np.linspace(0, 1, self.agents), (2, 1))
        return table_player(LastRoundReader(self.observation, self.agents), chances, 1.0)

    def initial_memory(self) -> PyTree[Array]:
        return self.player.initial_memory()

    def __call__(self, memory: PyTree[Array], observation: Seen) -> tuple[PyTree[Array], Logits]:
        return self.player(memory, observation)


class MachinePlayer(Network):
    """A Moore machine. `following[1][s]` comes after state s if all the co-players cooperated."""

    read: LastRoundReader
    cooperates: tuple[int, ...] = eqx.field(static=True)
    following: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    def initial_memory(self) -> Int[Array, ""]:
        return jnp.zeros((), dtype=int)

    def __call__(self, memory: Int[Array, ""], observation: Seen) -> tuple[Int[Array, ""], Logits]:
        last, cooperates = self.read(observation), jnp.array(self.cooperates)
        own = cooperates[memory] if last.own is None else last.own
        all_cooperated = (last.cooperators - own >= self.read.agents - 1).astype(int)
        state = jnp.where(last.is_start, 0, jnp.array(self.following)[all_cooperated, memory])
        return state, _logits(cooperates[state].astype(float))


def _logits(chance: Scalar) -> Logits:
    return logits_of(jnp.stack([1 - chance, chance]))
