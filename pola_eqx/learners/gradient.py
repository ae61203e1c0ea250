"""What naive learning, LOLA, POLA and their relatives share: optimiser state, steps and metrics."""

import abc
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.core.axes import Batched, map_agents
from pola_eqx.core.loops import filter_scan, filter_while
from pola_eqx.core.settings import Scalar, Setting, as_flag, as_scalar
from pola_eqx.estimators.base import LogPolicy
from pola_eqx.estimators.play import Play
from pola_eqx.games.base import Game
from pola_eqx.learners.losses import Experience, LossAux
from pola_eqx.learners.optimizer import OptimizingLearner, global_norm
from pola_eqx.learners.table import CoPlayers, Others, Seat, Table
from pola_eqx.learners.update import Improved
from pola_eqx.networks.base import Network

# An agent's loss as a function of the agent, and what else came of its batch.
Objective = Callable[[Agent], tuple[Scalar, LossAux]]


class StepResult(NamedTuple):
    """An agent after one outer step, the batch that it stepped on, and that step's metrics."""

    agent: Agent
    play: Play
    metrics: dict[str, Scalar]


class _Progress(NamedTuple):
    """The last batch leaves the loop, so that the divergences are measured only once."""

    agent: Agent
    play: Play
    totals: dict[str, Scalar]
    steps: Int[Array, ""]
    settled: Bool[Array, ""]


class GradientLearner(OptimizingLearner):
    """A rule that descends a differentiable estimate of an agent's own loss."""

    keep_optimizer_state: Annotated[
        bool, Setting("Carry Adam's moments between updates. The official code restarts them.")
    ] = eqx.field(default=False, converter=as_flag, static=True, kw_only=True)

    def policy_loss(self, experience: Experience) -> Scalar:
        """L, any agent's own loss: by default, minus its discounted return.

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
        """What the learning agent descends: by default, `policy_loss`.

        Args:
            experience: Its side of a batch.

        Returns:
            The loss, as a function of `experience.log_policy`.
        """
        return self.policy_loss(experience)

    def divergence(self, play: Play, old: LogPolicy, new: LogPolicy) -> Scalar:
        """D, how far a policy has moved: by default, the estimator's KL divergence.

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
        return self.make_optimizer().init(agent)

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        ignored = {}
        if agent.critic is None:
            needs_critic = ["critic_rate", "inner_critic_learns", "estimator.gae_lambda"]
            ignored |= dict.fromkeys(needs_critic, "there is no critic")
        if self.optimizer == "sgd":
            ignored["keep_optimizer_state"] = "sgd has no state"
        return ignored


class OneStepLearner(GradientLearner):
    """A rule whose update is one step down its `objective`."""

    # How many batches the objective plays. The second is for the co-players' imagined step.
    batches: ClassVar[int] = 2

    def inner_loss(self, experience: Experience) -> Scalar:
        """What each imagined co-player descends, if there is one: by default, `policy_loss`.

        Args:
            experience: That co-player's side of a batch.

        Returns:
            The loss, as a function of `experience.log_policy`.
        """
        return self.policy_loss(experience)

    @abc.abstractmethod
    def objective(
        self, agent: Agent, table: Table, keys: Batched[Array, " batch"]
    ) -> tuple[Scalar, LossAux]:
        """The loss whose gradient in the agent's policy the rule descends.

        Args:
            agent: The learning agent.
            table: Its seat and its co-players.
            keys: A random key for each batch that it plays.

        Returns:
            The loss, and what else came of the agent's own batch.
        """

    def improve(
        self, game: Game, agent: Agent, others: Others, seat: Seat, key: PRNGKeyArray
    ) -> Improved:
        return self._descend(self.objective, agent, Table(game, others, seat), key)

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        return super().ignored_settings(agent) | {"estimator.reverse_kl": "there is no penalty"}

    def _descend(
        self, objective: Callable[..., Any], agent: Agent, table: Table, key: PRNGKeyArray
    ) -> Improved:
        keys = jax.random.split(key, self.batches)
        start = with_optimizer_state(self, agent, table.game, key)
        end = gradient_step(self, lambda agent: objective(agent, table, keys), start)
        moved = divergences(self, agent, end.agent, table, end.play, self.batches > 1)
        return end.agent, end.metrics | moved


