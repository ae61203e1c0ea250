"""Stable Opponent Shaping (Letcher et al., 2019).

With ξ, h and χ as in `TaylorTerms`, LookAhead descends ξ0 = ξ - η h. SOS adds a share p of LOLA's
shaping term. Norms and products run over all the agents at the table, so p is one number:

    θ_i ← θ_i - α (ξ0 - p η χ),   p = min(1, p1, p2)
    p1 = -a |ξ0|² / <-η χ, ξ0>    where that product is negative   (the alignment criterion)
    p2 = |ξ|²                     where |ξ| < b                    (which keeps the fixed points)
"""

from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.population import Population
from pola_eqx.core.axes import Batched, seats_from, tree_index
from pola_eqx.core.settings import Scalar, Setting, as_scalar
from pola_eqx.games.base import Game
from pola_eqx.learners.losses import LossAux
from pola_eqx.learners.shared_terms import TaylorTerms
from pola_eqx.learners.table import Others, Seat, Table
from pola_eqx.learners.taylor import FirstOrderLearner, SharedGradients, TermsOf, taylor_terms
from pola_eqx.learners.update import UpdateResult
from pola_eqx.networks.base import Network


class _Products(NamedTuple):
    naive: Scalar  # |ξ|²
    look_ahead: Scalar  # |ξ0|²
    agreement: Scalar  # <-η χ, ξ0>


class SOS(FirstOrderLearner):
    """LookAhead, plus as much of LOLA's shaping term as keeps its fixed points."""

    _: KW_ONLY
    alignment: Annotated[
        Scalar, Setting("Share of LookAhead's progress that shaping may undo (a).", 0, 1)
    ] = eqx.field(default=0.5, converter=as_scalar)
    threshold: Annotated[Scalar, Setting("Shaping fades below this gradient norm (b).", 0, 1)] = (
        eqx.field(default=0.1, converter=as_scalar)
    )

    def objective(
        self, agent: Agent, table: Table, keys: Batched[Array, "2"], share: Scalar | int = 1
    ) -> tuple[Scalar, LossAux]:
        """Compute the loss whose gradient is ξ0 - p η χ, where p is `share`."""
        terms, aux = taylor_terms(self, agent, table, keys)
        return self._combine(terms, share), aux

    def _combine(self, terms: TaylorTerms, share: Scalar | int = 1) -> Array:
        return terms.naive - self.inner_rate * (terms.look_ahead + share * terms.shaping)

    def improve(
        self, game: Game, agent: Agent, others: Others, seat: Seat, key: PRNGKeyArray
    ) -> UpdateResult:
        share_key, key = jax.random.split(key)
        table = Table(game, others, seat)
        share = self._shaping_share(agent, table, share_key)
        agent, metrics = self._take_step(partial(self.objective, share=share), agent, table, key)
        return agent, metrics | {"shaping_share": share}

    def _shaping_share(self, agent: Agent, table: Table, key: PRNGKeyArray) -> Scalar:
        """Compute p, from every agent's own view of the table."""
        game, everyone = table.game, Population.mix([agent, Population(table.others)]).agents

        def products_of(role: Int[Array, ""], keys: Batched[Array, "2"]) -> _Products:
            own, rest = tree_index(everyone, role), seats_from(role, game.agents)[1:]
            own_table = Table(game, tree_index(everyone, rest), (table.seat + role) % game.agents)

            def terms_of(policy: Network) -> Array:
                terms, _ = taylor_terms(self, replace(own, policy=policy), own_table, keys)
                return jnp.stack(terms)

            rows = jax.tree.leaves(eqx.filter_jacrev(terms_of)(own.policy))
            gradients = jnp.concatenate([row.reshape(3, -1) for row in rows], axis=1, dtype=float)
            return self._inner_products(*gradients)

        inputs = jnp.arange(game.agents), jax.random.split(key, (game.agents, 2))
        by_agent = jax.lax.map(lambda each: products_of(*each), inputs)
        return self._share_from(jax.tree.map(jnp.sum, by_agent))

    def _shared_gradients(self, terms_of: TermsOf, key: PRNGKeyArray) -> SharedGradients:
        share_key, key = jax.random.split(key)
        share = self._share_from(self._inner_products(*terms_of(share_key)[0]))
        terms, play = terms_of(key)
        return self._combine(terms, share), play, {"shaping_share": share}

    def _share_from(self, total: _Products) -> Scalar:
        p1 = jnp.where(
            total.agreement >= 0, 1, -self.alignment * total.look_ahead / total.agreement
        )
        p2 = jnp.where(total.naive < self.threshold**2, total.naive, 1)
        return jnp.minimum(p1, p2)

    def _inner_products(self, xi: Array, h: Array, chi: Array) -> _Products:
        xi0 = xi - self.inner_rate * h
        return _Products((xi**2).sum(), (xi0**2).sum(), (-self.inner_rate * chi * xi0).sum())
