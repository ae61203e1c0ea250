"""One imagined step of the co-players, expanded to first order (Letcher et al., 2019)."""

from typing import NamedTuple

import equinox as eqx
import optax
from jax.lax import stop_gradient
from jaxtyping import Array

from pola_eqx.agents.agent import Agent
from pola_eqx.core.axes import Batched
from pola_eqx.core.settings import Scalar, as_scalar
from pola_eqx.learners.gradient import OneStepLearner
from pola_eqx.learners.losses import LossAux, co_player_gradients, own_loss
from pola_eqx.learners.table import Table
from pola_eqx.networks.base import Network


class TaylorTerms(NamedTuple):
    """Three numbers whose gradients in agent i's policy are ξ, h and χ. Sums are over j ≠ i.

    Attributes:
        naive: L_i, whose gradient is ξ.
        look_ahead: Σ <∇_j L_i, sg(∇_j L_j)>. Its gradient h is how the co-players' step changes
            one's own gradient.
        shaping: Σ <sg(∇_j L_i), ∇_j L_j>. Its gradient χ is how one changes their step.
    """

    naive: Scalar
    look_ahead: Scalar
    shaping: Scalar


def taylor_terms(
    rule: OneStepLearner, agent: Agent, table: Table, keys: Batched[Array, "2"]
) -> tuple[TaylorTerms, LossAux]:
    """The terms. Their two factors come from different batches, so each product is unbiased."""

    def among(policies: Network) -> tuple[Scalar, LossAux]:
        imagined = table.with_others(policy=policies)
        return own_loss(rule.outer_loss, rule.estimator, agent, imagined, keys[1])

    theirs = co_player_gradients(rule.inner_loss, rule.estimator, agent, table, keys[0]).policies
    (naive, aux), effect = eqx.filter_value_and_grad(among, has_aux=True)(table.others.policy)
    look_ahead = optax.tree.vdot(effect, stop_gradient(theirs))
    shaping = optax.tree.vdot(stop_gradient(effect), theirs)
    return TaylorTerms(naive, as_scalar(look_ahead), as_scalar(shaping)), aux


def stopped_gradients(rule: OneStepLearner) -> str:
    """Why an update that uses these terms cannot itself be differentiated."""
    return f"the stopped gradients of {type(rule).__name__}'s Taylor terms"
