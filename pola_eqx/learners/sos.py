"""Stable Opponent Shaping (Letcher et al., 2019)."""

from functools import partial
from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.agents.population import Population
from pola_eqx.axes import Batched, seats_from, take
from pola_eqx.estimators.play import Lineup
from pola_eqx.games.base import Game
from pola_eqx.learners.anticipation import INNER_RATE, Taylor, taylor_terms
from pola_eqx.learners.gradient import GradientLearner, Plan
from pola_eqx.learners.losses import focal_loss
from pola_eqx.network import Network
from pola_eqx.settings import Scalar, Setting, as_scalar


class SOS(GradientLearner):
    """LookAhead, plus as much of LOLA's shaping term as keeps its fixed points: ξ - η h - p η χ."""

    inner_rate: Annotated[Scalar, INNER_RATE] = eqx.field(
        default=0.05, converter=as_scalar, kw_only=True
    )
    alignment: Annotated[
        Scalar, Setting("Share of LookAhead's progress that shaping may undo (a).", 0, 1)
    ] = eqx.field(default=0.5, converter=as_scalar, kw_only=True)
    threshold: Annotated[Scalar, Setting("Shaping fades below this gradient norm (b).", 0, 1)] = (
        eqx.field(default=0.1, converter=as_scalar, kw_only=True)
    )

    def plan(self, shaping: Scalar | int = 1) -> Plan:
        return Plan(Taylor(self.inner_rate, shaping=shaping))

    def improve(
        self,
        game: Game,
        agent: Agent,
        others: Batched[Agent, "{game.agents}-1"],
        seat: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        share_key, key = jax.random.split(key)
        everyone = Population.mix([agent, Population(others)]).agents
        each = jnp.arange(game.agents), jax.random.split(share_key, (game.agents, 2))
        products = jax.lax.map(lambda turn: self._products(game, everyone, seat, *turn), each)
        naive_size, look_ahead_size, agreement = products.sum(0)

        aligned = jnp.where(agreement >= 0, 1, -self.alignment * look_ahead_size / agreement)
        fading = jnp.where(naive_size < self.threshold**2, naive_size, 1)
        share = jnp.minimum(aligned, fading)
        agent, metrics = self.follow(self.plan(share), game, agent, others, seat, key)
        return agent, metrics | {"shaping_share": share}

    def _products(
        self,
        game: Game,
        everyone: Batched[Agent, "agent"],
        seat: Int[Array, ""],
        role: Int[Array, ""],
        keys: Batched[Array, "2"],
    ) -> Float[Array, "3"]:
        """One agent's part of |ξ|², |ξ0|² and <-η χ, ξ0>, where ξ0 is LookAhead's direction."""
        own, rest = take(everyone, role), take(everyone, seats_from(role, game.agents)[1:])
        settings = {"estimator": self.estimator, "game": game, "critic": own.critic}
        loss = partial(focal_loss, **settings, penalty=None, key=keys[1])

        def terms(policy: Network) -> Float[Array, "3"]:
            lineup = Lineup(policy, rest.policy, (seat + role) % game.agents)
            return taylor_terms(loss, self.estimator, game, lineup, rest.critic, keys[0])[0]

        rows = jax.tree.leaves(eqx.filter_jacrev(terms)(own.policy))
        xi, h, chi = jnp.concatenate([leaf.reshape(3, -1) for leaf in rows], axis=1)
        xi0 = xi - self.inner_rate * h
        return jnp.stack([xi**2, xi0**2, -self.inner_rate * chi * xi0]).sum(1)
