"""Opponent modelling: shaping agents whose weights one cannot see (Zhao et al., 2022)."""

from dataclasses import KW_ONLY
from typing import Annotated, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, NetworkMaker, replace
from pola_eqx.agents.population import Population
from pola_eqx.core.axes import Batched, map_agents, tree_broadcast
from pola_eqx.core.loops import filter_scan, filter_while
from pola_eqx.core.settings import Scalar, Setting, as_count, as_optional_scalar, as_scalar
from pola_eqx.errors import SettingError
from pola_eqx.estimators.play import Lineup, Play
from pola_eqx.games.base import Game
from pola_eqx.learners.losses import fit_critic
from pola_eqx.learners.optimizer import Optimizer, OptimizerName
from pola_eqx.learners.parts import Parts
from pola_eqx.learners.table import Others, Seat, Table
from pola_eqx.learners.update import Improved
from pola_eqx.matchmaking.wrapper import Wrapper
from pola_eqx.networks.base import Network


class ModellingState(eqx.Module):
    """A model of each co-player, in cyclic order. In a population they have two agent axes."""

    models: Batched[Agent, "other"]
    inner: PyTree


class _ModelState(NamedTuple):
    """A model in the course of its steps on one batch. `loss` is from before the latest."""

    model: Agent
    optimizer: PyTree
    loss: Array
    steps: Array

    @classmethod
    def of(cls, model: Agent, optimizer: PyTree) -> Any:
        return cls(model, optimizer, as_scalar(jnp.inf), jnp.zeros((), dtype=int))


class Modelling(Wrapper):
    """Before each update, fits a model of every co-player to its play. `learner` sees only those.

    The models' weights carry over between updates. A co-player's data is as hidden as its
    weights, so the models have the modelling agent's own. In a pool, the models are fitted at
    one table, which then holds for the whole update.

    Attributes:
        policy: Makes a model's policy, as in `Population.create`.
        critic: Makes a model's critic. It is needed if, and only if, the agents have critics.
    """

    _: KW_ONLY
    policy: NetworkMaker = eqx.field(kw_only=True)
    critic: NetworkMaker | None = eqx.field(default=None)
    batches: Annotated[int, Setting("Batches of real play before each update.", 1)] = eqx.field(
        default=200, converter=as_count, static=True
    )
    steps: Annotated[int, Setting("Steps of a model on each batch.", 1)] = eqx.field(
        default=1, converter=as_count, static=True
    )
    tolerance: Annotated[
        Scalar | None, Setting("End a batch's steps with the first whose loss is at most this.", 0)
    ] = eqx.field(default=None, converter=as_optional_scalar)
    policy_rate: Annotated[Scalar, Setting("Rate of the models' policies.", 0)] = eqx.field(
        default=0.003, converter=as_scalar
    )
    critic_rate: Annotated[Scalar, Setting("Rate of the models' critics.", 0)] = eqx.field(
        default=0.0005, converter=as_scalar
    )
    optimizer: Annotated[OptimizerName, Setting("Steps the models, afresh in each update.")] = (
        eqx.field(default="adam", static=True)
    )

    def __check_init__(self) -> None:
        if self._estimator() is None:
            raise SettingError("kind", "modelling needs a learner that has an estimator")

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> ModellingState:
        if (self.critic is None) != (agent.critic is None):
            raise SettingError("critic", "models need a critic if, and only if, agents have one")
        models_key, key = jax.random.split(key)
        models = Population.create(
            game, policy=self.policy, critic=self.critic, count=game.agents - 1, key=models_key
        )
        models = models.annotate(data=tree_broadcast(agent.data, len(models)))
        return ModellingState(models.agents, self.learner.initial_state(game, agent, key))

    def improve(
        self, game: Game, agent: Agent, others: Others, seat: Seat, key: PRNGKeyArray
    ) -> Improved:
        watch_key, key = jax.random.split(key)
        state, real = agent.learner_state, Lineup(agent.policy, others.policy, seat)

        def watch(fittings: _ModelState, key: PRNGKeyArray) -> tuple[_ModelState, None]:
            play, roles = self._watcher.play(game, real, key), jnp.arange(1, game.agents)
            return map_agents(lambda *each: self._fit(play, *each), roles, fittings), None

        models = replace(state.models, data=tree_broadcast(agent.data, game.agents - 1))
        fresh = map_agents(lambda model: _ModelState.of(model, self._optimizer.init(model)), models)
        fitted, _ = filter_scan(watch, fresh, jax.random.split(watch_key, self.batches))
        agent, metrics = self._improve_at(Table(game, fitted.model, seat), agent, state.inner, key)
        state = ModellingState(fitted.model, agent.learner_state)
        return replace(agent, learner_state=state), metrics | {"model_loss": fitted.loss.mean()}

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        ignored = super().ignored_settings(agent)
        if agent.critic is None:
            ignored["opponents.critic_rate"] = "there is no critic"
        if self.steps == 1:
            ignored["opponents.tolerance"] = "there is only one step"
        return ignored

    def parts(self) -> Parts:
        return self.learner.parts().inside(self, rule_of=lambda agent: self, shares_weights=False)

    def _obstacle_to_backpropagation(self) -> str | None:
        return f"{type(self).__name__}'s loop, whose length is not fixed"

    @property
    def _watcher(self) -> Any:
        """The rule's estimator, which plays the batches that the models are fitted to."""
        return self._estimator()

    @property
    def _optimizer(self) -> Optimizer:
        return Optimizer(self.optimizer, self.policy_rate, self.critic_rate)

    def _fit(self, play: Play, role: Int[Array, ""], start: _ModelState) -> _ModelState:
        """One model after its steps on one batch."""
        estimator = self._watcher
        tolerance = -jnp.inf if self.tolerance is None else self.tolerance

        def imitation_loss(policy: Network) -> Scalar:
            return estimator.imitation_loss(play, role, play.replay_policy(policy, role))

        def step(now: _ModelState) -> _ModelState:
            loss, for_policy = eqx.filter_value_and_grad(imitation_loss)(now.model.policy)
            for_critic = None
            if now.model.critic is not None:
                for_critic = fit_critic(estimator, now.model.critic, play, role).gradient
            model, state = self._optimizer.step(now.model, (for_policy, for_critic), now.optimizer)
            return _ModelState(model, state, loss, now.steps + 1)

        return filter_while(
            lambda now: (now.loss > tolerance) & (now.steps < self.steps),
            step,
            _ModelState.of(start.model, start.optimizer),
        )
