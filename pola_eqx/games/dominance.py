"""Pecking orders in games of chicken: the measures of Rachum et al. (2024), and their figure."""

import math
import textwrap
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
MAX_LABELS = 24
_AGAINST = "#D55E00"  # the colour of what goes against the order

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
        draw, columns = _draw_ring, 3 if agents <= 10 else 2
        note = (
            "Agents run clockwise from the most dominant, at the top.\n"
            "Arrows point to the dominated, and red ones go against that order."
        )
    else:
        draw, columns = _draw_grid, 2
        note = (
            "Agents run from the most dominant. A cell is filled where its row\n"
            "dominates its column, and red if that goes against the order."
        )
    columns = 2 if len(seeds) == 4 else min(len(seeds), columns)
    rows, inches = math.ceil(len(seeds) / columns), figure.get_figwidth() / max(columns, 2)
    figure.set_size_inches(inches * columns, inches * rows + 0.4)
    for panel, seed in enumerate(seeds, 1):
        scoring = scorings[seed]
        edges = np.asarray(dominance(eqx.filter_jit(hawk_rates)(scoring)))
        labels = [textwrap.fill(x or str(i), 14, max_lines=2) for i, x in enumerate(scoring.names)]
        draw(figure.add_subplot(rows, columns, panel, title=f"seed {seed}"), edges, labels)
    figure.supxlabel(note, size=6, color="0.25")


def _most_dominant_first(edges: Edges) -> Int[np.ndarray, " agent"]:
    return np.argsort(edges.sum(0) - edges.sum(1), kind="stable")


def _draw_ring(axes: Any, edges: Edges, labels: Sequence[str]) -> None:
    ranks = np.argsort(_most_dominant_first(edges))
    angles = 2 * np.pi * ranks / len(edges)
    places = np.column_stack([np.sin(angles), np.cos(angles)])
    shape = "circle" if max(map(len, labels)) <= 2 else "round"
    node = {"boxstyle": shape, "facecolor": "white", "linewidth": 0.6}
    texts = [
        axes.text(x, y, label, ha="center", va="center", size=7, bbox=node, parse_math=False)
        for label, (x, y) in zip(labels, places, strict=True)
    ]
    for winner, loser in np.argwhere(edges):
        colour = "grey" if ranks[winner] < ranks[loser] else _AGAINST
        arrow = {"arrowstyle": "-|>", "color": colour, "lw": 0.6, "mutation_scale": 7}
        arrow |= {"patchA": texts[winner].get_bbox_patch(), "shrinkA": 1}
        arrow |= {"patchB": texts[loser].get_bbox_patch(), "shrinkB": 1}
        axes.annotate("", places[loser], places[winner], arrowprops=arrow)
    axes.set(xlim=(-1.2, 1.2), ylim=(-1.2, 1.2), aspect="equal")
    axes.set_axis_off()


def _draw_grid(axes: Any, edges: Edges, labels: Sequence[str]) -> None:
    order = _most_dominant_first(edges)
    ranked = edges[np.ix_(order, order)]
    colours = np.ones((*ranked.shape, 3))
    colours[np.triu(ranked)] = 0.55
    colours[np.tril(ranked)] = [0.84, 0.37, 0]
    axes.imshow(colours, interpolation="nearest")
    ticks = range(0, len(order), math.ceil(len(order) / MAX_LABELS))
    shown = [labels[order[tick]] for tick in ticks]
    axes.set_xticks(ticks, shown, size=6, rotation=90, parse_math=False)
    axes.set_yticks(ticks, shown, size=6, parse_math=False)
