"""Every agent's ξ, h and χ from two batches that the whole table shares.

They need derivatives only at the present weights. With ψ^j_t the score of j's action in round t,
and A^i_t the discounted advantage of i, the first batch tells how j's weights change i's loss:

    g_ij = -mean Σ_t A^i_t ψ^j_t,        ξ_i = g_ii

The second derivative of j's DiCE loss in the log-probabilities of the rounds is -H^j, where
(H^j d)_k = Σ_{t≥k} A^j_t d_t + A^j_k Σ_{t<k} d_t. So on the second batch

    χ_i = -mean Σ_t ψ^i_t Σ_{j≠i} (H^j ψ^j)_t · g_ij
    h_i = -mean Σ_t ψ^i_t (H^i Σ_{j≠i} ψ^j · g_jj)_t

The only cost that grows as N² is that of matrix products.
"""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int

from pola_eqx.agents.agent import Agent
from pola_eqx.core.axes import Batched, tree_index
from pola_eqx.core.settings import as_scalar
from pola_eqx.core.sharding import shard_agents
from pola_eqx.estimators import maths
from pola_eqx.estimators.episodes import Episodes
from pola_eqx.estimators.play import Lineup, known_valid
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.games.base import Game
from pola_eqx.games.chain import precise_product
from pola_eqx.networks.base import Network

ByRound = Float[Array, "round episode"]
Linear = Callable[[Array], Array]


class TaylorTerms(NamedTuple):
    """ξ, h and χ, or three numbers whose gradients in agent i's policy they are.

    Attributes:
        naive: L_i, whose gradient is ξ.
        look_ahead: Σ <∇_j L_i, sg(∇_j L_j)> over the co-players j. Its gradient h is how their
            step changes one's own gradient.
        shaping: Σ <sg(∇_j L_i), ∇_j L_j>. Its gradient χ is how one changes their step.
    """

    naive: Float[Array, "*agent_and_weight"]
    look_ahead: Float[Array, "*agent_and_weight"]
    shaping: Float[Array, "*agent_and_weight"]


def shared_terms(
    estimator: Sampled, game: Game, agents: Batched[Agent, "agent"], keys: Batched[Array, "2"]
) -> tuple[TaylorTerms, Episodes]:
    """Return the terms and the batch that gave ξ. Agent 0's χ and ξ are as in `taylor_terms`."""
    roles = jnp.arange(game.agents)
    second, first = (estimator.play(game, Lineup.of(agents.policy), key) for key in keys)
    in_first, in_second = (_score_weights(estimator, agents, play) for play in (first, second))

    def add_co_player(totals: tuple[Array, Array], role: Int[Array, ""]) -> tuple[tuple, tuple]:
        policy = tree_index(agents.policy, role)
        effects = _batched_vjp(*_score_jvp(policy, first, role), in_first)
        own, of_others = effects[role], jnp.where((roles != role)[:, None], effects, 0)
        score, weights = _score_jvp(policy, second, role)
        shaping = _batched_jvp(lambda g: _dice_hvp(in_second[role], score(g)), weights, of_others)
        step = score(own)
        return (totals[0] + shaping, totals[1] + step), (own, step)

    zeros = jnp.zeros_like(in_second), jnp.zeros_like(in_second[0])
    (shaping, all_steps), (naive, steps) = jax.lax.scan(add_co_player, zeros, roles)

    def corrections(role: Int[Array, ""]) -> tuple[Array, Array]:
        pull = jax.linear_transpose(*_score_jvp(tree_index(agents.policy, role), second, role))
        return pull(_dice_hvp(in_second[role], all_steps - steps[role]))[0], pull(shaping[role])[0]

    return TaylorTerms(naive, *shard_agents(corrections, roles)), first


def as_vector(policy: Network) -> tuple[Float[Array, " weight"], Callable[[Array], Network]]:
    """Ravel a policy's weights. Return the vector, and the function that unravels one."""
    weights = eqx.filter(policy, eqx.is_inexact_array)
    vector, unravel = ravel_pytree(jax.tree.map(lambda x: x.astype(float), weights))
    return vector, unravel


def _score_weights(
    estimator: Sampled, agents: Batched[Agent, "agent"], play: Episodes
) -> Float[Array, "agent round episode"]:
    """Return the weight of each score in each agent's policy gradient: -γ^t A_t / episodes."""
    all_rewards = maths.mixed_rewards(play.rewards, estimator.prosociality)

    def of_agent(role: Int[Array, ""]) -> ByRound:
        rewards, discount = all_rewards[role], estimator.discount
        if agents.critic is None:
            advantages = maths.discounted_returns(rewards, discount)
        else:
            _, values = estimator.critic_loss(
                tree_index(agents.critic, role), play, known_valid(role)
            )
            advantages = maths.advantages(rewards, values, discount, estimator.gae_lambda)
        discounts = discount ** jnp.arange(len(rewards), dtype=float)
        return -discounts[:, None] * advantages / rewards.shape[1]

    return shard_agents(of_agent, jnp.arange(len(play.rewards)))


def _score_jvp(
    policy: Network, play: Episodes, role: Int[Array, ""]
) -> tuple[Linear, Float[Array, " weight"]]:
    """Return ψ as a linear map from weights to actions' log-probabilities, and the weights."""
    (weights, unravel), role = as_vector(policy), known_valid(role)

    def log_probabilities(weights: Float[Array, " weight"]) -> ByRound:
        own = jax.tree.map(
            lambda new, old: old if new is None else new.astype(old.dtype),
            unravel(weights),
            policy,
            is_leaf=lambda leaf: leaf is None,
        )
        return play.log_probability(play.replay_policy(own, role), role)

    return jax.linearize(log_probabilities, weights)[1], weights


def _dice_hvp(advantages: ByRound, change: ByRound) -> ByRound:
    """Return the Hessian-vector product H d."""
    later = maths.discounted_returns(advantages * change, as_scalar(1))
    return later + advantages * maths.earlier_sums(change, as_scalar(1))


# A function of few weights is cheaper to write out as a matrix than to run for every agent.


def _batched_jvp(
    function: Linear, weights: Float[Array, " weight"], changes: Float[Array, "agent weight"]
) -> Float[Array, "agent round episode"]:
    if len(weights) > len(changes):
        return jax.vmap(function)(changes)
    matrix = jax.vmap(function)(jnp.eye(len(weights)))
    return jnp.tensordot(changes, matrix, 1, precision="highest")


def _batched_vjp(
    function: Linear,
    weights: Float[Array, " weight"],
    cotangents: Float[Array, "agent round episode"],
) -> Float[Array, "agent weight"]:
    if len(weights) > len(cotangents):
        return jax.vmap(jax.linear_transpose(function, weights))(cotangents)[0]
    matrix = jax.vmap(function)(jnp.eye(len(weights))).reshape(len(weights), -1)
    return precise_product(cotangents.reshape(len(cotangents), -1), matrix.T)
