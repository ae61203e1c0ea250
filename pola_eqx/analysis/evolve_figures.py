"""Pictures of selection: who invades whom, the replicator dynamics and Schelling diagrams."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from pola_eqx.analysis.figures import add_legend, figure_of_panels, new_figure, save_figure
from pola_eqx.analysis.heat_map import HeatMap, draw_heat_maps
from pola_eqx.evaluation.selection import Payoffs, replicator_path, replicator_speed

_MAX_PAIRS = 15
_TIME = 100  # in units of one over the range of the rewards


def draw_invasions(
    path: Path, labels: list[str], ratios: Float[np.ndarray, "resident mutant"], method: str
) -> None:
    """`ratios` are chances of fixation over that of a neutral mutant."""
    texts = [[f"{ratio:z.2f}" for ratio in row] for row in ratios]
    title = f"A column's chance of taking over a row, relative to a neutral mutant's,\n{method}"
    draw_heat_maps(
        path, [HeatMap(np.minimum(ratios, 2), labels, labels, title, texts, limits=(0.0, 2.0))]
    )


def draw_replicator(path: Path, labels: list[str], payoffs: Payoffs) -> None:
    """Of all the entrants together. With more than two seats, only mixes of two are known."""
    if payoffs.shape[2] > 2:
        shares = np.linspace(0, 1, 101)
        figure = _figure_of_pairs(labels, "change in its share")
        for axes, i, j in _pairs(figure, labels):
            axes.axhline(0, color="black", linewidth=1)
            axes.plot(shares, replicator_speed(payoffs, i, j, shares), color=f"C{i}")
            axes.set_xlabel(f"share of {labels[i]}", parse_math=False)
        save_figure(figure, path)
        return
    league, figure = payoffs[..., 0], new_figure(7.5, 4.6)
    times = np.linspace(0, _TIME / (np.ptp(league) or 1), 200)
    path_of_shares = replicator_path(league, np.full(len(labels), 1 / len(labels)), times)
    axes = figure.subplots()
    lines = axes.plot(times, path_of_shares)
    for line in lines[10:]:  # there are ten colours
        line.set_linestyle("-.")
    axes.set(xlabel="time", ylabel="share", title="Replicator dynamics, from equal shares")
    add_legend(figure, lines, labels)
    save_figure(figure, path)


def draw_schelling(path: Path, labels: list[str], payoffs: Payoffs) -> None:
    """What either kind earns in one seat, as more of the other seats go to the first kind."""
    figure = _figure_of_pairs(labels, "reward per round")
    for axes, i, j in _pairs(figure, labels):
        first = axes.plot(payoffs[i, j], "o-", color=f"C{i}")
        second = axes.plot(payoffs[j, i, ::-1], "s--", color=f"C{j}")
        for text in axes.legend(first + second, [labels[i], labels[j]], fontsize=8).get_texts():
            text.set_parse_math(False)
        axes.set_xlabel(f"co-players who play {labels[i]}", parse_math=False)
        axes.locator_params(axis="x", integer=True)
    save_figure(figure, path)


def _figure_of_pairs(labels: list[str], meaning: str) -> Any:
    pairs = len(labels) * (len(labels) - 1) // 2
    figure = figure_of_panels(min(pairs, _MAX_PAIRS), 3.6, 2.8, meaning)
    if pairs > _MAX_PAIRS:
        figure.suptitle(f"The first {_MAX_PAIRS} of {pairs} pairs")
    return figure


def _pairs(figure: Any, labels: list[str]) -> Iterator[tuple[Any, int, int]]:
    for axes, (i, j) in zip(
        figure.axes, itertools.combinations(range(len(labels)), 2), strict=False
    ):
        axes.set_title(f"{labels[i]}\namong {labels[j]}", size=9, parse_math=False)
        axes.grid(alpha=0.3)
        yield axes, i, j
