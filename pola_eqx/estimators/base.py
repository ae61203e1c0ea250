"""The interface between a learning rule and the game it learns in."""

import abc
from collections.abc import Callable
from typing import Generic, TypeVar

from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx.axes import Index
from pola_eqx.estimators.play import Lineup, Play
from pola_eqx.games.base import Game
from pola_eqx.network import Network
from pola_eqx.settings import Configured, Scalar

LogPolicy = Float[Array, "action round episode"]  # log-probabilities
Values = Float[Array, "state episode"]  # a state before each round, and one after the last
Record = TypeVar("Record", bound=Play)
Means = TypeVar("Means")


class Estimator(Configured, Generic[Record]):
    """Tells what each agent loses in a game, in a form that can be differentiated twice."""

    @abc.abstractmethod
    def play(self, game: Game, lineup: Lineup, key: PRNGKeyArray) -> Record:
        """The experience from which the losses are computed."""

    def part(self) -> "Estimator":
        """The estimator of as much experience as may be held in memory at once."""
        return self

    def averaged(
        self, estimate: Callable[[PRNGKeyArray], tuple[Means, Play]], key: PRNGKeyArray
    ) -> tuple[Means, Play]:
        """The mean of what `estimate` makes of each `part` of the experience, and the last part."""
        return estimate(key)

    @abc.abstractmethod
    def policy_loss(
        self, play: Record, role: Index, log_policy: LogPolicy, values: Values | None
    ) -> Scalar:
        """The loss of the agent in `role`, as a function of its own `log_policy`.

        That must equal `play.log_policy[role]` in value, and says where derivatives go. The loss
        also depends on the other agents' log-probabilities, which are read from `play`.
        """

    @abc.abstractmethod
    def critic_loss(self, critic: Network, play: Record, role: Index) -> tuple[Scalar, Values]:
        """The loss of the critic of the agent in `role`, and its values."""

    @abc.abstractmethod
    def divergence(self, play: Record, old: LogPolicy, new: LogPolicy) -> Scalar:
        """How far one agent's policy has moved."""

    @abc.abstractmethod
    def imitation_loss(self, play: Record, role: Index, log_policy: LogPolicy) -> Scalar:
        """How badly `log_policy` predicts what the agent in `role` was seen to do."""
