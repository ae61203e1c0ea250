"""What a game is handed, to compute its own scores and to draw its own figures."""

from collections.abc import Callable
from typing import Any, SupportsIndex

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.core.axes import Batched
from pola_eqx.core.settings import as_optional_count
from pola_eqx.networks.base import Network


class MatchResult(eqx.Module):
    """What came of playing at one table, as means per round.

    Attributes:
        rewards: Each seat's reward, of shape `(seat,)`.
        metrics: The game's own metrics by name, each of shape `(seat,)`.
    """

    rewards: Float[Array, " seat"]
    metrics: dict[str, Float[Array, " seat"]]


class Scoring(eqx.Module):
    """One population, as `Game.scores` and the drawings of `Game.figures` may examine it.

    Attributes:
        policies: Every agent's policy, with a leading `agent` axis. They read the observations
            of the game whose method is called: a wrapper, such as `Identified` or `Trembling`,
            puts each policy inside a network that adds what the wrapper adds.
        names: Each agent's name, or None where it has none. Only figures are told them:
            `Game.scores` is compiled, and sees None for all.
        self_play: Each agent's reward per round with its partners, of shape `(agent,)`.
        metrics: The game's own metrics from the same play, each of shape `(agent,)`.
        key: A random key for the game's own use.
        identified: Whether an `Identified` wrapper shows the agents who their co-players are.
        has_listed_seats: Whether a group keeps to its own `seats`, so that not all tables exist.
    """

    policies: Batched[Network, "agent"]
    names: tuple[str | None, ...] = eqx.field(static=True)
    self_play: Float[Array, " agent"]
    metrics: dict[str, Float[Array, " agent"]]
    key: PRNGKeyArray
    # Handed in, because playing needs the estimators, which are built on the games.
    _play: Callable[..., MatchResult]
    _guest: Callable[[str], Float[Array, " agent"]]
    identified: bool = eqx.field(default=False, static=True)
    has_listed_seats: bool = eqx.field(default=False, static=True)

    @property
    def agents(self) -> int:
        """The size of the population, which in a pool exceeds the game's number of seats."""
        return len(self.names)

    def play(
        self,
        members: Int[Array, " seat"] | list[int],
        episodes: SupportsIndex | None = None,
    ) -> MatchResult:
        """Let chosen agents play at one table, in the whole game with its wrappers.

        Every call uses the same random draws, so that tables can be compared.

        Args:
            members: The population index of the agent in each seat. It may be traced, and may
                name an agent twice.
            episodes: How many episodes to sample, if not the evaluation's own number. Exact
                values need none.

        Returns:
            Each seat's reward and metrics per round: NaN if one is outside its group's `seats`.
        """
        return self._play(jnp.asarray(members), as_optional_count(episodes))

    def guest(self, strategy: str) -> Float[Array, " agent"]:
        """Let one scripted player take each agent's place and identity in turn, among its partners.

        Args:
            strategy: The name of one of the game's `scripted` strategies.

        Returns:
            What it earns per round in each place.
        """
        return self._guest(strategy)


# Called with an empty matplotlib `Figure`, and with the scoring of each seed by its number.
Drawing = Callable[[Any, dict[int, Scoring]], None]
