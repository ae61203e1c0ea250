"""Scripted members of a society."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from pola_eqx.errors import SettingError
from pola_eqx.games.base import logits_of
from pola_eqx.games.last_round import LastRoundReader
from pola_eqx.networks.base import Network
from pola_eqx.networks.context import is_context


class Member(Network):
    """Plays a strategy of the two-seat game, afresh with each partner, and decides about partners.

    Attributes:
        strategy: What it plays.
        with_the_bad: What it plays with a bad partner in place of that, if it discriminates. It
            then also chooses good candidates. Both strategies see every round.
        leaves: For each part of an action that can end a pairing, whether it does.
        candidates: How many partners it is offered.
        size: The length of the two-seat game's observation.
        hidden: That observation, if it never changes and so is not shown.
        reader: Tells from that observation when a pair is new, if the game has one.
    """

    strategy: Network
    with_the_bad: Network | None
    leaves: tuple[bool, ...] = eqx.field(static=True)
    candidates: int = eqx.field(static=True)
    size: int = eqx.field(static=True)
    hidden: tuple[float, ...] | None = eqx.field(static=True)
    reader: LastRoundReader | None = None

    def initial_memory(self) -> tuple[PyTree[Array], PyTree[Array]] | None:
        other = None if self.with_the_bad is None else self.with_the_bad.initial_memory()
        own = self.strategy.initial_memory()
        return None if own is None and other is None else (own, other)

    def __call__(
        self, memory: PyTree[Array], observation: Float[Array, " feature"]
    ) -> tuple[PyTree[Array], Float[Array, " output"]]:
        seen = observation[: self.size] if self.hidden is None else jnp.array(self.hidden, float)
        labels = observation[-1 - self.candidates :]
        own, other = self._reset_if_new_pair(memory, seen) or (None, None)
        own, outputs = self.strategy(own, seen)
        choice = jnp.zeros(self.candidates)
        if self.with_the_bad is not None:
            other, otherwise = self.with_the_bad(other, seen)
            outputs, choice = jnp.where(labels[0] > 0, outputs, otherwise), logits_of(labels[1:])
        leaving = logits_of(jax.nn.one_hot(jnp.array(self.leaves, int), 2, dtype=float).ravel())
        return memory and (own, other), jnp.concatenate([outputs, leaving, choice])

    def _reset_if_new_pair(
        self, memory: PyTree[Array], seen: Float[Array, " feature"]
    ) -> PyTree[Array]:
        def reset(first: PyTree[Array], kept: PyTree[Array]) -> PyTree[Array]:
            if is_context(kept):  # which the library has just filled
                return kept
            if not self.leaves:  # no pair outlasts its round
                return first
            if self.reader is None:
                raise SettingError(
                    "society.partners",
                    "under 'leave', a strategy with a memory cannot tell when its partner is new "
                    "in this game",
                )
            return jnp.where(self.reader(seen).is_start, first, kept)

        return jax.tree.map(reset, self.initial_memory(), memory, is_leaf=is_context)
