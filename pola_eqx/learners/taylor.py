"""One imagined step of the co-players, expanded to first order (Letcher et al., 2019)."""

import abc
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Annotated, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.agents.population import Population
from pola_eqx.core.axes import Batched, tree_index
from pola_eqx.core.overrides import claim, overridden, replaced_rules, voided_by
from pola_eqx.core.settings import Scalar, Setting, as_scalar
from pola_eqx.core.sharding import shard_agents
from pola_eqx.estimators.episodes import Episodes
from pola_eqx.estimators.play import known_valid
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.games.base import Game
from pola_eqx.learners.base import checked_update
from pola_eqx.learners.gradient import OneStepLearner, apply_gradients, maybe_reset_optimizer
from pola_eqx.learners.losses import (
    Experience,
    LossAux,
    co_player_gradients,
    critic_values_and_grad,
    rollout_and_loss,
)
from pola_eqx.learners.optimizer import INNER_RATE
from pola_eqx.learners.shared_terms import TaylorTerms, as_vector, shared_terms
from pola_eqx.learners.table import Table, whole_table
from pola_eqx.learners.update import PopulationUpdate, UpdateResult
from pola_eqx.networks.base import Network

TermsOf = Callable[[PRNGKeyArray], tuple[TaylorTerms, Episodes]]
# Every agent's gradient, the batch that gave ξ, and any metrics.
SharedGradients = tuple[Float[Array, "agent weight"], Episodes, dict[str, Scalar]]


class FirstOrderLearner(OneStepLearner):
    """A rule that descends a sum of the Taylor terms, for which a table can share its batches."""

    _: KW_ONLY
    inner_rate: Annotated[Scalar, INNER_RATE] = eqx.field(default=0.05, converter=as_scalar)
    share_batches: Annotated[
        bool, Setting("If all the agents sit at one table, they learn from the same batches.")
    ] = True

    def inner_loss(self, experience: Experience) -> Scalar:
        """Compute the loss that any imagined co-player descends: by default, `policy_loss`.

        Args:
            experience: That co-player's side of a batch.

        Returns:
            The loss, as a function of `experience.log_policy`.
        """
        return self.policy_loss(experience)

    def objective(
        self, agent: Agent, table: Table, keys: Batched[Array, "2"]
    ) -> tuple[Scalar, LossAux]:
        terms, aux = taylor_terms(self, agent, table, keys)
        return self._combine(terms), aux

    @abc.abstractmethod
    def _combine(self, terms: TaylorTerms, share: Scalar | int = 1) -> Array:
        """Sum the terms, with that `share` of shaping. It is linear, so serves gradients too."""

    @claim(survives=("initial_state", "make_optimizer", "divergence", "learn_from"), otherwise=None)
    def _shared_gradients(self, terms_of: TermsOf, key: PRNGKeyArray) -> SharedGradients:
        """Compute the gradient of `objective` for all the agents at once."""
        terms, play = terms_of(key)
        return self._combine(terms), play, {}

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        ignored = super().ignored_settings(agent)
        if not self._can_share_batches:
            ignored["share_batches"] = (
                "only first-order rules share, and only whole sampled batches"
            )
        return ignored

    @property
    def _can_share_batches(self) -> bool:
        """True if its losses are those whose derivatives `shared_terms` writes out."""
        estimator, unaffected = self.estimator, ("critic_loss", "divergence", "imitation_loss")
        return (
            isinstance(estimator, Sampled)
            and estimator.part().batch == estimator.batch
            and not replaced_rules(estimator, since=Sampled, survives=unaffected)
            and not voided_by(self, "_shared_gradients")
            and not overridden(self, FirstOrderLearner, "improve_in_pool")
        )

    def _update_jointly(
        self, game: Game, population: Population, key: PRNGKeyArray
    ) -> PopulationUpdate | None:
        if not (self.share_batches and len(population) == game.agents and self._can_share_batches):
            return None
        estimator = cast(Sampled, self.estimator)
        game, agents, to_agent_order = whole_table(game, population)
        gradients, play, metrics = self._shared_gradients(
            lambda key: shared_terms(estimator, game, agents, jax.random.split(key)), key
        )

        def learn(role: Int[Array, ""]) -> UpdateResult:
            agent = maybe_reset_optimizer(self, tree_index(agents, role), game, key)
            _, aux = critic_values_and_grad(estimator, agent, play, known_valid(role))
            end = apply_gradients(self, as_vector(agent.policy)[1](gradients[role]), aux, agent)
            old, new = (play.replay_policy(each.policy, role) for each in (agent, end.agent))
            kl = {"inner_kl": as_scalar(0), "outer_kl": self.divergence(play, old, new)}
            return checked_update(agent, (end.agent, end.metrics | kl | metrics))

        return to_agent_order(shard_agents(learn, jnp.arange(game.agents)))


def taylor_terms(
    rule: FirstOrderLearner, agent: Agent, table: Table, keys: Batched[Array, "2"]
) -> tuple[TaylorTerms, LossAux]:
    """Compute the terms. Each product's factors come from different batches, so it is unbiased."""

    def outer_loss(policies: Network) -> tuple[Scalar, LossAux]:
        imagined = table.with_others(policy=policies)
        return rollout_and_loss(rule.outer_loss, rule.estimator, agent, imagined, keys[1])

    theirs = co_player_gradients(rule.inner_loss, rule.estimator, agent, table, keys[0]).policies
    (naive, aux), effect = eqx.filter_value_and_grad(outer_loss, has_aux=True)(table.others.policy)
    look_ahead = optax.tree.vdot(effect, stop_gradient(theirs))
    shaping = optax.tree.vdot(stop_gradient(effect), theirs)
    return TaylorTerms(naive, as_scalar(look_ahead), as_scalar(shaping)), aux
