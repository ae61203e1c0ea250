"""The losses and gradients that several rules are made of."""

from functools import partial
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.axes import Batched, Index, map_agents
from pola_eqx.estimators.base import Estimator, LogPolicy, Values
from pola_eqx.estimators.play import Lineup, Play
from pola_eqx.games.base import Game
from pola_eqx.network import Network, replay_policy
from pola_eqx.settings import Scalar

Weights = TypeVar("Weights")


class Penalty(eqx.Module):
    """`beta` times a policy's divergence from its `anchor`."""

    anchor: Network
    beta: Scalar


class Outcome(eqx.Module):
    """What comes of an agent's batch, beside the loss of its policy."""

    play: Play
    critic_gradients: Network | None
    metrics: dict[str, Scalar]


def focal_loss(
    lineup: Lineup,
    *,
    estimator: Estimator,
    game: Game,
    critic: Network | None,
    penalty: Penalty | None,
    key: PRNGKeyArray,
) -> tuple[Scalar, Outcome]:
    """The focal agent's penalised loss on a fresh batch, differentiable in every policy."""

    def estimate(key: PRNGKeyArray) -> tuple[tuple, Play]:
        play = estimator.part().play(game, lineup, key)
        metrics, values, gradients = {}, None, None
        if critic is not None:
            metrics["critic_loss"], values, gradients = critic_gradients(estimator, critic, play, 0)
        loss = _penalised_loss(play.log_policy[0], estimator, play, 0, values, penalty)
        return (loss, gradients, metrics), play

    (loss, gradients, metrics), play = estimator.averaged(estimate, key)
    return loss, Outcome(play, gradients, metrics)


def co_player_gradients(
    estimator: Estimator,
    game: Game,
    lineup: Lineup,
    critics: Batched[Network, "other"] | None,
    key: PRNGKeyArray,
    *,
    anchors: Batched[Network, "other"] | None = None,
    beta: Scalar | None = None,
    critic_rate: Scalar | None = None,
) -> tuple[Batched[Network, "other"], Batched[Network, "other"] | None]:
    """Each co-player's gradient of its own loss on a fresh batch, and its critic after a step."""

    def play_with(policies: Network, key: PRNGKeyArray) -> tuple[Float[Array, "other ..."], Play]:
        play = estimator.part().play(game, Lineup(lineup.focal, policies, lineup.seat), key)
        return play.log_policy[1:], play

    def learn(
        play: Play,
        role: Int[Array, ""],
        own: LogPolicy,
        anchor: Network | None,
        critic: Network | None,
    ) -> tuple[LogPolicy, Network | None]:
        values, for_critic = None, None
        if critic is not None and critic_rate is not None:
            _, values, for_critic = critic_gradients(estimator, critic, play, role)
        elif critic is not None:
            _, values = estimator.critic_loss(critic, play, role)
        penalty = None if anchor is None or beta is None else Penalty(anchor, beta)
        return jax.grad(_penalised_loss)(own, estimator, play, role, values, penalty), for_critic

    def estimate(key: PRNGKeyArray) -> tuple[tuple, Play]:
        # Each co-player's loss is differentiated only as far as its own log-probabilities.
        # One backward pass through the networks then serves them all.
        log_policy, pull_back, play = eqx.filter_vjp(
            partial(play_with, key=key), lineup.others, has_aux=True
        )
        roles = jnp.arange(1, game.agents)
        cotangents, for_critics = map_agents(
            partial(learn, play), roles, log_policy, anchors, critics
        )
        return (pull_back(cotangents)[0], for_critics), play

    (gradients, for_critics), _ = estimator.averaged(estimate, key)
    return gradients, critics if critic_rate is None else descend(critics, for_critics, critic_rate)


def critic_gradients(
    estimator: Estimator, critic: Network, play: Play, role: Index
) -> tuple[Scalar, Values, Network]:
    """A critic's loss, its values and its gradients."""
    (loss, values), gradients = eqx.filter_value_and_grad(estimator.critic_loss, has_aux=True)(
        critic, play, role
    )
    return loss, values, gradients


def descend(weights: Weights, direction: Weights, rate: Scalar) -> Weights:
    """weights - rate * direction."""
    return eqx.apply_updates(weights, jax.tree.map(lambda step: -rate * step, direction))


def _penalised_loss(
    log_policy: LogPolicy,
    estimator: Estimator,
    play: Play,
    role: Index,
    values: Values | None,
    penalty: Penalty | None,
) -> Scalar:
    """L + β D(anchor, policy): the objective of the inner and of the outer step."""
    loss = estimator.policy_loss(play, role, log_policy, values)
    if penalty is None:
        return loss
    anchor = replay_policy(penalty.anchor, play.seen[role])
    return loss + penalty.beta * estimator.divergence(play, anchor, log_policy)
