"""Curves and heat maps, and the layout that all figures share."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

PANELS = {"self_play": "Self-play", "vs_always_defect": "Against always-defect"}
_LEVELS = {"always_cooperate": ("all cooperate", "--"), "always_defect": ("all defect", ":")}
MAX_GAMES = 12
_DASHES, _MARKERS = ("-", "-.", "--", ":"), ("", *"osx^Dv+<>*")
_MAX_BOLD_LINES = 6
_MAX_PANELS, _PANELS_IN_A_ROW = 24, 3


class Line(NamedTuple):
    """A curve for each panel, and optionally a band down to `lows`, or each of its `seeds`.

    Lines with one label look alike.
    """

    label: str
    x: Sequence[float]
    values: dict[str, Float[np.ndarray, " update"]]
    lows: Mapping[str, Float[np.ndarray, " update"]] = {}
    seeds: Mapping[str, Float[np.ndarray, "update seed"]] = {}


class Panels(NamedTuple):
    """The lines of one game, and its levels of mutual cooperation and defection."""

    game: str
    lines: Sequence[Line]
    levels: dict[str, float]


def draw_curves(games: Sequence[Panels], meaning: str, x_label: str = "update") -> Any:
    """Draw scores in the course of training, in a row of panels for each game."""
    lines = [line for game in games for line in game.lines]
    names = [name for name in PANELS if any(name in line.values for line in lines)] or ["self_play"]
    labels, ends = _labels(lines), [np.nanmax(line.x) for line in lines]
    figure = new_figure(1.5 + 4.5 * len(names), 0.8 + 3.6 * len(games))
    line_handles, level_handles = {}, {}
    for row, game in zip(
        figure.subplots(len(games), len(names), squeeze=False), games, strict=True
    ):
        for axes, name in zip(row, names, strict=True):
            line_handles |= _draw_lines(axes, name, game.lines, labels)
            for strategy, level in game.levels.items():
                if name == "self_play" or strategy == "always_defect":
                    label, style = _LEVELS[strategy]
                    level_handles[label] = axes.axhline(level, color="black", ls=style, lw=1)
            title = "\n".join([*textwrap.wrap(game.game, 45), PANELS[name]])
            axes.set_title(title, parse_math=False)
            axes.set_xlabel(x_label)
            axes.locator_params(axis="x", integer=x_label == "update")
            if max(ends) >= 20 * min(ends) > 0:  # or the cheaper runs could not be seen
                axes.set_xscale("log", nonpositive="mask")
            axes.autoscale()  # or a level can lie on the frame
            axes.grid(alpha=0.3)
        row[0].set_ylabel(meaning)
    handles = [*line_handles.values(), *level_handles.values()]
    add_legend(figure, handles, [*line_handles, *level_handles])
    return figure


def draw_measures(lines: Sequence[Line], names: Sequence[str], meaning: str) -> Any:
    """Draw the measures of hooks against updates, in a panel for each of `names`."""
    names = names[:_MAX_PANELS]
    figure, handles = figure_of_panels(len(names), 3.6, 3, meaning), {}
    for axes, name in zip(figure.axes, names, strict=True):
        handles |= _draw_lines(axes, name, lines, _labels(lines))
        axes.set_title(name, parse_math=False)
        axes.set(xlabel="update")
        axes.locator_params(axis="x", integer=True)
        axes.grid(alpha=0.3)
    add_legend(figure, list(handles.values()), list(handles))
    return figure


def new_figure(width: float, height: float) -> Any:
    """An empty figure of so many inches."""
    from matplotlib.figure import Figure  # slow to import, and only needed when a run ends

    return Figure(figsize=(width, height), layout="constrained")


def figure_of_panels(count: int, width: float, height: float, meaning: str) -> Any:
    """Empty panels of so many inches each, in rows short enough to be read on a page."""
    columns = min(count, _PANELS_IN_A_ROW)
    rows = math.ceil(count / columns)
    figure = new_figure(1.5 + width * columns, 1.2 + height * rows)
    for index in range(count):
        figure.add_subplot(rows, columns, index + 1, ylabel="" if index % columns else meaning)
    return figure


def add_legend(figure: Any, handles: list[Any], labels: list[str]) -> None:
    """A legend below the panels, for which the figure grows. Its labels stay plain text."""
    width, height = figure.get_size_inches()
    characters = int(11 * width)
    labels = [textwrap.fill(label, characters - 8) for label in labels]
    columns = max(1, characters // (7 + max(map(len, labels), default=0)))
    legend = figure.legend(
        handles, labels, loc="outside lower center", ncols=columns, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    rows = math.ceil(sum(1 + label.count("\n") for label in labels) / columns)
    figure.set_size_inches(width, height + 0.22 * rows)


def _labels(lines: Sequence[Line]) -> list[str]:
    return list(dict.fromkeys(line.label for line in lines))


def _draw_lines(axes: Any, name: str, lines: Sequence[Line], labels: list[str]) -> dict[str, Any]:
    """Return the legend's handles by label. A label's place in `labels` decides its look."""
    from matplotlib.collections import LineCollection

    is_crowded = len(lines) > _MAX_BOLD_LINES
    width, shade = (1.0, 0.1) if is_crowded else (1.5, 0.2)
    handles = {}
    for line in lines:
        if name not in line.values:
            continue
        index = labels.index(line.label)
        marker, dash = divmod(index // 10, len(_DASHES))  # there are ten colours
        colour, style = f"C{index}", _DASHES[dash] + _MARKERS[marker % len(_MARKERS)]
        (handles[line.label],) = axes.plot(
            line.x, line.values[name], style, color=colour, linewidth=width, markevery=0.2
        )
        if name in line.lows:
            band = line.lows[name], line.values[name]
            axes.fill_between(line.x, *band, color=colour, alpha=shade, lw=0)
        if name in line.seeds:
            each = [np.column_stack([line.x, seed]) for seed in line.seeds[name].T]
            axes.add_collection(LineCollection(each, color=colour, alpha=0.3, linewidth=0.5))
    return handles
