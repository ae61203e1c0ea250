"""Figures of scores in the course of training."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from pola_eqx.analysis import figures
from pola_eqx.analysis.figures import COLUMN, PAGE, Line, Panels, in_rows, wrapped
from pola_eqx.analysis.looks import Looks
from pola_eqx.analysis.words import as_axis_label, metric_of
from pola_eqx.evaluation.score_names import IN_TRIALS, is_reward

UPDATE = "Update"
MAX_MEASURES = 24
_SECTIONS_IN_A_ROW = 4
_LEVELS = {"always_cooperate": ("all cooperate", "-"), "always_defect": ("all defect", (0, (1, 1)))}


def draw_curves(
    sections: Sequence[Panels],
    scores: Sequence[str],
    metrics: Collection[str],
    looks: Looks,
    note: str,
    x_label: str = UPDATE,
) -> Any:
    """Draw a panel for each score, and if there are several sections, a column for each."""
    cells = [(section, score) for section in sections for score in scores]
    filled = [cell for cell in cells if _lines_of(*cell)]
    if len(sections) > 1 and len(filled) == len(cells):
        blocks = in_rows(sections, _SECTIONS_IN_A_ROW)
        rows = [[(section, score) for section in block] for block in blocks for score in scores]
    else:  # as a group's score has no values in the sections of other seats
        rows = in_rows(filled if len(sections) > 1 and filled else cells)
    columns = max(map(len, rows))
    width, height = (COLUMN, 2.1) if columns == 1 else (PAGE, 2.0 if len(rows) == 1 else 1.6)
    figure = figures.new_figure(width, height * len(rows))
    grid, levels, above = figure.add_gridspec(len(rows), columns), {}, {}
    for number, row in enumerate(rows):
        for column, (section, score) in enumerate(row):
            axes = figure.add_subplot(grid[number, column])
            levels |= draw_panel(axes, section, score, metrics, looks, x_label)
            if above.get(column) is not section:
                axes.set_title(wrapped(section.game, width / columns - 0.45), parse_math=False)
            is_repeated = column > 0 and row[column - 1][1] == score
            axes.set_ylabel("" if is_repeated else wrapped(axes.get_ylabel(), height - 0.35))
            above[column] = section
        titles = [axes.get_title().splitlines() for axes in figure.axes[-len(row) :]]
        figure.set_figheight(figure.get_figheight() + 0.14 * max(map(len, titles)))
    drawn = [(x.label, x.group) for section, score in filled for x in _lines_of(section, score)]
    handles, texts = looks.legend(drawn)
    figures.add_legend(figure, [*handles, *levels.values()], [*texts, *levels], note)
    return figure


def draw_panel(
    axes: Any, section: Panels, score: str, metrics: Collection[str], looks: Looks, x_label: str
) -> dict[str, Any]:
    """Draw one score on `axes`, and return the lines of its levels by their labels."""
    from matplotlib.ticker import EngFormatter  # slow to import

    figures.draw_lines(axes, score, section.lines, looks)
    levels = {}
    for strategy in _meaningful_levels(metric_of(score, metrics)):
        if strategy in section.levels:
            label, style = _LEVELS[strategy]
            look = {"color": "0.78", "linestyle": style, "linewidth": 2, "zorder": 1}
            levels[label] = axes.axhline(section.levels[strategy], label=label, **look)
    if not _lines_of(section, score):
        axes.text(0.5, 0.5, "no values", ha="center", color="0.35", transform=axes.transAxes)
    axes.set_xlabel(x_label)
    axes.set_ylabel(as_axis_label(score, metrics), parse_math=False)
    ends = [np.nanmax(line.x) for line in section.lines] or [0]
    if max(ends) >= 20 * min(ends) > 0:  # or the cheaper runs could not be seen
        axes.set_xscale("log", nonpositive="mask")
    else:
        axes.locator_params(axis="x", integer=x_label == UPDATE)
    if max(ends) >= 100_000:  # as 50M, and not as 5 under an exponent in the corner
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.autoscale()  # or a level can lie on the frame
    return levels


def _lines_of(section: Panels, score: str) -> list[Line]:
    return [line for line in section.lines if np.isfinite(line.values.get(score, np.nan)).any()]


def _meaningful_levels(metric: str) -> list[str]:
    """Levels are rewards per round. Against either strategy, only its own can be reached."""
    if (strategy := metric.removeprefix("vs_")) in _LEVELS and strategy != metric:
        return [strategy]
    return list(_LEVELS) if is_reward(metric) or metric in IN_TRIALS else []
