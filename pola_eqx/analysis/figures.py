"""Scores against updates, and what all figures share."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from pola_eqx.runs.atomic import replacing

PANELS = {"self_play": "Self-play", "vs_always_defect": "Against always-defect"}
_LEVELS = {"always_cooperate": ("all cooperate", "--"), "always_defect": ("all defect", ":")}
_MAX_IN_LEGEND = 20
_MAX_BOLD_LINES = 6
_MAX_PANELS, _PANELS_IN_A_ROW = 24, 3


@dataclasses.dataclass(frozen=True)
class Band:
    """A shaded range along a line."""

    low: Float[np.ndarray, " update"]
    high: Float[np.ndarray, " update"]


@dataclasses.dataclass(frozen=True)
class Line:
    """A curve for each panel, and optionally a band. Lines with one label share a colour."""

    label: str
    updates: Sequence[int]
    values: dict[str, Float[np.ndarray, " update"]]
    bands: dict[str, Band] = dataclasses.field(default_factory=dict)


def draw_lines(path: Path, lines: Sequence[Line], levels: dict[str, float], meaning: str) -> None:
    """Scores against updates, with the levels of mutual cooperation and defection."""
    names = [name for name in PANELS if any(name in line.values for line in lines)] or ["self_play"]
    figure = new_figure(1.5 + 4.5 * len(names), 4.6)
    line_handles, level_handles = {}, {}
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        line_handles |= _draw_curves(axes, name, lines)
        level_handles |= _draw_levels(axes, name, levels)
        axes.set(title=PANELS[name], xlabel="update")
        axes.locator_params(axis="x", integer=True)
        axes.autoscale(axis="y")  # or a level can lie on the frame
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel(meaning)
    if len(line_handles) > _MAX_IN_LEGEND:
        line_handles = {}
    handles = [*line_handles.values(), *level_handles.values()]
    add_legend(figure, handles, [*line_handles, *level_handles])
    save_figure(figure, path)


def draw_measures(path: Path, lines: Sequence[Line], names: Sequence[str], meaning: str) -> None:
    """What hooks measured against updates, in a panel for each of `names`."""
    names = names[:_MAX_PANELS]
    figure, handles = figure_of_panels(len(names), 3.6, 3, meaning), {}
    for axes, name in zip(figure.axes, names, strict=True):
        handles |= _draw_curves(axes, name, lines)
        axes.set_title(name, parse_math=False)
        axes.set(xlabel="update")
        axes.locator_params(axis="x", integer=True)
        axes.grid(alpha=0.3)
    if len(handles) <= _MAX_IN_LEGEND:
        add_legend(figure, list(handles.values()), list(handles))
    save_figure(figure, path)


def new_figure(width: int | float, height: int | float) -> Any:
    """An empty figure of so many inches."""
    from matplotlib.figure import Figure  # slow to import, and only needed when a run ends

    return Figure(figsize=(width, height), layout="constrained")


def figure_of_panels(count: int, width: int | float, height: int | float, meaning: str) -> Any:
    """Empty panels of so many inches each, in rows short enough to be read on a page."""
    columns = min(count, _PANELS_IN_A_ROW)
    rows = math.ceil(count / columns)
    figure = new_figure(1.5 + width * columns, 1.2 + height * rows)
    for index in range(count):
        figure.add_subplot(rows, columns, index + 1, ylabel="" if index % columns else meaning)
    return figure


def add_legend(figure: Any, handles: list[Any], labels: list[str]) -> None:
    """A legend below the panels, whose labels stay plain text."""
    columns = max(
        1, 60 * min(len(figure.axes), _PANELS_IN_A_ROW) // (6 + max(map(len, labels), default=0))
    )
    legend = figure.legend(
        handles, labels, loc="outside lower center", ncols=columns, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def save_figure(figure: Any, path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=110)


def _draw_curves(axes: Any, name: str, lines: Sequence[Line]) -> dict[str, Any]:
    """Returns the legend's handles by label."""
    labels = list(dict.fromkeys(line.label for line in lines))
    is_crowded = len(lines) > _MAX_BOLD_LINES
    width, shade = (1.0, 0.1) if is_crowded else (1.5, 0.2)
    handles = {}
    for line in lines:
        if name not in line.values:
            continue
        index = labels.index(line.label)
        colour = f"C{index}"
        style = "-" if index % 20 < 10 else "-."  # there are ten colours
        (handles[line.label],) = axes.plot(
            line.updates, line.values[name], style, color=colour, linewidth=width
        )
        if band := line.bands.get(name):
            axes.fill_between(line.updates, band.low, band.high, color=colour, alpha=shade, lw=0)
    return handles


def _draw_levels(axes: Any, name: str, levels: dict[str, float]) -> dict[str, Any]:
    """Returns the legend's handles by label."""
    handles = {}
    for strategy, level in levels.items():
        if name == "self_play" or strategy == "always_defect":
            label, style = _LEVELS[strategy]
            handles[label] = axes.axhline(level, color="black", linestyle=style, linewidth=1)
    return handles
