"""The inner loop: how a shaper imagines its co-players learning from it."""

from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.axes import Batched, map_agents
from pola_eqx.estimators.base import Estimator, LogPolicy, Values
from pola_eqx.estimators.play import Lineup, Play
from pola_eqx.games.base import Game
from pola_eqx.loops import filter_scan
from pola_eqx.network import Network, replay_policy
from pola_eqx.settings import Scalar

Weights = TypeVar("Weights")


class LookAhead(eqx.Module):
    """`steps` plain gradient steps of all co-players, each on its own penalised loss.

    Their critics learn alongside, unless `critic_rate` is `None`.
    """

    steps: int = eqx.field(static=True)
    rate: Scalar
    beta: Scalar | None
    critic_rate: Scalar | None

    def __call__(
        self,
        estimator: Estimator,
        game: Game,
        lineup: Lineup,
        critics: Batched[Network, "other"] | None,
        keys: Batched[Array, "{self.steps}"],
    ) -> Lineup:
        """The lineup after the steps, differentiable in the focal policy."""

        def step(imagined: tuple, key: PRNGKeyArray, anchors: Network | None) -> tuple:
            policies, critics = imagined

            def play_with(policies: Network) -> tuple[Float[Array, "other ..."], Play]:
                play = estimator.play(game, Lineup(lineup.focal, policies, lineup.seat), key)
                return play.log_policy[1:], play

            # Each co-player's loss is differentiated only as far as its own log-probabilities.
            # One backward pass through the networks then serves them all.
            log_policy, pull_back, play = eqx.filter_vjp(play_with, policies, has_aux=True)
            cotangents, critics = map_agents(
                lambda *co_player: self._learn(estimator, play, *co_player),
                jnp.arange(1, game.agents),
                log_policy,
                anchors,
                critics,
            )
            (gradients,) = pull_back(cotangents)
            return descend(policies, gradients, self.rate), critics

        # The first step starts at the anchor, where the penalty is flat, from weights that do not
        # depend on the shaper. Outside the loop it costs neither a divergence nor a Hessian.
        imagined = step((lineup.others, critics), keys[0], None)
        anchors = None if self.beta is None else lineup.others
        if self.steps == 2:  # the published case, which a loop would only slow to compile
            imagined = step(imagined, keys[1], anchors)
        elif self.steps > 2:
            imagined, _ = filter_scan(
                lambda imagined, key: (step(imagined, key, anchors), None), imagined, keys[1:]
            )
        return Lineup(lineup.focal, imagined[0], lineup.seat)

    def _learn(
        self,
        estimator: Estimator,
        play: Play,
        role: Int[Array, ""],
        log_policy: LogPolicy,
        anchor: Network | None,
        critic: Network | None,
    ) -> tuple[LogPolicy, Network | None]:
        """One co-player's gradient with respect to its log-probabilities, and its next critic."""
        values = None
        if critic is not None and self.critic_rate is not None:
            _, values, gradients = critic_gradients(estimator, critic, play, role)
            critic = descend(critic, gradients, self.critic_rate)
        elif critic is not None:
            _, values = estimator.critic_loss(critic, play, role)
        return jax.grad(penalised_loss)(
            log_policy, estimator, play, role, values, anchor, self.beta
        ), critic


def penalised_loss(
    log_policy: LogPolicy,
    estimator: Estimator,
    play: Play,
    role: int | Int[Array, ""],
    values: Values | None,
    anchor: Network | None,
    beta: Scalar | None,
) -> Scalar:
    """L + β D(anchor, policy): the objective of the inner and of the outer step."""
    loss = estimator.policy_loss(play, role, log_policy, values)
    if anchor is None or beta is None:
        return loss
    anchor_log_policy = replay_policy(anchor, play.observations[role, :-1])
    return loss + beta * estimator.divergence(play, anchor_log_policy, log_policy)


def critic_gradients(
    estimator: Estimator, critic: Network, play: Play, role: int | Int[Array, ""]
) -> tuple[Scalar, Values, Network]:
    """A critic's loss, its values and its gradients."""
    (loss, values), gradients = eqx.filter_value_and_grad(estimator.critic_loss, has_aux=True)(
        critic, play, role
    )
    return loss, values, gradients


def descend(weights: Weights, direction: Weights, rate: Scalar) -> Weights:
    """weights - rate * direction."""
    return eqx.apply_updates(weights, jax.tree.map(lambda step: -rate * step, direction))
