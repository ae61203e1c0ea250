"""The outer loop that naive learning, LOLA, POLA and their relatives share."""

import abc
import dataclasses
from functools import partial
from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent
from pola_eqx.axes import Batched, map_agents
from pola_eqx.estimators.play import Lineup, Play
from pola_eqx.games.base import Game
from pola_eqx.learners.anticipation import Anticipation
from pola_eqx.learners.losses import Outcome, Penalty, focal_loss
from pola_eqx.learners.optimizer import norm
from pola_eqx.learners.optimizing import OptimizingLearner
from pola_eqx.loops import filter_while
from pola_eqx.network import Network, replay_policy
from pola_eqx.settings import Scalar, Setting, as_scalar


class Plan(eqx.Module):
    """What an update consists of. The default is one plain step."""

    anticipation: Anticipation | None = None
    steps: int = eqx.field(default=1, static=True)
    beta: Scalar | None = None
    rate_decay: Scalar | float = 0.0
    tolerance: Scalar | None = None


class _Progress(eqx.Module):
    """The last batch leaves the loop, so that the divergences are measured only once."""

    agent: Agent
    play: Play
    totals: dict[str, Scalar]
    steps: Int[Array, ""]
    settled: Bool[Array, ""]


class GradientLearner(OptimizingLearner):
    """Descends an agent's own loss, as its subclass's `plan` says."""

    keep_optimizer_state: Annotated[
        bool, Setting("Carry Adam's moments between updates. The official code restarts them.")
    ] = eqx.field(default=False, static=True, kw_only=True)

    @abc.abstractmethod
    def plan(self) -> Plan:
        """The anticipation, steps and penalty that make this rule."""

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> PyTree:
        return self.make_optimizer().init(agent)

    def improve(
        self,
        game: Game,
        agent: Agent,
        others: Batched[Agent, "{game.agents}-1"],
        seat: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        return self.follow(self.plan(), game, agent, others, seat, key)

    def follow(
        self,
        plan: Plan,
        game: Game,
        agent: Agent,
        others: Batched[Agent, "{game.agents}-1"],
        seat: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        """`improve`, by any plan."""
        if not self.keep_optimizer_state:
            agent = dataclasses.replace(agent, learner_state=self.initial_state(game, agent, key))
        frozen = Lineup(agent.policy, others.policy, seat)
        batches = 1 if plan.anticipation is None else 1 + plan.anticipation.steps
        keys = jax.random.split(key, (plan.steps, batches))

        def outer_step(so_far: _Progress) -> _Progress:
            agent, steps = so_far.agent, so_far.steps
            gradients, outcome = eqx.filter_grad(self._loss, has_aux=True)(
                agent.policy, plan, game, frozen, agent.critic, others.critic, keys[steps]
            )
            optimizer = self.make_optimizer(1 - plan.rate_decay * (as_scalar(steps) / plan.steps))
            new, state = optimizer.step(
                agent, (gradients, outcome.critic_gradients), agent.learner_state
            )
            metrics = outcome.metrics | {"gradient_norm": norm(gradients)}
            return _Progress(
                dataclasses.replace(new, learner_state=state),
                outcome.play,
                jax.tree.map(jnp.add, so_far.totals, metrics),
                steps + 1,
                self._has_settled(new.policy, outcome.play, plan.tolerance),
            )

        shapes = eqx.filter_eval_shape(self.estimator.part().play, game, frozen, key)
        names = ["gradient_norm"] + ([] if agent.critic is None else ["critic_loss"])
        start = _Progress(
            agent,
            jax.tree.map(jnp.zeros_like, shapes),
            dict.fromkeys(names, as_scalar(0)),
            jnp.zeros((), dtype=int),
            jnp.array(False),
        )
        end = filter_while(lambda p: (p.steps < plan.steps) & ~p.settled, outer_step, start)
        metrics = {name: total / end.steps for name, total in end.totals.items()}
        if plan.tolerance is not None:
            metrics["outer_steps"] = as_scalar(end.steps)
        return end.agent, metrics | self._divergences(plan, frozen, end.agent.policy, end.play)

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        ignored = {}
        if agent.critic is None:
            needs_critic = ["critic_rate", "inner_critic_learns", "estimator.gae_lambda"]
            ignored |= dict.fromkeys(needs_critic, "there is no critic")
        if self.optimizer == "sgd":
            ignored["keep_optimizer_state"] = "sgd has no state"
        if self.plan().beta is None:
            ignored["estimator.reverse_kl"] = "there is no penalty"
        return ignored

    def _loss(
        self,
        policy: Network,
        plan: Plan,
        game: Game,
        frozen: Lineup,
        critic: Network | None,
        their_critics: Batched[Network, "other"] | None,
        keys: Batched[Array, "batch"],
    ) -> tuple[Scalar, Outcome]:
        """The agent's loss among co-players who have learned from `policy`."""
        estimator, lineup = self.estimator, Lineup(policy, frozen.others, frozen.seat)
        penalty = None if plan.beta is None else Penalty(frozen.focal, plan.beta)
        loss = partial(
            focal_loss, estimator=estimator, game=game, critic=critic, penalty=penalty, key=keys[-1]
        )
        if plan.anticipation is None:
            return loss(lineup)
        return plan.anticipation(loss, estimator, game, lineup, their_critics, keys[:-1])

    def _has_settled(
        self, policy: Network, play: Play, tolerance: Scalar | None
    ) -> Bool[Array, ""]:
        """Whether the step from `play` to `policy` was small, measured in both directions."""
        if tolerance is None:
            return jnp.array(False)
        old, new = play.log_policy[0], replay_policy(policy, play.seen[0])
        moved = partial(self.estimator.divergence, play)
        return jnp.maximum(moved(old, new), moved(new, old)) < tolerance

    def _divergences(
        self, plan: Plan, frozen: Lineup, policy: Network, play: Play
    ) -> dict[str, Scalar]:
        """How far the agent moved in the update, and its co-players in the last look-ahead."""

        def moved(old: Network, seen: Array, new: Array) -> Scalar:
            return self.estimator.divergence(play, replay_policy(old, seen), new)

        inner, seen = as_scalar(0), play.seen
        if plan.anticipation is not None:
            inner = map_agents(moved, frozen.others, seen[1:], play.log_policy[1:]).mean()
        return {
            "inner_kl": inner,
            "outer_kl": moved(frozen.focal, seen[0], replay_policy(policy, seen[0])),
        }
