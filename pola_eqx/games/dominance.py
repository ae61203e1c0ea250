"""Pecking orders in games of chicken, by the measures of Rachum et al. (2024)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

DOMINANT_BY = 0.55


def dominance(rates: Float[Array, "agent agent"]) -> Bool[Array, "agent agent"]:
    """Whether the row's agent dominates the column's, given how often each plays hawk."""
    return polarity(rates) > DOMINANT_BY


def polarity(rates: Float[Array, "agent agent"]) -> Float[Array, "agent agent"]:
    """How much more often the row's agent plays hawk than the column's, when the two meet."""
    return rates - rates.T


def mean_over_partners(by_pair: Float[Array, "agent agent"]) -> Float[Array, " agent"]:
    """Each row's mean, without the agent's entry for itself."""
    return (by_pair.sum(1) - jnp.diagonal(by_pair)) / (len(by_pair) - 1)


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
