"""The interface between a learning rule and the game it learns in."""

import abc
from collections.abc import Callable
from typing import Generic, TypeVar

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx.core.axes import Index
from pola_eqx.core.overrides import fallback
from pola_eqx.core.settings import Configured, Scalar, Setting
from pola_eqx.errors import SettingError
from pola_eqx.estimators.play import Lineup, Play
from pola_eqx.games.base import Game
from pola_eqx.networks.base import Network

LogPolicy = Float[Array, "action round episode"]  # log-probabilities, or other parameters
Values = Float[Array, "state episode"]  # a state before each round, and one after the last
Record = TypeVar("Record", bound=Play)
Means = TypeVar("Means")

PROSOCIALITY = Setting("Learn from the co-players' mean reward by this share (w).", 0, 1)
LOSS_METHODS = "policy_loss", "critic_loss", "imitation_loss"
BATCHING_METHODS = "part", "averaged"
ALL_BUT_PLAY = "divergence", *LOSS_METHODS, *BATCHING_METHODS


class Estimator(Configured, Generic[Record]):
    """A gradient estimator: it turns play into each agent's losses, differentiable twice.

    A rule first calls `play`, and then asks for the losses on that play.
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
    @fallback(survives=ALL_BUT_PLAY)
    def treats_roles_alike(self) -> bool:
        """True if `play` favours no role, so that one play can train every agent in it.

        It turns false in a subclass that overrides `play`, unless that defines it too.
        """
        return False

    @property
    @fallback(survives=["play", *LOSS_METHODS, *BATCHING_METHODS])
    def divergence_is_flat(self) -> bool:
        """True if `divergence` has no gradient where the two policies are equal.

        It turns false in a subclass that overrides `divergence`, unless that defines it too.
        """
        return False

    def part(self) -> "Estimator":
        """Return the estimator of one micro-batch: as much as may be held in memory at once."""
        return self

    def averaged(
        self, estimate: Callable[[PRNGKeyArray], tuple[Means, Play]], key: PRNGKeyArray
    ) -> tuple[Means, Play]:
        """Average an estimate over the whole batch, one `part` at a time.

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
        """Return a surrogate loss, with the derivatives of minus one agent's discounted return.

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
        """Return a critic's error in predicting one agent's returns.

        Args:
            critic: The critic.
            play: The play.
            role: The agent's place in the lineup.

        Returns:
            The loss, and the critic's values.
        """

    @abc.abstractmethod
    def divergence(self, play: Record, old: LogPolicy, new: LogPolicy) -> Scalar:
        """Return the divergence, such as the KL, between two policies of one agent.

        Args:
            play: The play on whose histories the policies are compared.
            old: The log-probabilities before.
            new: The log-probabilities after.

        Returns:
            The divergence, which is zero if they are equal.
        """

    @abc.abstractmethod
    def imitation_loss(self, play: Record, role: Index, log_policy: LogPolicy) -> Scalar:
        """Return the behaviour-cloning loss of a model of one agent.

        Args:
            play: The play.
            role: That agent's place in the lineup.
            log_policy: The model's log-probabilities along what that agent saw.

        Returns:
            The loss.
        """


class ExactPlay(Play):
    """A play whose returns come from the game's rules, so that its `rewards` only report.

    A copy with other rewards or probabilities would keep the old returns. `solved_for` holds the
    `rewards` and the `log_policy` that it was made with, so that such a copy fails.
    """

    solved_for: tuple[Float[Array, "agent round episode"], Float[Array, "agent _ round episode"]]
    discount: Scalar

    def __check_init__(self) -> None:
        if self.rewards is not self.solved_for[0]:
            raise SettingError(
                "estimator.kind",
                "exact values cannot follow changes to a play's rewards: use 'sampled', or "
                "override the game's `rewards`",
            )

    def discounted_return(self, role: Index, log_policy: LogPolicy, discount: Scalar) -> Scalar:
        """Return one agent's value at the start, with `log_policy` in place of its own.

        It is NaN for another `discount` than the play was solved with.
        """
        # `eqx.tree_at` bypasses the constructor, so a change by that way fails the seed.
        rewards, played = self.solved_for
        is_unchanged = (self.rewards == rewards).all() & (self.log_policy == played).all()
        is_unchanged &= discount == self.discount
        return self._value(role, log_policy) * jnp.where(is_unchanged, 1, jnp.nan)

    @abc.abstractmethod
    def _value(self, role: Index, log_policy: LogPolicy) -> Scalar: ...
