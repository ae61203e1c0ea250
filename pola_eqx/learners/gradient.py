"""What naive learning, LOLA, POLA and their relatives share: optimiser state, steps and metrics."""

import abc
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.core.axes import Batched, Index, map_agents
from pola_eqx.core.loops import filter_scan, filter_while
from pola_eqx.core.overrides import overridden
from pola_eqx.core.settings import Scalar, Setting, as_flag, as_scalar
from pola_eqx.estimators.base import LogPolicy
from pola_eqx.estimators.play import Play
from pola_eqx.games.base import Game
from pola_eqx.learners.losses import Experience, LossAux, loss_on
from pola_eqx.learners.optimizer import global_norm
from pola_eqx.learners.rates import OptimizingLearner
from pola_eqx.learners.table import CoPlayers, Table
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

    def plan(self) -> Any:
        """The rule's steps and penalties as data, which a subclass may change for `follow`.

        The losses are the simpler thing to override, and they also work in a pool.
        """
        from pola_eqx.learners.plans import plan_of  # which imports the rules

        return plan_of(self)

    def follow(
        self,
        plan: Any,
        game: Game,
        agent: Agent,
        others: Batched[Agent, "{game.agents}-1"],
        seat: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        """`improve`, by any `plan`."""
        from pola_eqx.learners.plans import follow_plan  # which imports the rules

        return follow_plan(self, plan, agent, Table(game, others, seat), key)


class OneStepLearner(GradientLearner):
    """A rule whose update is one step down its `objective`."""

    # How many batches the objective plays. A second is for the co-players' imagined step.
    batches: ClassVar[int] = 1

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
        self,
        game: Game,
        agent: Agent,
        others: Batched[Agent, "{game.agents}-1"],
        seat: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        if has_own_plan(self):
            return self.follow(self.plan(), game, agent, others, seat, key)
        return one_step(self, self.objective, agent, Table(game, others, seat), key)

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        ignored = super().ignored_settings(agent)
        if self.plan().beta is None:
            ignored["estimator.reverse_kl"] = "there is no penalty"
        return ignored


class OneStepShaper(OneStepLearner):
    """A one-step rule that imagines its co-players taking one step too."""

    batches: ClassVar[int] = 2

    def inner_loss(self, experience: Experience) -> Scalar:
        """What each imagined co-player descends: by default, `policy_loss`.

        Args:
            experience: That co-player's side of a batch.

        Returns:
            The loss, as a function of `experience.log_policy`.
        """
        return self.policy_loss(experience)


def has_own_plan(learner: GradientLearner, parent: type = GradientLearner) -> bool:
    """Whether a subclass of `parent` says what its update is through `plan` or `follow`."""
    return bool(overridden(learner, parent, "plan", "follow"))


def policy_gradient(objective: Objective, agent: Agent) -> tuple[Network, LossAux]:
    """The total derivative of `objective` in the agent's policy."""

    def of_policy(policy: Network) -> tuple[Scalar, LossAux]:
        return objective(replace(agent, policy=policy))

    return eqx.filter_grad(of_policy, has_aux=True)(agent.policy)


def optimizer_step(
    learner: GradientLearner,
    agent: Agent,
    aux: LossAux,
    *,
    policy: Network,
    critic: Network | None,
    share_of_rate: Scalar | int = 1,
) -> StepResult:
    """Step the agent's networks down the gradients `policy` and `critic`."""
    optimizer = learner.make_optimizer(share_of_rate)
    agent, state = optimizer.step(agent, (policy, critic), agent.learner_state)
    metrics = aux.metrics | {"gradient_norm": global_norm(policy)}
    return StepResult(replace(agent, learner_state=state), aux.play, metrics)


def one_step(
    learner: OneStepLearner,
    objective: Callable[[Agent, Table, Array], tuple[Scalar, LossAux]],
    agent: Agent,
    table: Table,
    key: PRNGKeyArray,
) -> tuple[Agent, dict[str, Scalar]]:
    """An update that consists of one step down `objective`."""
    keys = jax.random.split(key, learner.batches)
    start = _with_optimizer_state(learner, agent, table.game, key)
    gradient, aux = policy_gradient(lambda agent: objective(agent, table, keys), start)
    end = optimizer_step(learner, start, aux, policy=gradient, critic=aux.critic_gradient)
    moved = _divergences(learner, agent, end.agent, table, end.play, learner.batches > 1)
    return end.agent, end.metrics | moved


def step_on_play(
    learner: GradientLearner, game: Game, agent: Agent, play: Play, role: Index, key: PRNGKeyArray
) -> tuple[Agent, dict[str, Scalar]]:
    """An update that consists of one step down the agent's `outer_loss` on a given batch."""

    def objective(agent: Agent) -> tuple[Scalar, LossAux]:
        log_policy = play.replay_policy(agent.policy, role)
        return loss_on(learner.outer_loss, learner.estimator, agent, play, role, log_policy)

    start = _with_optimizer_state(learner, agent, game, key)
    gradient, aux = policy_gradient(objective, start)
    end = optimizer_step(learner, start, aux, policy=gradient, critic=aux.critic_gradient)
    return end.agent, end.metrics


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
) -> tuple[Agent, dict[str, Scalar]]:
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
        agent=_with_optimizer_state(learner, agent, table.game, key),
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
    moved = _divergences(learner, agent, end.agent, last_table, end.play, looks_ahead)
    return end.agent, metrics | moved


def _with_optimizer_state(
    learner: GradientLearner, agent: Agent, game: Game, key: PRNGKeyArray
) -> Agent:
    if learner.keep_optimizer_state:
        return agent
    return replace(agent, learner_state=learner.initial_state(game, agent, key))


def _step_size(learner: GradientLearner, step: StepResult) -> Scalar:
    """The divergence of one step, in whichever direction is the larger."""
    old, new = step.play.log_policy[0], step.play.replay_policy(step.agent.policy, 0)
    return jnp.maximum(
        learner.divergence(step.play, old, new), learner.divergence(step.play, new, old)
    )


def _divergences(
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
