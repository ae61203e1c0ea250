"""Opponent modelling: shaping agents whose weights one cannot see (Zhao et al., 2022)."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, NetworkMaker, replace
from pola_eqx.agents.population import Population
from pola_eqx.core.axes import Batched, Index, map_agents, tree_broadcast
from pola_eqx.core.loops import filter_scan, filter_while
from pola_eqx.core.settings import Scalar, Setting, as_optional_scalar, as_scalar
from pola_eqx.errors import SettingError
from pola_eqx.estimators.play import Lineup, Play, known_valid
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner, run_update
from pola_eqx.learners.losses import critic_values_and_grad
from pola_eqx.learners.optax_names import OptimizerSpec, as_optimizer_spec
from pola_eqx.learners.optimizer import Optimizer
from pola_eqx.learners.parts import Parts
from pola_eqx.learners.table import Others, Seat, Table, same_table
from pola_eqx.learners.update import UpdateResult
from pola_eqx.matchmaking.wrapper import Wrapper
from pola_eqx.networks.base import Network


class ModellingState(eqx.Module):
    """A model of each co-player, in cyclic order. In a population they have two agent axes."""

    models: Batched[Agent, "other"]
    inner: PyTree


class _FitCarry(NamedTuple):
    """Loop carry of one model's steps on a batch. `loss` is from before the latest step."""

    model: Agent
    optimizer_state: PyTree
    loss: Array
    steps: Array


class Modelling(Wrapper, Learner):  # pyright: ignore[reportIncompatibleVariableOverride]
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
    batches: Annotated[int, Setting("Batches of real play before each update.", 1)] = 200
    steps: Annotated[int, Setting("Steps of a model on each batch.", 1)] = 1
    tolerance: Annotated[
        Scalar | None, Setting("End a batch's steps with the first whose loss is at most this.", 0)
    ] = eqx.field(default=None, converter=as_optional_scalar)
    policy_rate: Annotated[Scalar, Setting("Rate of the models' policies.", 0)] = eqx.field(
        default=0.003, converter=as_scalar
    )
    critic_rate: Annotated[Scalar, Setting("Rate of the models' critics.", 0)] = eqx.field(
        default=0.0005, converter=as_scalar
    )
    optimizer: Annotated[OptimizerSpec, Setting("Steps the models, afresh in each update.")] = (
        eqx.field(default="adam", converter=as_optimizer_spec, static=True)
    )

    _has_while_loop = True

    def __check_init__(self) -> None:
        if self.parts().estimator is None:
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
    ) -> UpdateResult:
        fit_key, key = jax.random.split(key)
        keys = jax.random.split(fit_key, self.batches)
        state, real = agent.learner_state, Lineup(agent.policy, others.policy, seat)
        estimator: Any = self.parts().estimator
        optimizer = Optimizer(self.optimizer, self.policy_rate, self.critic_rate)

        def fit_to_batch(carry: tuple, key: PRNGKeyArray) -> tuple[tuple, Array]:
            fit = partial(self._fit, optimizer, estimator.play(game, real, key))
            end = map_agents(fit, jnp.arange(1, game.agents), *carry)
            return (end.model, end.optimizer_state), end.loss

        models = replace(state.models, data=tree_broadcast(agent.data, game.agents - 1))
        start = models, map_agents(optimizer.init, models)
        (models, _), losses = filter_scan(fit_to_batch, start, keys)
        agent, table = replace(agent, learner_state=state.inner), Table(game, models, seat)
        agent, metrics = run_update(self.learner, agent, same_table(table), key)
        state = ModellingState(models, agent.learner_state)
        return replace(agent, learner_state=state), metrics | {"model_loss": losses[-1].mean()}

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        ignored = super().ignored_settings(agent)
        if agent.critic is None:
            ignored["opponents.critic_rate"] = "there is no critic"
        if self.steps == 1:
            ignored["opponents.tolerance"] = "there is only one step"
        return ignored

    def parts(self) -> Parts:
        return self.learner.parts().inside(self, rule_of=lambda agent: self, shares_weights=False)

    def _fit(
        self, optimizer: Optimizer, play: Play, role: Index, model: Agent, state: PyTree
    ) -> _FitCarry:
        """Step one model on one batch, from this `state` of its optimiser."""
        estimator: Any = self.parts().estimator
        role = known_valid(role)
        tolerance = -jnp.inf if self.tolerance is None else self.tolerance

        def imitation_loss(policy: Network) -> Scalar:
            return estimator.imitation_loss(play, role, play.replay_policy(policy, role))

        def step(carry: _FitCarry) -> _FitCarry:
            loss, for_policy = eqx.filter_value_and_grad(imitation_loss)(carry.model.policy)
            _, aux = critic_values_and_grad(estimator, carry.model, play, role)
            gradients = for_policy, aux.critic_gradient
            model, state = optimizer.step(carry.model, gradients, carry.optimizer_state)
            return _FitCarry(model, state, loss, carry.steps + 1)

        return filter_while(
            lambda carry: (carry.loss > tolerance) & (carry.steps < self.steps),
            step,
            _FitCarry(model, state, as_scalar(jnp.inf), jnp.zeros((), dtype=int)),
        )
