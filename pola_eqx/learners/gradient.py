"""The base of naive learning, LOLA, POLA and their relatives: losses, steps and metrics."""

import abc
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Annotated, Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.core.axes import Batched, Index, map_agents
from pola_eqx.core.settings import Scalar, Setting, as_scalar
from pola_eqx.estimators.base import LogPolicy
from pola_eqx.estimators.play import Play, known_valid
from pola_eqx.games.base import Game
from pola_eqx.learners.losses import Experience, LossAux
from pola_eqx.learners.optax_optimizer import OptaxState
from pola_eqx.learners.optimizer import BUILT_IN, OptimizingLearner, global_norm, optimizer_of
from pola_eqx.learners.table import Others, Seat, Table
from pola_eqx.learners.update import UpdateResult
from pola_eqx.networks.base import Network


class StepResult(NamedTuple):
    """The `agent` after a gradient step, the batch that it stepped on (`play`), and `metrics`."""

    agent: Agent
    play: Play
    metrics: dict[str, Scalar]


class GradientLearner(OptimizingLearner):
    """A rule that descends a differentiable estimate of an agent's own loss."""

    _: KW_ONLY
    keep_optimizer_state: Annotated[
        bool, Setting("Carry Adam's moments between updates. The official code restarts them.")
    ] = False

    def policy_loss(self, experience: Experience) -> Scalar:
        """Compute L, any agent's own loss: by default, minus its discounted return.

        An override holds for the learning agent and for the co-players that it imagines.

        Args:
            experience: That agent's side of a batch.

        Returns:
            The loss, as a function of `experience.log_policy`.
        """
        return self.estimator.policy_loss(
            experience.play, experience.role, experience.log_policy, experience.values
        )

    def outer_loss(self, experience: Experience) -> Scalar:
        """Compute the loss that the learning agent descends: by default, `policy_loss`.

        Args:
            experience: Its side of a batch.

        Returns:
            The loss, as a function of `experience.log_policy`.
        """
        return self.policy_loss(experience)

    def divergence(self, play: Play, old: LogPolicy, new: LogPolicy) -> Scalar:
        """Measure D, how far a policy has moved: by default, the estimator's KL divergence.

        POLA's penalties use it, and so do the metrics `inner_kl` and `outer_kl`.

        Args:
            play: The batch on whose histories the policies are compared.
            old: Log-probabilities before, indexed by action, round and episode.
            new: The same after.

        Returns:
            The divergence.
        """
        return self.estimator.divergence(play, old, new)

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> PyTree:
        return optimizer_of(self).init(agent)

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        ignored = {}
        if agent.critic is None:
            needs_critic = ["critic_rate", "inner_critic_learns", "estimator.gae_lambda"]
            ignored |= dict.fromkeys(needs_critic, "there is no critic")
        if self.optimizer == "sgd":
            ignored["keep_optimizer_state"] = "sgd has no state"
        if self.optimizer not in BUILT_IN:
            ignored["keep_optimizer_state"] = "an optax optimiser always keeps its state"
        return ignored


class OneStepLearner(GradientLearner):
    """A rule whose update is one step down its `objective`."""

    # The number of keys that `objective` takes: 2 if it plays a batch for an imagined step too.
    batches: ClassVar[int] = 2

    @abc.abstractmethod
    def objective(
        self, agent: Agent, table: Table, keys: Batched[Array, " batch"]
    ) -> tuple[Scalar, LossAux]:
        """Compute the loss whose gradient in the agent's policy the rule descends.

        Args:
            agent: The learning agent.
            table: Its seat and its co-players.
            keys: A random key for each batch that it plays.

        Returns:
            The loss, and the auxiliary outputs of the agent's own batch.
        """

    def improve(
        self, game: Game, agent: Agent, others: Others, seat: Seat, key: PRNGKeyArray
    ) -> UpdateResult:
        return self._take_step(self.objective, agent, Table(game, others, seat), key)

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        return super().ignored_settings(agent) | {"estimator.reverse_kl": "there is no penalty"}

    def _take_step(
        self, objective: Callable[..., Any], agent: Agent, table: Table, key: PRNGKeyArray
    ) -> UpdateResult:
        keys = jax.random.split(key, self.batches)
        start = maybe_reset_optimizer(self, agent, table.game, key)
        end = gradient_step(self, lambda agent: objective(agent, table, keys), start)
        kl = kl_metrics(self, agent, end.agent, table, end.play, looks_ahead=self.batches > 1)
        return end.agent, end.metrics | kl


def gradient_step(
    learner: GradientLearner,
    objective: Callable[[Agent], tuple[Scalar, LossAux]],
    agent: Agent,
    share_of_rate: Scalar | int = 1,
) -> StepResult:
    """Step the policy down the total derivative of `objective`, and the critic down its own loss.

    Args:
        learner: The rule, whose `make_optimizer` takes the step.
        objective: The loss and its auxiliary outputs, as a function of the agent.
        agent: The agent, whose `learner_state` is its optimiser's.
        share_of_rate: A factor on the policy's learning rate.

    Returns:
        The new agent, the batch, and the metrics `gradient_norm` and `critic_loss`.
    """
    gradient, aux = eqx.filter_grad(
        lambda policy: objective(replace(agent, policy=policy)), has_aux=True
    )(agent.policy)
    return apply_gradients(learner, gradient, aux, agent, share_of_rate)


def apply_gradients(
    learner: GradientLearner,
    gradient: Network,
    aux: LossAux,
    agent: Agent,
    share_of_rate: Scalar | int = 1,
) -> StepResult:
    """Apply `gradient` to the policy, and `aux.critic_gradient` to the critic."""
    optimizer = optimizer_of(learner, share_of_rate)
    agent, state = optimizer.step(agent, (gradient, aux.critic_gradient), agent.learner_state)
    metrics = aux.metrics | {"gradient_norm": global_norm(gradient)}
    return StepResult(replace(agent, learner_state=state), aux.play, metrics)


def maybe_reset_optimizer(
    learner: GradientLearner, agent: Agent, game: Game, key: PRNGKeyArray
) -> Agent:
    """Reset the agent's Adam moments, unless the rule's `keep_optimizer_state` is set.

    An optax optimiser always keeps its state, or its schedules would never advance.
    """
    if learner.keep_optimizer_state or isinstance(agent.learner_state, OptaxState):
        return agent
    return replace(agent, learner_state=learner.initial_state(game, agent, key))


def kl_metrics(
    learner: GradientLearner,
    before: Agent,
    after: Agent,
    table: Table,
    play: Play,
    *,
    looks_ahead: bool = True,
) -> dict[str, Scalar]:
    """Measure how far the agent moved in an update, and its co-players in the last look-ahead.

    Args:
        learner: The rule, whose `divergence` measures it.
        before: The agent when the update began.
        after: The agent now.
        table: The real co-players of the last step.
        play: That step's batch, among the imagined co-players.
        looks_ahead: False if none were imagined, so that `inner_kl` is 0.

    Returns:
        The metrics `inner_kl` and `outer_kl`.
    """

    def kl(old_policy: Network, role: Index, new: LogPolicy) -> Scalar:
        old = play.replay_policy(old_policy, known_valid(role))
        return learner.divergence(play.for_role(role), old, new)

    inner = as_scalar(0)
    if looks_ahead:
        roles = jnp.arange(1, table.game.agents)
        inner = map_agents(kl, table.others.policy, roles, play.log_policy[1:]).mean()
    return {
        "inner_kl": inner,
        "outer_kl": kl(before.policy, 0, play.replay_policy(after.policy, 0)),
    }
