"""LOQA as its authors' code computes it, so that their settings can be used.

It differs from `loqa.py` in two ways. A co-player's return G stops at the last round, even if the
episode was only cut off. And the advantage is not detached, which adds to the actor's loss

    -mean[sg(log π(a_t) + w Σ_j log p^j_t) (γ V_{t+1} - V_t)]

with sg for a stopped gradient. As V = Σ π Q, that loss moves the critic too, at the actor's rate.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.data import Data
from pola_eqx.core.axes import Batched, Index
from pola_eqx.core.settings import as_scalar
from pola_eqx.distributions.log_probs import select_action
from pola_eqx.errors import SettingError
from pola_eqx.estimators.base import Values
from pola_eqx.estimators.episodes import Episodes
from pola_eqx.games.base import Game
from pola_eqx.learners.loqa import LOQA, LOQAEstimates, actions_taken, q_values
from pola_eqx.learners.optax_optimizer import Networks
from pola_eqx.learners.optimizer import (
    LossAndMetrics,
    Minibatches,
    MinibatchLoss,
    difference,
    optimizer_of,
    sgd_step,
)
from pola_eqx.learners.ppo import ActorCriticState, ByRound, Estimates, Targets
from pola_eqx.learners.update import UpdateResult
from pola_eqx.networks.base import Network, NetworkWrapper


class _Actor(NetworkWrapper):
    """The weights that the actor's optimiser moves: the policy, and a copy of the critic."""

    critic: Network

    def __call__(
        self, memory: PyTree[Array], observation: Float[Array, " feature"]
    ) -> tuple[PyTree[Array], Float[Array, " action"]]:
        return self.policy(memory, observation)


class ReleasedLOQA(LOQA):
    """LOQA with the gradient of its authors' code, which does not detach the advantage."""

    def __check_init__(self) -> None:
        if self.standardize:
            raise SettingError("standardize", "the released LOQA does not standardise advantages")

    def _monte_carlo_advantages(self, rewards: ByRound, values: Values) -> ByRound:
        return super()._monte_carlo_advantages(rewards, values.at[-1].set(0))

    def _targets(self, estimates: Batched[Estimates, "agent"]) -> Targets:
        assert isinstance(estimates, LOQAEstimates)
        p = estimates.modelled_probability
        log_p = jnp.log(jnp.maximum(p, jnp.finfo(p.dtype).tiny))
        of_co_players = log_p.sum(0, keepdims=True) - log_p
        return super()._targets(estimates) | {"log_modelled": of_co_players}

    def _loss(
        self, networks: Networks, play: Episodes, role: Index, targets: Targets, data: Data
    ) -> LossAndMetrics:
        actor, critic = networks
        assert isinstance(actor, _Actor)
        loss, metrics = super()._loss((actor.policy, critic), play, role, targets, data)
        log_policy = self._log_policy(actor.policy, play, role)
        values = (jnp.exp(log_policy) * q_values(actor.critic, play, role)).sum(0)
        log_chance = select_action(
            jax.lax.stop_gradient(log_policy[:, :-1]), actions_taken(play, role)
        )
        weight = log_chance + self.shaping_weight * targets["log_modelled"]
        gain = weight * (self.sampled.discount * values[1:] - values[:-1])
        return loss - play.per_round(gain), metrics

    def _run_epochs(self, loss: MinibatchLoss, agent: Agent, episodes: Minibatches) -> UpdateResult:
        end, metrics = super()._run_epochs(loss, _with_actor(agent), episodes)
        actor = end.policy
        assert isinstance(actor, _Actor)
        critic = sgd_step(end.critic, difference(agent.critic, actor.critic), as_scalar(1))
        return replace(end, policy=actor.policy, critic=critic), metrics

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> ActorCriticState:
        target = super().initial_state(game, agent, key).target
        return ActorCriticState(optimizer_of(self).init(_with_actor(agent)), target)


def _with_actor(agent: Agent) -> Agent:
    assert agent.critic is not None
    return replace(agent, policy=_Actor(agent.policy, agent.critic))
