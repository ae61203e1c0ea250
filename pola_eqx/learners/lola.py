"""Learning with Opponent-Learning Awareness (Foerster et al., 2018).

Agent i takes one step, differentiated through one imagined step of its co-players j. Three rules
go by this name. With ξ, h and χ as in `TaylorTerms`, they descend:

    unrolled       ∇_i L_i(θ_i, θ_j - η ∇_j L_j)    LOLA-DiCE, and the POLA paper
    taylor         ξ - η h - η χ                    SOS and M-FOS
    shaping_term   ξ - η χ                          Meta-Value Learning

The unrolled form may imagine K steps. It may also descend p times its gradient and 1 - p times the
plain ξ, which stops two such agents from extorting each other (Meulemans et al., 2025).
"""

from dataclasses import KW_ONLY
from typing import Annotated, Literal

import equinox as eqx
import jax
from jaxtyping import Array, PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.core.axes import Batched
from pola_eqx.core.loops import filter_scan
from pola_eqx.core.settings import Scalar, Setting, as_optional_scalar
from pola_eqx.errors import SettingError
from pola_eqx.learners.losses import LossAux, co_player_gradients, rollout_and_loss
from pola_eqx.learners.optimizer import sgd_step
from pola_eqx.learners.shared_terms import TaylorTerms
from pola_eqx.learners.table import Table
from pola_eqx.learners.taylor import FirstOrderLearner, SharedGradients, TermsOf


class LOLA(FirstOrderLearner):
    """One step, differentiated through one imagined step of the co-players.

    For a variant, override `inner_loss` or `outer_loss`.
    """

    _: KW_ONLY
    form: Annotated[
        Literal["unrolled", "taylor", "shaping_term"],
        Setting("Take the imagined step, expand it to first order, or keep one term of that."),
    ] = "unrolled"
    unrolled_steps: Annotated[int, Setting("Imagined steps of the unrolled form (K).", 1)] = 1
    shaping_share: Annotated[
        Scalar | None, Setting("Share of its gradient (p). The rest is the plain gradient.", 0, 1)
    ] = eqx.field(default=None, converter=as_optional_scalar)

    def __check_init__(self) -> None:
        if self.form != "unrolled" and self.unrolled_steps > 1:
            raise SettingError("unrolled_steps", f"the form {self.form!r} imagines only one step")

    def objective(
        self, agent: Agent, table: Table, keys: Batched[Array, "2"]
    ) -> tuple[Scalar, LossAux]:
        if self.form == "unrolled":
            imagined = self._unroll(agent, table, keys[0])
            loss, aux = rollout_and_loss(self.outer_loss, self.estimator, agent, imagined, keys[1])
        else:
            loss, aux = super().objective(agent, table, keys)
        if self.shaping_share is None:
            return loss, aux
        plain, _ = rollout_and_loss(self.outer_loss, self.estimator, agent, table, keys[0])
        return self.shaping_share * loss + (1 - self.shaping_share) * plain, aux

    def _unroll(self, agent: Agent, table: Table, key: PRNGKeyArray) -> Table:
        """Return the table after the co-players' K imagined steps."""

        def step(imagined: Table, key: PRNGKeyArray) -> tuple[Table, None]:
            gradients = co_player_gradients(
                self.inner_loss, self.estimator, agent, imagined, key, anchors=table.others.policy
            )
            policies = sgd_step(imagined.others.policy, gradients.policies, self.inner_rate)
            return imagined.with_others(policy=policies), None

        if self.unrolled_steps == 1:
            return step(table, key)[0]
        return filter_scan(step, table, jax.random.split(key, self.unrolled_steps))[0]

    def _combine(self, terms: TaylorTerms, share: Scalar | int = 1) -> Array:
        correction = terms.look_ahead + terms.shaping if self.form == "taylor" else terms.shaping
        return terms.naive - share * self.inner_rate * correction

    def _shared_gradients(self, terms_of: TermsOf, key: PRNGKeyArray) -> SharedGradients:
        terms, play = terms_of(key)
        share = 1 if self.shaping_share is None else self.shaping_share
        return self._combine(terms, share), play, {}

    @property
    def _can_share_batches(self) -> bool:
        return self.form != "unrolled" and super()._can_share_batches
