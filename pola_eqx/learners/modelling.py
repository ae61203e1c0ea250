"""Opponent modelling: shaping agents whose weights one cannot see (Zhao et al., 2022)."""

import dataclasses
from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, NetworkMaker
from pola_eqx.agents.population import Population
from pola_eqx.axes import Batched, map_agents
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.play import Lineup, Play
from pola_eqx.games.base import Game
from pola_eqx.learners.losses import critic_gradients
from pola_eqx.learners.optimizer import Optimizer, OptimizerName
from pola_eqx.learners.wrapper import Wrapper
from pola_eqx.loops import filter_scan, filter_while
from pola_eqx.network import Network, replay_policy
from pola_eqx.settings import Scalar, Setting, SettingError, as_count, as_optional_scalar, as_scalar


class ModellingState(eqx.Module):
    """A model of each co-player, in cyclic order. In a population they have two agent axes."""

    models: Batched[Agent, "other"]
    inner: PyTree


class Modelling(Wrapper):
    """Before each update, fits a model of every co-player to its play. `learner` sees only those.

    `policy` and `critic` make the models' networks. Their weights carry over between updates.
    """

    policy: NetworkMaker = eqx.field(kw_only=True)
    critic: NetworkMaker | None = eqx.field(default=None, kw_only=True)
    batches: Annotated[int, Setting("Batches of real play before each update.", 1)] = eqx.field(
        default=200, converter=as_count, static=True, kw_only=True
    )
    steps: Annotated[int, Setting("Steps of a model on each batch.", 1)] = eqx.field(
        default=1, converter=as_count, static=True, kw_only=True
    )
    tolerance: Annotated[
        Scalar | None, Setting("End a batch's steps with the first whose loss is at most this.", 0)
    ] = eqx.field(default=None, converter=as_optional_scalar, kw_only=True)
    policy_rate: Annotated[Scalar, Setting("Rate of the models' policies.", 0)] = eqx.field(
        default=0.003, converter=as_scalar, kw_only=True
    )
    critic_rate: Annotated[Scalar, Setting("Rate of the models' critics.", 0)] = eqx.field(
        default=0.0005, converter=as_scalar, kw_only=True
    )
    optimizer: Annotated[OptimizerName, Setting("Steps the models, afresh in each update.")] = (
        eqx.field(default="adam", static=True, kw_only=True)
    )

    def __check_init__(self) -> None:
        if not isinstance(getattr(self.learner, "estimator", None), Estimator):
            raise SettingError("kind", "modelling needs a learner that has an estimator")

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> ModellingState:
        if (self.critic is None) != (agent.critic is None):
            raise SettingError("critic", "models need a critic if, and only if, agents have one")
        models_key, key = jax.random.split(key)
        models = Population.create(
            game, policy=self.policy, critic=self.critic, count=game.agents - 1, key=models_key
        )
        return ModellingState(models.agents, self.learner.initial_state(game, agent, key))

    def improve(
        self,
        game: Game,
        agent: Agent,
        others: Batched[Agent, "{game.agents}-1"],
        seat: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        watch_key, key = jax.random.split(key)
        state, real = agent.learner_state, Lineup(agent.policy, others.policy, seat)

        def watch(fitting: tuple, key: PRNGKeyArray) -> tuple[tuple, Array]:
            play = self._estimator.play(game, real, key)
            models, states, losses = map_agents(
                lambda *each: self._fit(play, *each), jnp.arange(1, game.agents), *fitting
            )
            return (models, states), losses.mean()

        fresh = map_agents(self._optimizer.init, state.models)
        (models, _), losses = filter_scan(
            watch, (state.models, fresh), jax.random.split(watch_key, self.batches)
        )
        agent, metrics = self.improve_against(game, agent, state.inner, models, seat, key)
        state = ModellingState(models, agent.learner_state)
        return dataclasses.replace(agent, learner_state=state), metrics | {"model_loss": losses[-1]}

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        ignored = super().ignored_settings(agent)
        if agent.critic is None:
            ignored["opponents.critic_rate"] = "there is no critic"
        if self.steps == 1:
            ignored["opponents.tolerance"] = "there is only one step"
        return ignored

    @property
    def _estimator(self) -> Estimator:
        return self.learner.estimator  # pyright: ignore[reportAttributeAccessIssue]

    @property
    def _optimizer(self) -> Optimizer:
        return Optimizer(self.optimizer, self.policy_rate, self.critic_rate)

    def _fit(
        self, play: Play, role: Int[Array, ""], model: Agent, state: PyTree
    ) -> tuple[Agent, PyTree, Scalar]:
        """One model after its steps on one batch, and its loss before the last of them."""
        estimator = self._estimator
        tolerance = -jnp.inf if self.tolerance is None else self.tolerance

        def loss(policy: Network) -> Scalar:
            return estimator.imitation_loss(play, role, replay_policy(policy, play.seen[role]))

        def step(carry: tuple) -> tuple:
            model, state, _, steps = carry
            before, for_policy = eqx.filter_value_and_grad(loss)(model.policy)
            for_critic = None
            if model.critic is not None:
                *_, for_critic = critic_gradients(estimator, model.critic, play, role)
            return *self._optimizer.step(model, (for_policy, for_critic), state), before, steps + 1

        return filter_while(
            lambda carry: (carry[2] > tolerance) & (carry[3] < self.steps),
            step,
            (model, state, as_scalar(jnp.inf), jnp.zeros((), dtype=int)),
        )[:3]
