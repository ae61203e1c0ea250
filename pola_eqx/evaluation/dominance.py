"""The pecking order in Chicken Coop, by the measures of Rachum et al. (2024)."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from pola_eqx.agents.population import Population
from pola_eqx.axes import Batched
from pola_eqx.games.chicken_coop import HAWK, ChickenCoop
from pola_eqx.network import Network, replay_policy

DOMINANT_BY = 0.55


def hawk_rates(
    game: ChickenCoop, population: Batched[Population, "agent"]
) -> Float[Array, "agent agent"]:
    """How often the row's agent plays hawk when paired with the column's.

    These are exact, since all that an agent sees in an episode is one identity.
    """
    n = game.agents

    def when_shown(policy: Network) -> Float[Array, " agent"]:
        identities = jnp.broadcast_to(jnp.eye(n), (game.rounds, n, n))
        return jnp.exp(replay_policy(policy, identities)[HAWK]).mean(0)

    rates = eqx.filter_vmap(when_shown, axis_size=n)(population.agents.policy)
    rates = jnp.where(jnp.eye(n, dtype=bool), 0, rates)
    mistaken = rates if n == 2 else (rates.sum(1, keepdims=True) - rates) / (n - 2)
    mixed = game.accuracy * rates + (1 - game.accuracy) * mistaken
    return jnp.where(jnp.eye(n, dtype=bool), 0, mixed)


def dominance(rates: Float[Array, "agent agent"]) -> Bool[Array, "agent agent"]:
    """Whether the row's agent dominates the column's."""
    return rates - rates.T > DOMINANT_BY


def dominance_scores(edges: Bool[Array, "agent agent"]) -> dict[str, Float[Array, " agent"]]:
    """For each agent, its place in the graph of who dominates whom.

    `settled` is the share of its pairs in which one dominates. `transitivity`, the same for all,
    is the share of chains a > b > c in which a > c, and 0 if there are no chains.
    """
    n, graph = len(edges), edges.astype(float)
    chains = jnp.matmul(graph, graph, precision="highest")
    # Each squaring doubles the length of the paths that are covered.
    reaches = jax.lax.fori_loop(0, n.bit_length(), lambda _, r: r | (r @ r), edges)
    return {
        "dominates": graph.sum(1),
        "settled": (graph + graph.T).sum(1) / (n - 1),
        "in_cycle": jnp.diagonal(reaches).astype(float),
        "transitivity": jnp.full(n, (chains * graph).sum() / jnp.maximum(chains.sum(), 1)),
    }
