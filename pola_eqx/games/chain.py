"""A game as a Markov chain, which is what exact values need."""

import abc

import equinox as eqx
from jaxtyping import Array, Float


class Chain(eqx.Module):
    """A game's states, of which the last is the start, and what each seat observes in them."""

    observations: Float[Array, "agent state feature"]

    @abc.abstractmethod
    def step(
        self, log_policy: Float[Array, "agent action state"]
    ) -> tuple[Float[Array, "state state"], Float[Array, "agent state"]]:
        """From each state: the probability of each next one, and every seat's expected reward.

        What a row of probabilities lacks of 1 is the chance that the game ends.
        """

    def metrics(
        self, log_policy: Float[Array, "agent action state"]
    ) -> dict[str, Float[Array, "agent state"]]:
        """The expectations of the game's own metrics."""
        return {}
