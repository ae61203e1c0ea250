"""The graphs of who dominates whom in Chicken Coop."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Bool

from pola_eqx.analysis.figures import new_figure, save_figure
from pola_eqx.evaluation.dominance import dominance, hawk_rates
from pola_eqx.games.chicken_coop import ChickenCoop
from pola_eqx.runs.folder import Run
from pola_eqx.runs.loading import load_game, sound_populations

MAX_SEEDS = 6


def draw_game_figures(run: Run) -> None:
    """A graph for each of the run's first seeds."""
    game = load_game(run.experiment)
    if not isinstance(game, ChickenCoop):
        return
    if not (populations := sound_populations(run, MAX_SEEDS)):
        return
    columns = min(len(populations), 3)
    rows = -(-len(populations) // columns)
    figure = new_figure(max(6, 3.6 * columns), 3.6 * rows + 0.6)
    for index, (seed, population) in enumerate(populations.items(), 1):
        axes = figure.add_subplot(rows, columns, index, title=f"seed {seed}")
        _draw_graph(axes, np.asarray(dominance(eqx.filter_jit(hawk_rates)(game, population))))
    figure.suptitle(
        "Arrows point to the dominated. Agents run clockwise from the most dominant,\n"
        "at the top; red arrows go against that order.",
        size=11,
    )
    save_figure(figure, run.folder / "dominance.png")


def _draw_graph(axes: Any, edges: Bool[np.ndarray, "agent agent"]) -> None:
    ranks = np.argsort(np.argsort(edges.sum(0) - edges.sum(1), kind="stable"))
    angles = 2 * np.pi * ranks / len(edges)
    places = np.column_stack([np.sin(angles), np.cos(angles)])
    for winner, loser in np.argwhere(edges):
        colour = "grey" if ranks[winner] < ranks[loser] else "red"
        arrow = {"arrowstyle": "-|>", "color": colour, "shrinkA": 11, "shrinkB": 11, "lw": 0.8}
        axes.annotate("", places[loser], places[winner], arrowprops=arrow)
    for agent, (x, y) in enumerate(places):
        node = {"boxstyle": "circle", "facecolor": "white"}
        axes.text(x, y, str(agent), ha="center", va="center", bbox=node)
    axes.set(xlim=(-1.2, 1.2), ylim=(-1.2, 1.2), aspect="equal")
    axes.set_axis_off()
