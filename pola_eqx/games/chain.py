"""A game as a Markov chain, which is what exact values need."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

StatePolicy = Float[Array, "action state"]  # one seat's log-probabilities


class Chain(eqx.Module):
    """A game as a Markov chain: what `Game.chain` returns, for `Exact` and `best_response`.

    Its states are numbered, and the last is the start. A subclass defines `term`, `transitions`
    and `rewards`, each differentiable twice in the log-probabilities.

    Policies act on it through the `total` of a `term` for each seat. So one agent's policy can be
    exchanged, for its derivatives, without going over all the others again.

    Attributes:
        observations: What each seat sees in each state, of shape `(agent, state, feature)`.
    """

    observations: Float[Array, "agent state feature"]

    @abc.abstractmethod
    def term(self, seat: Int[Array, ""], log_policy: StatePolicy) -> PyTree[Array]:
        """One seat's part of the total.

        Args:
            seat: The seat.
            log_policy: Its log-probabilities, of shape `(action, state)`.

        Returns:
            Arrays that are summed over the seats, to give the `total` of the other methods.
        """

    @abc.abstractmethod
    def transitions(self, total: PyTree[Array]) -> Float[Array, "state state"]:
        """The chance of each next state.

        Args:
            total: The sum of every seat's `term`.

        Returns:
            A row for each state. What a row lacks of 1 is the chance that the game ends.
        """

    @abc.abstractmethod
    def rewards(
        self, seat: Int[Array, ""], log_policy: StatePolicy, total: PyTree[Array]
    ) -> Float[Array, " state"]:
        """One seat's expected reward for a round.

        Args:
            seat: The seat.
            log_policy: Its log-probabilities, of shape `(action, state)`.
            total: The sum of every seat's `term`.

        Returns:
            The reward in each state.
        """

    def metrics(self, log_policy: StatePolicy) -> dict[str, Float[Array, " state"]]:
        """One seat's expectations of the game's own metrics.

        Args:
            log_policy: Its log-probabilities, of shape `(action, state)`.

        Returns:
            Each metric's value in each state, by name.
        """
        return {}


def total_of(
    chain: Chain, seats: Int[Array, " seat"], log_policies: Float[Array, "seat action state"]
) -> PyTree[Array]:
    """The sum of these seats' terms."""
    return jax.tree.map(lambda terms: terms.sum(0), jax.vmap(chain.term)(seats, log_policies))


def precise_product(left: Float[Array, "..."], right: Float[Array, "..."]) -> Float[Array, "..."]:
    """`left @ right`, which an accelerator would otherwise round to a few digits."""
    return jnp.matmul(left, right, precision="highest")
