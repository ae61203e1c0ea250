"""Final scores against the one number that a sweep or an experiment's cases vary."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pola_eqx.analysis.figures import add_legend, figure_of_panels, save_figure
from pola_eqx.config.score_names import FOUND_TFT, FOUND_TFT_EVER

_LABEL = re.compile(r"(?:(?P<line>.*) )?(?P<key>[^ =]+)=(?P<value>[-+]?\d*\.?\d+(?:e[-+]?\d+)?)")


def draw_comparison(path: Path, finals: list[dict[str, Any]], scores: Sequence[str]) -> bool:
    """Draw it, if every run's label ends in the same numeric key. The rest names its line."""
    matches = [match for row in finals if (match := _LABEL.fullmatch(row["run"]))]
    if len(matches) < max(2, len(finals)) or len({match["key"] for match in matches}) > 1:
        return False
    lines: dict[str, dict[float, dict]] = {}
    for match, row in zip(matches, finals, strict=True):
        lines.setdefault(match["line"] or "", {})[float(match["value"])] = row
    ticks = sorted({x for points in lines.values() for x in points})
    is_logarithmic = ticks[0] > 0 and ticks[-1] >= 8 * ticks[0]

    figure = figure_of_panels(len(scores), 4.5, 3.6, "mean over seeds, with 95% confidence")
    handles = {}
    for axes, score in zip(figure.axes, scores, strict=True):
        for index, (label, points) in enumerate(lines.items()):
            xs = sorted(points)
            means = [points[x].get(score, np.nan) for x in xs]
            errors = [points[x].get(f"{score}_ci95", np.nan) for x in xs]
            if score in (FOUND_TFT, FOUND_TFT_EVER):  # shares of the seeds
                errors = [np.minimum(errors, means), np.minimum(errors, np.subtract(1, means))]
            # Hollow markers of different sizes stay visible where lines coincide.
            style = {"marker": "os^Dv<>"[index % 7], "ms": 12 - index % 7, "mfc": "none"}
            handles[label] = axes.errorbar(xs, means, errors, capsize=2, lw=1.2, **style)
        axes.set_title(score, parse_math=False)
        axes.set_xlabel(matches[0]["key"], parse_math=False)
        axes.set_xscale("log" if is_logarithmic else "linear")
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    if any(lines):
        add_legend(figure, list(handles.values()), list(handles))
    save_figure(figure, path)
    return True
