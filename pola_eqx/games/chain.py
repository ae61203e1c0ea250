"""A game as a Markov chain, which is what exact values need."""

import abc

import equinox as eqx
from jaxtyping import Array, Float, Int, PyTree

StatePolicy = Float[Array, "action state"]  # one seat's log-probabilities


class Chain(eqx.Module):
    """A game's states, of which the last is the start, and what each seat observes in them.

    Policies act on it through the `total` of a `term` for each seat. So one agent's policy can be
    exchanged, for its derivatives, without going over all the others again.
    """

    observations: Float[Array, "agent state feature"]

    @abc.abstractmethod
    def term(self, seat: Int[Array, ""], log_policy: StatePolicy) -> PyTree[Array]:
        """One seat's part of the total."""

    @abc.abstractmethod
    def transitions(self, total: PyTree[Array]) -> Float[Array, "state state"]:
        """The chance of each next state. What a row lacks of 1 is the chance that the game ends."""

    @abc.abstractmethod
    def rewards(
        self, seat: Int[Array, ""], log_policy: StatePolicy, total: PyTree[Array]
    ) -> Float[Array, " state"]:
        """One seat's expected reward in each state."""

    def metrics(self, log_policy: StatePolicy) -> dict[str, Float[Array, " state"]]:
        """One seat's expectations of the game's own metrics."""
        return {}
