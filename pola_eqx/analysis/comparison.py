"""Figures of final scores, with a dot for every seed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pola_eqx.analysis.entries import Entry, as_text
from pola_eqx.analysis.figures import add_legend, figure_of_panels, new_figure

_MAX_SCORES = 5
_DOT = {"s": 12, "alpha": 0.5, "linewidths": 0}


def draw_seeds(games: dict[str, list[Entry]], scores: Sequence[str]) -> Any:
    """Draw a row of panels for each game: the success rates, and then each score of each seed."""
    everyone = [entry for entries in games.values() for entry in entries]
    contenders = list(dict.fromkeys(entry.contender for entry in everyone))
    has_success, scores = any(entry.succeeded for entry in everyone), scores[:_MAX_SCORES]
    heights = [1 + 0.25 * len(entries) for entries in games.values()]
    columns, for_names = has_success + len(scores), 0.08 * min(max(map(len, contenders)), 200)
    figure = new_figure(0.5 + for_names + 2.8 * columns, 0.4 + sum(heights))
    rows = figure.subplots(len(games), columns, squeeze=False, sharey="row", height_ratios=heights)
    for row, (game, entries) in zip(rows, games.items(), strict=True):
        row[0].set_title(game, loc="left", parse_math=False, fontsize="medium")
        for place, entry in enumerate(entries):
            colour = f"C{contenders.index(entry.contender)}"
            if entry.succeeded:
                row[0].plot(entry.success_interval, [place, place], color=colour)
                row[0].plot(np.mean(entry.succeeded), place, "o", color=colour)
                row[0].set_xlim(-0.05, 1.05)
            for axes, score in zip(row[int(has_success) :], scores, strict=True):
                fanned_out = place + np.linspace(-0.25, 0.25, len(entry.seeds) + 2)[1:-1]
                axes.scatter(entry.final(score), fanned_out, color=colour, **_DOT)
                axes.plot(
                    entry.final_spread(score)["mean"], place, "|", color="black", markersize=12
                )
        titles = ["success rate, 95% interval"] * has_success + list(scores)
        for axes, title in zip(row, titles, strict=True):
            axes.set_xlabel(title, parse_math=False)
            axes.locator_params(axis="x", nbins=4)
            axes.grid(alpha=0.3)
        names = [entry.contender for entry in entries]
        row[0].set_yticks(range(len(names)), names, parse_math=False)
        row[0].set_ylim(len(names) - 0.5, -0.5)
    figure.supxlabel(
        "A dot is a seed that did not fail, and a bar is their mean.", fontsize="small"
    )
    return figure


def lines_along_a_setting(entries: Sequence[Entry]) -> tuple[str, dict[str, dict[float, Entry]]]:
    """Return the last setting that the runs vary, and lines along it if it is always a number."""
    setting, lines = next(reversed(entries[0].axes), ""), {}
    for entry in entries:
        others = dict(entry.axes)
        if type(value := others.pop(setting, None)) not in (int, float):
            return setting, {}
        words = [entry.case, *(f"{key}={as_text(x)}" for key, x in others.items())]
        line = " ".join(words) + entry.suffix
        if lines.setdefault(line.strip(" /"), {}).setdefault(value, entry) is not entry:
            return setting, {}  # as nothing would tell the two apart
    return setting, lines if len(entries) > 1 else {}


def draw_comparison(
    setting: str, lines: dict[str, dict[float, Entry]], scores: Sequence[str]
) -> Any:
    """Draw each of `scores` against the setting."""
    ticks = sorted({x for points in lines.values() for x in points})
    is_logarithmic = ticks[0] > 0 and ticks[-1] >= 8 * ticks[0]

    figure = figure_of_panels(len(scores), 4.5, 3.6, "each seed, and their mean")
    handles = {}
    for axes, score in zip(figure.axes, scores, strict=True):
        for index, (label, points) in enumerate(lines.items()):
            xs, colour = sorted(points), f"C{index}"
            for x, entry in points.items():
                axes.scatter([x] * len(entry.seeds), entry.final(score), color=colour, **_DOT)
            # Hollow markers of different sizes stay visible where lines coincide.
            style = {"marker": "os^Dv<>"[index % 7], "ms": 12 - index % 7, "mfc": "none"}
            means = [points[x].final_spread(score)["mean"] for x in xs]
            (handles[label],) = axes.plot(xs, means, color=colour, lw=1.2, **style)
        axes.set_title(score, parse_math=False)
        axes.set_xlabel(setting, parse_math=False)
        axes.set_xscale("log" if is_logarithmic else "linear")
        axes.set_xticks(ticks, [f"{tick:zg}" for tick in ticks])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    if any(lines):
        add_legend(figure, list(handles.values()), list(handles))
    return figure