def gradient_step(
    learner: GradientLearner, objective: Objective, agent: Agent, share_of_rate: Scalar | int = 1
) -> StepResult:
    """Step the policy down the total derivative of `objective`, and the critic down its loss."""
    gradient, aux = eqx.filter_grad(
        lambda policy: objective(replace(agent, policy=policy)), has_aux=True
    )(agent.policy)
    return step_along(learner, gradient, aux, agent, share_of_rate)


def step_along(
    learner: GradientLearner,
    gradient: Network,
    aux: LossAux,
    agent: Agent,
    share_of_rate: Scalar | int = 1,
) -> StepResult:
    """Step the policy down `gradient`, and the critic down its own."""
    optimizer = learner.make_optimizer(share_of_rate)
    agent, state = optimizer.step(agent, (gradient, aux.critic_gradient), agent.learner_state)
    metrics = aux.metrics | {"gradient_norm": global_norm(gradient)}
    return StepResult(replace(agent, learner_state=state), aux.play, metrics)


def repeat_steps(
    learner: GradientLearner,
    outer_step: Callable[[Agent, Int[Array, ""]], StepResult],
    agent: Agent,
    co_players: CoPlayers,
    key: PRNGKeyArray,
    *,
    steps: int,
    tolerance: Scalar | None,
    looks_ahead: bool,
) -> Improved:
    """An update of `steps` outer steps, or fewer if one diverges less than `tolerance`."""
    table = co_players(0)

    def advance(so_far: _Progress) -> _Progress:
        new = outer_step(so_far.agent, so_far.steps)
        totals = jax.tree.map(jnp.add, so_far.totals, new.metrics)
        settled = jnp.array(False) if tolerance is None else _step_size(learner, new) < tolerance
        return _Progress(new.agent, new.play, totals, so_far.steps + 1, settled)

    play = learner.estimator.part().play
    blank_play = eqx.filter_eval_shape(play, table.game, table.lineup(agent.policy), key)
    names = ["gradient_norm"] + ([] if agent.critic is None else ["critic_loss"])
    start = _Progress(
        agent=with_optimizer_state(learner, agent, table.game, key),
        play=jax.tree.map(jnp.zeros_like, blank_play),
        totals=dict.fromkeys(names, as_scalar(0)),
        steps=jnp.zeros((), dtype=int),
        settled=jnp.array(False),
    )
    if tolerance is None:  # only a loop of fixed length can be differentiated, as in a trial
        end, _ = filter_scan(lambda so_far, _: (advance(so_far), None), start, length=steps)
    else:
        end = filter_while(lambda so_far: (so_far.steps < steps) & ~so_far.settled, advance, start)
    metrics = {name: total / end.steps for name, total in end.totals.items()}
    if tolerance is not None:
        metrics["outer_steps"] = as_scalar(end.steps)
    last_table = co_players(end.steps - 1)
    moved = divergences(learner, agent, end.agent, last_table, end.play, looks_ahead)
    return end.agent, metrics | moved


def with_optimizer_state(
    learner: GradientLearner, agent: Agent, game: Game, key: PRNGKeyArray
) -> Agent:
    """The agent as an update begins."""
    if learner.keep_optimizer_state:
        return agent
    return replace(agent, learner_state=learner.initial_state(game, agent, key))


def _step_size(learner: GradientLearner, step: StepResult) -> Scalar:
    """The divergence of one step, in whichever direction is the larger."""
    old, new = step.play.log_policy[0], step.play.replay_policy(step.agent.policy, 0)
    return jnp.maximum(
        learner.divergence(step.play, old, new), learner.divergence(step.play, new, old)
    )


def divergences(
    learner: GradientLearner,
    before: Agent,
    after: Agent,
    table: Table,
    play: Play,
    looks_ahead: bool,
) -> dict[str, Scalar]:
    """How far the agent moved in the update, and its co-players in the last look-ahead."""

    def moved(old: Network, role: int | Int[Array, ""], new: LogPolicy) -> Scalar:
        return learner.divergence(play, play.replay_policy(old, role), new)

    inner = as_scalar(0)
    if looks_ahead:
        roles = jnp.arange(1, table.game.agents)
        inner = map_agents(moved, table.others.policy, roles, play.log_policy[1:]).mean()
    outer = moved(before.policy, 0, play.replay_policy(after.policy, 0))
    return {"inner_kl": inner, "outer_kl": outer}
