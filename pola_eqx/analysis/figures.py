"""Curves, and the size and the style that all figures share."""

import contextlib
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from pola_eqx.analysis.looks import COLOURS, Looks

COLUMN, PAGE = 3.25, 6.75  # inches: the widths of a column and of the text in a two-column paper
CHARACTERS_AN_INCH = 16  # of ordinary text in the size of labels
_STYLE = {
    **dict.fromkeys(["font.size", "axes.titlesize", "axes.labelsize"], 8),
    **dict.fromkeys(["figure.titlesize", "figure.labelsize"], 8),
    **dict.fromkeys(["xtick.labelsize", "ytick.labelsize", "legend.fontsize"], 7),
    **dict.fromkeys(["axes.linewidth", "xtick.major.width", "ytick.major.width"], 0.6),
    **dict.fromkeys(["xtick.major.size", "ytick.major.size"], 2.5),
    **dict.fromkeys(["xtick.major.pad", "ytick.major.pad", "axes.labelpad"], 2),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "legend.frameon"], False),
    **{"lines.linewidth": 1.2, "lines.markersize": 3.5, "grid.linewidth": 0.4, "axes.titlepad": 4},
    "axes.prop_cycle": f"cycler('color', {list(COLOURS)})",
}

PANELS = {"self_play": "Self-play", "vs_always_defect": "Against always-defect"}
_LEVELS = {"always_cooperate": ("all cooperate", "--"), "always_defect": ("all defect", ":")}
MAX_GAMES = 12
_MAX_BOLD_LINES = 6
_MAX_PANELS, _PANELS_IN_A_ROW = 24, 3


class Line(NamedTuple):
    """A curve for each panel, and optionally a band down to `lows`, or each of its `seeds`.

    The `label`, such as a rule's or a case's, gives its colour, and the `group` its kind of line.
    """

    label: str
    x: Sequence[float]
    values: dict[str, Float[np.ndarray, " update"]]
    lows: Mapping[str, Float[np.ndarray, " update"]] = {}
    seeds: Mapping[str, Float[np.ndarray, "update seed"]] = {}
    group: str = ""


class Panels(NamedTuple):
    """The lines of one game, and its levels of mutual cooperation and defection."""

    game: str
    lines: Sequence[Line]
    levels: dict[str, float]


def draw_curves(games: Sequence[Panels], meaning: str, x_label: str = "update") -> Any:
    """Draw scores in the course of training, in a row of panels for each game."""
    lines = [line for game in games for line in game.lines]
    names = [name for name in PANELS if any(name in line.values for line in lines)] or ["self_play"]
    looks, ends = looks_of(lines), [np.nanmax(line.x) for line in lines]
    figure = new_figure(1.5 + 4.5 * len(names), 0.8 + 3.6 * len(games))
    level_handles = {}
    for row, game in zip(
        figure.subplots(len(games), len(names), squeeze=False), games, strict=True
    ):
        for axes, name in zip(row, names, strict=True):
            draw_lines(axes, name, game.lines, looks)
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
    handles, texts = looks.legend()
    add_legend(figure, [*handles, *level_handles.values()], [*texts, *level_handles])
    return figure


def draw_measures(lines: Sequence[Line], names: Sequence[str], meaning: str) -> Any:
    """Draw the measures of hooks against updates, in a panel for each of `names`."""
    names = names[:_MAX_PANELS]
    figure = figure_of_panels(len(names), 3.6, 3, meaning)
    for axes, name in zip(figure.axes, names, strict=True):
        draw_lines(axes, name, lines)
        axes.set_title(name, parse_math=False)
        axes.set(xlabel="update")
        axes.locator_params(axis="x", integer=True)
        axes.grid(alpha=0.3)
    add_legend(figure, *looks_of(lines).legend())
    return figure


def paper_style() -> contextlib.AbstractContextManager:
    """Return the context in which every figure is drawn: 8 pt type, thin lines and safe colours.

    What is drawn in it keeps that look, whenever it is saved.
    """
    import matplotlib  # slow to import, and only needed when a run ends

    return matplotlib.rc_context(_STYLE)  # pyright: ignore[reportArgumentType]


def new_figure(width: float, height: float) -> Any:
    """An empty figure of so many inches, which should be its size on the page."""
    from pola_eqx.analysis.paper_figure import PaperFigure  # slow to import

    return PaperFigure(figsize=(width, height), layout="constrained")


def figure_of_panels(count: int, width: float, height: float, meaning: str) -> Any:
    """Empty panels in rows, each at most so many inches. One fits a column, and more a page."""
    columns = 2 if count == 4 else min(count, _PANELS_IN_A_ROW)
    rows, whole = math.ceil(count / columns), min(width * columns, COLUMN if count == 1 else PAGE)
    figure = new_figure(whole, rows * height * min(1, whole / columns / width))
    for index in range(count):
        figure.add_subplot(rows, columns, index + 1, ylabel="" if index % columns else meaning)
    return figure


def add_legend(figure: Any, handles: list[Any], labels: list[str]) -> None:
    """A legend below the panels, for which the figure grows. Its labels stay plain text."""
    width, height = figure.get_size_inches()
    characters = int(CHARACTERS_AN_INCH * width)
    labels = [textwrap.fill(label, characters - 8) for label in labels]
    columns = max(1, characters // (7 + max(map(len, labels), default=0)))
    legend = figure.legend(handles, labels, loc="outside lower center", ncols=columns)
    for text in legend.get_texts():
        text.set_parse_math(False)
    rows = math.ceil(sum(1 + label.count("\n") for label in labels) / columns)
    figure.set_size_inches(width, height + 0.1 + 0.15 * rows)


def looks_of(lines: Sequence[Line]) -> Looks:
    """Give each of the lines' labels a colour, and each of their groups a kind of line."""
    return Looks((line.label, line.group) for line in lines)


def draw_lines(axes: Any, name: str, lines: Sequence[Line], looks: Looks | None = None) -> None:
    """Draw on `axes` the curve `name` of each line that has one, with its band or its seeds.

    Panels that show different lines should share their `looks`. The legend for all of them is
    `add_legend(figure, *looks.legend())`.
    """
    from matplotlib.collections import LineCollection  # slow to import

    looks, lines = looks or looks_of(lines), [line for line in lines if name in line.values]
    width, shade = (0.9, 0.1) if len(lines) > _MAX_BOLD_LINES else (1.3, 0.2)
    for line in lines:
        look = looks.line(line.label, line.group)
        axes.plot(line.x, line.values[name], linewidth=width, markevery=0.2, **look)
        if name in line.lows:
            band = line.lows[name], line.values[name]
            axes.fill_between(line.x, *band, color=look["color"], alpha=shade, lw=0)
        if name in line.seeds:
            each = [np.column_stack([line.x, seed]) for seed in line.seeds[name].T]
            thin = {"color": look["color"], "linestyle": look["linestyle"], "linewidth": 0.4}
            axes.add_collection(LineCollection(each, alpha=0.1 + shade, zorder=1.5, **thin))
    axes.grid(alpha=0.3)
