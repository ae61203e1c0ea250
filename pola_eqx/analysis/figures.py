"""Learning curves."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from pola_eqx.runs.atomic import replacing

PANELS = {"self_play": "Self-play", "vs_always_defect": "Against always-defect"}
_LEVELS = {"always_cooperate": ("all cooperate", "--"), "always_defect": ("all defect", ":")}
_MAX_IN_LEGEND = 20
_MAX_SEEDS = 50


@dataclasses.dataclass(frozen=True)
class Line:
    """One curve for each panel, and optionally the half-width of a band around it."""

    label: str
    updates: Sequence[int]
    values: dict[str, Float[np.ndarray, " update"]]
    bands: dict[str, Float[np.ndarray, " update"]] | None = None


def draw_run(
    path: Path,
    seeds: Sequence[int],
    updates: Sequence[int],
    curves: dict[str, Float[np.ndarray, "update seed"]],
    levels: dict[str, float],
) -> None:
    """A line for each of the first seeds of one run."""
    lines = [
        Line(f"seed {seed}", updates, {name: curve[:, index] for name, curve in curves.items()})
        for index, seed in enumerate(seeds[:_MAX_SEEDS])
    ]
    draw_lines(path, lines, levels)


def draw_lines(path: Path, lines: Sequence[Line], levels: dict[str, float], note: str = "") -> None:
    """Scores against updates, with the levels of mutual cooperation and defection."""
    names = [name for name in PANELS if any(name in line.values for line in lines)] or ["self_play"]
    figure = new_figure(1.5 + 4.5 * len(names), 4.6)
    handles = {}
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        handles |= _draw_panel(axes, name, lines, levels)
    figure.axes[0].set_ylabel(f"reward per round, mean over agents{note}")
    labels = [lines[key].label if isinstance(key, int) else key for key in handles]
    add_legend(figure, list(handles.values()), labels)
    save_figure(figure, path)


def new_figure(width: int | float, height: int | float) -> Any:
    """An empty figure of so many inches."""
    from matplotlib.figure import Figure  # slow to import, and only needed when a run ends

    return Figure(figsize=(width, height), layout="constrained")


def add_legend(figure: Any, handles: list[Any], labels: list[str]) -> None:
    """A legend below the panels, whose labels stay plain text."""
    columns = max(1, 60 * len(figure.axes) // (6 + max(map(len, labels), default=0)))
    legend = figure.legend(
        handles, labels, loc="outside lower center", ncols=columns, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def save_figure(figure: Any, path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=110)


def _draw_panel(axes: Any, name: str, lines: Sequence[Line], levels: dict[str, float]) -> dict:
    """Returns the legend's handles, by the line's index or the level's label."""
    handles = {}
    for index, line in enumerate(lines):
        if name not in line.values:
            continue
        values, colour = line.values[name], f"C{index}"
        style = ("-", "-.")[index // 10 % 2]
        (handle,) = axes.plot(line.updates, values, style, color=colour)
        if len(lines) <= _MAX_IN_LEGEND:
            handles[index] = handle
        if line.bands:
            low, high = values - line.bands[name], values + line.bands[name]
            axes.fill_between(line.updates, low, high, color=colour, alpha=0.2, linewidth=0)
    for strategy, level in levels.items():
        if name == "self_play" or strategy == "always_defect":
            label, style = _LEVELS[strategy]
            handles[label] = axes.axhline(level, color="black", linestyle=style, linewidth=1)
    axes.set(title=PANELS[name], xlabel="update")
    axes.locator_params(axis="x", integer=True)
    axes.autoscale(axis="y")  # or a level can lie on the frame
    axes.grid(alpha=0.3)
    return handles
