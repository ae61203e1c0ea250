"""The interface between a learning rule and the game it learns in."""

import abc

from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx.axes import Index
from pola_eqx.estimators.play import Lineup, Play
from pola_eqx.games.base import Game
from pola_eqx.network import Network
from pola_eqx.settings import Configured, Scalar

LogPolicy = Float[Array, "action round episode"]  # log-probabilities
Values = Float[Array, "state episode"]  # a state before each round, and one after the last


class Estimator(Configured):
    """Tells what each agent loses in a game, in a form that can be differentiated twice."""

    @abc.abstractmethod
    def play(self, game: Game, lineup: Lineup, key: PRNGKeyArray) -> Play:
        """The experience from which the losses are computed."""

    @abc.abstractmethod
    def policy_loss(
        self, play: Play, role: Index, log_policy: LogPolicy, values: Values | None
    ) -> Scalar:
        """The loss of the agent in `role`, as a function of its own `log_policy`.

        It also depends on the other agents' log-probabilities, which are read from `play`.
        """

    @abc.abstractmethod
    def critic_loss(self, critic: Network, play: Play, role: Index) -> tuple[Scalar, Values]:
        """The loss of the critic of the agent in `role`, and its values."""

    @abc.abstractmethod
    def divergence(self, play: Play, old: LogPolicy, new: LogPolicy) -> Scalar:
        """How far one agent's policy has moved."""
