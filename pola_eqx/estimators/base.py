"""The interface between a learning rule and the game it learns in."""

import abc
from collections.abc import Callable
from typing import Generic, TypeVar

from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx.core.axes import Index
from pola_eqx.core.settings import Configured, Scalar
from pola_eqx.estimators.play import Lineup, Play
from pola_eqx.games.base import Game
from pola_eqx.networks.base import Network

LogPolicy = Float[Array, "action round episode"]  # log-probabilities, or other parameters
Values = Float[Array, "state episode"]  # a state before each round, and one after the last
Record = TypeVar("Record", bound=Play)
Means = TypeVar("Means")


class Estimator(Configured, Generic[Record]):
    """Tells what each agent loses in a game, in a form that can be differentiated twice.

    A rule first asks it for a `play`, and then for the losses on that play.
    """

    @abc.abstractmethod
    def play(self, game: Game, lineup: Lineup, key: PRNGKeyArray) -> Record:
        """Roll the policies out, to gather the experience from which the losses are computed.

        Args:
            game: The game.
            lineup: A policy for each of its seats.
            key: Decides the actions and the game's chance.

        Returns:
            A `Play`, whose `log_policy` is differentiable in the lineup's policies.
        """

    @property
    def treats_roles_alike(self) -> bool:
        """Whether `play` favours no role, so that one play can serve every agent in it."""
        return False

    @property
    def divergence_is_flat(self) -> bool:
        """Whether `divergence` has no gradient where the two policies are equal."""
        return False

    def part(self) -> "Estimator":
        """The estimator of as much experience as may be held in memory at once."""
        return self

    def averaged(
        self, estimate: Callable[[PRNGKeyArray], tuple[Means, Play]], key: PRNGKeyArray
    ) -> tuple[Means, Play]:
        """Go over all the experience, one `part` at a time.

        Args:
            estimate: Given a key, plays one part, and returns any tree of means and that play.
            key: Decides all the parts.

        Returns:
            The mean of those means, and the last part's play.
        """
        return estimate(key)

    @abc.abstractmethod
    def policy_loss(
        self, play: Record, role: Index, log_policy: LogPolicy, values: Values | None
    ) -> Scalar:
        """Minus one agent's discounted return, at least in its derivatives.

        Args:
            play: The play. The other agents' log-probabilities are read from it.
            role: The agent's place in the lineup.
            log_policy: Its own log-probabilities. They must equal `play.log_policy[role]` in
                value, and say where the derivatives go.
            values: Its critic's values, from `critic_loss`, or `None` without a critic.

        Returns:
            The loss. Its value need not mean anything.
        """

    @abc.abstractmethod
    def critic_loss(self, critic: Network, play: Record, role: Index) -> tuple[Scalar, Values]:
        """How badly a critic predicts one agent's returns.

        Args:
            critic: The critic.
            play: The play.
            role: The agent's place in the lineup.

        Returns:
            The loss, and the critic's values.
        """

    @abc.abstractmethod
    def divergence(self, play: Record, old: LogPolicy, new: LogPolicy) -> Scalar:
        """How far one agent's policy has moved.

        Args:
            play: The play on whose histories the policies are compared.
            old: The log-probabilities before.
            new: The log-probabilities after.

        Returns:
            The divergence, which is zero if they are equal.
        """

    @abc.abstractmethod
    def imitation_loss(self, play: Record, role: Index, log_policy: LogPolicy) -> Scalar:
        """How badly a model predicts what one agent was seen to do.

        Args:
            play: The play.
            role: That agent's place in the lineup.
            log_policy: The model's log-probabilities along what that agent saw.

        Returns:
            The loss.
        """
