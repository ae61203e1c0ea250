"""Playing a batch, and taking a rule's losses and gradients on it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.agents.data import Data
from pola_eqx.core.axes import Batched, Index, map_agents
from pola_eqx.core.settings import Scalar, checked_number
from pola_eqx.estimators.base import Estimator, LogPolicy, Values
from pola_eqx.estimators.play import Play, known_valid
from pola_eqx.learners.table import Table
from pola_eqx.networks.base import Network


class Experience(eqx.Module):
    """One agent's side of a batch, from which a rule computes its losses.

    A loss reaches the agent's policy only through `log_policy`, so use that and not
    `play.log_policy[role]`.

    Attributes:
        play: The whole batch. `play.per_round(values)` is the mean over rounds and episodes.
        role: The agent's place on the agent axis of `play`.
        log_policy: Its log-probability of every action, indexed by action, round and episode. For
            actions that are not discrete, its distribution's parameters take their place.
        values: Its critic's values, indexed by round and episode, if it has a critic.
        data: Its `Agent.data`.
        anchor_policy: The policy that a proximal penalty measures from: its own when the inner or
            outer loop began. `None` stands for the policy that played.
    """

    play: Play
    role: Index
    log_policy: LogPolicy
    values: Values | None
    data: Data
    anchor_policy: Network | None = None

    def __post_init__(self) -> None:
        self.play = self.play.for_role(self.role)

    @property
    def anchor(self) -> LogPolicy:
        """The anchor policy's log-probabilities on this batch: the *old* ones of a KL penalty."""
        if self.anchor_policy is None:
            return jax.lax.stop_gradient(self.play.log_policy[self.role])
        return self.play.replay_policy(self.anchor_policy, self.role)

    @property
    def entropy(self) -> Scalar:
        """The mean entropy of the agent's policy on this batch, in nats."""
        return self.play.per_round(self.play.entropy(self.log_policy))


Loss = Callable[[Experience], Scalar]


class LossAux(eqx.Module):
    """Auxiliary outputs of the policy loss.

    Attributes:
        play: The batch.
        critic_gradient: The gradient of the critic's loss on it, if the agent has a critic.
        metrics: The step's metrics, by name.
    """

    play: Play
    critic_gradient: Network | None
    metrics: dict[str, Scalar]


class CoPlayerGradients(NamedTuple):
    """Each co-player's gradients of its own losses, as batches: `policies`, and any `critics`."""

    policies: Network
    critics: Network | None


def rollout_and_loss(
    loss: Loss,
    estimator: Estimator,
    agent: Agent,
    table: Table,
    key: PRNGKeyArray,
    anchor: Network | None = None,
) -> tuple[Scalar, LossAux]:
    """Play a fresh batch, and compute the agent's loss on it.

    Args:
        loss: A function of an `Experience`, such as a rule's `outer_loss`.
        estimator: Plays the batch.
        agent: The learning agent.
        table: Its seat and its co-players, real or imagined.
        key: A random key for the batch.
        anchor: The policy behind `experience.anchor`: by default, the one that plays.

    Returns:
        The loss, differentiable in every policy at the table, and its auxiliary outputs.
    """

    def estimate(key: PRNGKeyArray) -> tuple[dict, Play]:
        play = estimator.part().play(table.game, table.lineup(agent.policy), key)
        value, aux = loss_on_batch(loss, estimator, agent, play, 0, _focal_log_policy(play), anchor)
        return {"loss": value, "critic": aux.critic_gradient, "metrics": aux.metrics}, play

    means, play = estimator.averaged(estimate, key)
    return means["loss"], LossAux(play, means["critic"], means["metrics"])


def _focal_log_policy(play: Play) -> LogPolicy:
    """Select `play.log_policy[0]` by a mask: the derivative of a slice is a slow padding."""
    is_focal = jnp.arange(len(play.log_policy)) == 0
    return jnp.where(is_focal[:, None, None, None], play.log_policy, 0).sum(0)


def loss_on_batch(
    loss: Loss,
    estimator: Estimator,
    agent: Agent,
    play: Play,
    role: Index,
    log_policy: LogPolicy,
    anchor: Network | None = None,
) -> tuple[Scalar, LossAux]:
    """Compute the agent's `loss` on `play`, as a function of its `log_policy`."""
    values, aux = critic_values_and_grad(estimator, agent, play, role)
    experience = Experience(play, role, log_policy, values, agent.data, anchor)
    return checked_number("outer_loss", loss(experience)), aux


def critic_values_and_grad(
    estimator: Estimator, agent: Agent, play: Play, role: Index
) -> tuple[Values | None, LossAux]:
    """Return the critic's values on `play`, and a `LossAux` with the gradient of its loss."""
    if agent.critic is None:
        return None, LossAux(play, None, {})
    value_and_grad = eqx.filter_value_and_grad(estimator.critic_loss, has_aux=True)
    (loss, values), gradient = value_and_grad(agent.critic, play, role)
    return values, LossAux(play, gradient, {"critic_loss": loss})


def co_player_gradients(
    loss: Loss,
    estimator: Estimator,
    agent: Agent,
    table: Table,
    key: PRNGKeyArray,
    *,
    anchors: Batched[Network, "other"] | None = None,
    of_critics: bool = False,
) -> CoPlayerGradients:
    """Play a fresh batch, and compute each co-player's gradient of its own loss on it.

    Args:
        loss: A function of one co-player's `Experience`, such as a rule's `inner_loss`.
        estimator: Plays the batch.
        agent: The shaper.
        table: Its seat and its co-players, real or imagined.
        key: A random key for the batch.
        anchors: The policies behind each `experience.anchor`: by default, those that play.
        of_critics: Compute the gradients of their critics too.

    Returns:
        The gradients, differentiable in the shaper's policy.
    """
    others, roles = table.others, jnp.arange(1, table.game.agents)

    def rollout(policies: Network, key: PRNGKeyArray) -> tuple[Float[Array, "other ..."], Play]:
        play = estimator.part().play(table.game, table.lineup(agent.policy, policies), key)
        return play.log_policy[1:], play

    def co_player_grads(
        play: Play,
        other: Agent,
        role: Int[Array, ""],
        log_policy: LogPolicy,
        anchor: Network | None,
    ) -> tuple[LogPolicy, Network | None]:
        role, values, critic_grad = known_valid(role), None, None
        if of_critics:
            values, aux = critic_values_and_grad(estimator, other, play, role)
            critic_grad = aux.critic_gradient
        elif other.critic is not None:
            _, values = estimator.critic_loss(other.critic, play, role)

        def own_loss(own: LogPolicy) -> Scalar:
            experience = Experience(play, role, own, values, other.data, anchor)
            return checked_number("inner_loss", loss(experience))

        return jax.grad(own_loss)(log_policy), critic_grad

    def estimate(key: PRNGKeyArray) -> tuple[CoPlayerGradients, Play]:
        # Each co-player's loss is differentiated only as far as its own log-probabilities.
        # One backward pass through the networks then serves them all.
        log_policy, vjp, play = eqx.filter_vjp(
            partial(rollout, key=key), others.policy, has_aux=True
        )
        cotangents, critic_grads = map_agents(
            partial(co_player_grads, play), others, roles, log_policy, anchors
        )
        (policy_grads,) = vjp(cotangents)
        return CoPlayerGradients(policy_grads, critic_grads), play

    return estimator.averaged(estimate, key)[0]
