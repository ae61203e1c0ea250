"""One run's scores against updates, drawn so that a gap between its agents shows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pola_eqx.analysis.figures import PANELS, Band, Line, Panels, draw_curves, draw_measures
from pola_eqx.runs.metrics import Metrics

FEW_AGENTS = 8
MAX_SEEDS = 50


def draw_learning_curve(
    path: Path,
    metrics: Metrics,
    seeds: range,
    agents: Sequence[str],
    by_seats: dict[str, list[int]],
    levels: dict[str, float],
) -> None:
    """Draw a row of panels for the agents of each set of seats, under its title in `by_seats`.

    Each agent has a line if they are few, or else their median has a band down to the worst.
    """
    seeds, rows = seeds[:MAX_SEEDS], []
    if are_few := len(agents) <= FEW_AGENTS:
        meaning = "a line for each agent" + (f" of {len(seeds)} seeds" if len(seeds) > 1 else "")
    else:
        meaning = f"median of {len(agents):,} agents" if len(by_seats) == 1 else "median agent"
        meaning += ", shaded down to the worst"
    for title, members in by_seats.items():
        own = Metrics(
            metrics.updates, {name: x[..., members] for name, x in metrics.values.items()}
        )
        labels = [agents[member] for member in members]
        lines = _each_agent(own, seeds, labels) if are_few else _median_and_worst(own, seeds)
        rows.append(Panels(title, lines, levels))
    draw_curves(path, rows, f"reward per round\n({meaning})")


def draw_measured(path: Path, metrics: Metrics, seeds: range, names: Sequence[str]) -> None:
    """A line for each seed of what hooks measured, as the mean over agents."""
    curves = metrics.curves()
    lines = [
        Line(f"seed {seed}", metrics.updates, {name: curves[name][:, index] for name in names})
        for index, seed in enumerate(seeds[:MAX_SEEDS])
    ]
    draw_measures(path, lines, names, "mean over agents")


def _each_agent(metrics: Metrics, seeds: range, agents: Sequence[str]) -> list[Line]:
    drawn = {name: values for name, values in metrics.values.items() if name in PANELS}
    return [
        Line(label, metrics.updates, {name: each[:, index, agent] for name, each in drawn.items()})
        for index in range(len(seeds))
        for agent, label in enumerate(agents)
    ]


def _median_and_worst(metrics: Metrics, seeds: range) -> list[Line]:
    lines = []
    for index, seed in enumerate(seeds):
        own = {name: each[:, index] for name, each in metrics.values.items() if name in PANELS}
        medians = {name: np.median(values, axis=1) for name, values in own.items()}
        bands = {name: Band(values.min(axis=1), medians[name]) for name, values in own.items()}
        lines.append(Line(f"seed {seed}", metrics.updates, medians, bands))
    return lines
