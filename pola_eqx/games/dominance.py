"""Pecking orders in games of chicken: the measures of Rachum et al. (2024), and their figure."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pola_eqx.games.scoring import Scoring

DOMINANT_BY = 0.55
MAX_SEEDS = 6
MAX_AGENTS_IN_A_RING = 16  # beyond that, arrows hide each other
MAX_LABELS = 64

HawkRates = Callable[[Scoring], Float[Array, "agent agent"]]
Edges = Bool[np.ndarray, "agent agent"]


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


def draw_dominance(hawk_rates: HawkRates, figure: Any, scorings: dict[int, Scoring]) -> None:
    """Draw who dominates whom, with a panel for each of the first seeds."""
    seeds = list(scorings)[:MAX_SEEDS]
    agents = scorings[seeds[0]].agents
    if agents <= MAX_AGENTS_IN_A_RING:
        draw, inches = _draw_ring, 3.6
        title = (
            "Arrows point to the dominated. Agents run clockwise from the most dominant,\n"
            "at the top; red arrows go against that order."
        )
    else:
        draw, inches = _draw_grid, 2 + 0.09 * min(agents, MAX_LABELS)
        title = (
            "A cell is filled where the row dominates the column. Agents run\n"
            "from the most dominant; red cells go against that order."
        )
    columns = min(len(seeds), 3)
    rows = math.ceil(len(seeds) / columns)
    figure.set_size_inches(max(6, inches * columns), inches * rows + 0.6)
    for panel, seed in enumerate(seeds, 1):
        scoring = scorings[seed]
        edges = np.asarray(dominance(eqx.filter_jit(hawk_rates)(scoring)))
        labels = [name or str(agent) for agent, name in enumerate(scoring.names)]
        draw(figure.add_subplot(rows, columns, panel, title=f"seed {seed}"), edges, labels)
    figure.suptitle(title, size=11)


def _most_dominant_first(edges: Edges) -> Int[np.ndarray, " agent"]:
    return np.argsort(edges.sum(0) - edges.sum(1), kind="stable")


def _draw_ring(axes: Any, edges: Edges, labels: Sequence[str]) -> None:
    ranks = np.argsort(_most_dominant_first(edges))
    angles = 2 * np.pi * ranks / len(edges)
    places = np.column_stack([np.sin(angles), np.cos(angles)])
    node = {"boxstyle": "circle" if max(map(len, labels)) <= 2 else "round", "facecolor": "white"}
    texts = [
        axes.text(x, y, label, ha="center", va="center", bbox=node, parse_math=False)
        for label, (x, y) in zip(labels, places, strict=True)
    ]
    for winner, loser in np.argwhere(edges):
        colour = "grey" if ranks[winner] < ranks[loser] else "red"
        arrow = {"arrowstyle": "-|>", "color": colour, "shrinkA": 11, "shrinkB": 11, "lw": 0.8}
        if node["boxstyle"] == "round":  # a name's box is wider than any fixed margin
            ends = {"patchA": texts[winner].get_bbox_patch()}
            ends["patchB"] = texts[loser].get_bbox_patch()
            arrow |= ends | {"shrinkA": 1, "shrinkB": 1}
        axes.annotate("", places[loser], places[winner], arrowprops=arrow)
    axes.set(xlim=(-1.2, 1.2), ylim=(-1.2, 1.2), aspect="equal")
    axes.set_axis_off()


def _draw_grid(axes: Any, edges: Edges, labels: Sequence[str]) -> None:
    order = _most_dominant_first(edges)
    ranked = edges[np.ix_(order, order)]
    colours = np.ones((*ranked.shape, 3))
    colours[np.triu(ranked)] = 0.55
    colours[np.tril(ranked)] = [0.85, 0.1, 0.1]
    axes.imshow(colours, interpolation="nearest")
    ticks = range(0, len(order), math.ceil(len(order) / MAX_LABELS))
    shown = [labels[order[tick]] for tick in ticks]
    axes.set_xticks(ticks, shown, size=6, rotation=90, parse_math=False)
    axes.set_yticks(ticks, shown, size=6, parse_math=False)
