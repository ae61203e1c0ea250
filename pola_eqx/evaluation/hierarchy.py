"""A population's pecking order, by the measures of Rachum et al. (2024)."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from pola_eqx.agents.population import Population
from pola_eqx.agents.validation import validate_population
from pola_eqx.core.axes import Batched
from pola_eqx.core.settings import Scalar
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.evaluation.scores import EPISODES, scoring_of
from pola_eqx.games import dominance
from pola_eqx.games.base import Game
from pola_eqx.games.wrappers.base import GameWrapper


def _as_rates(rates: object) -> Float[Array, "agent agent"]:
    array = jnp.asarray(rates, dtype=float)
    if array.ndim != 2 or not 2 <= len(array) == array.shape[1]:
        raise AxisError(f"hawk_rates must be a square table, got a shape of {array.shape}")
    return array


class Hierarchy(eqx.Module):
    """A pecking order: who gives way to whom in a game of chicken.

    Attributes:
        hawk_rates: How often the row's agent plays hawk when it meets the column's.
    """

    hawk_rates: Float[Array, "agent agent"] = eqx.field(converter=_as_rates)

    @classmethod
    def of(
        cls, game: Game, population: Batched[Population, "agent"], key: PRNGKeyArray
    ) -> "Hierarchy":
        """Measure a population.

        Args:
            game: `ChickenCoop` or `Chicken`, which may be inside `Identified` or `Trembling`.
            population: The agents.
            key: Decides the episodes, where rates have to be sampled.

        Returns:
            Its hierarchy.
        """
        if not hasattr(game, "hawk_rates"):
            raise SettingError("game", f"{type(game).__name__} is not a game of chicken")
        scoring = scoring_of(
            game, validate_population(game, population), key, Sampled(batch=EPISODES)
        )
        while isinstance(game, GameWrapper):
            game, scoring = game.game, game.inner_scoring(scoring)
        return cls(eqx.filter_jit(game.hawk_rates)(scoring))  # pyright: ignore[reportAttributeAccessIssue]

    @property
    def aggressiveness(self) -> Float[Array, " agent"]:
        """Each agent's rate of hawk, over all its partners."""
        return dominance.mean_over_partners(self.hawk_rates)

    @property
    def polarity(self) -> Float[Array, "agent agent"]:
        """The row's rate of hawk against the column, less the column's against the row."""
        return dominance.polarity(self.hawk_rates)

    @property
    def rapport(self) -> Float[Array, "agent agent"]:
        """The size of each pair's polarity: 1 if they have settled who gives way."""
        return jnp.abs(self.polarity)

    @property
    def dominates(self) -> Bool[Array, "agent agent"]:
        """True where the row's agent dominates the column's, by a polarity above 0.55."""
        return dominance.dominance(self.hawk_rates)

    def distance(self, other: "Hierarchy") -> Scalar:
        """Compare two hierarchies, such as those of two seeds or two updates.

        Args:
            other: A hierarchy of as many agents.

        Returns:
            The share of pairs that differ in who dominates, or in whether anyone does.
        """
        agents, others = len(self.hawk_rates), len(other.hawk_rates)
        if agents != others:
            raise AxisError(f"cannot compare hierarchies of {agents} and {others} agents")
        differs = self.dominates != other.dominates
        return (differs | differs.T).sum(dtype=float) / (agents * (agents - 1))
