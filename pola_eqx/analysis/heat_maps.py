"""Tables of numbers that are both printed and drawn in colour."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from pola_eqx.analysis.figures import new_figure
from pola_eqx.analysis.findings import Findings, Row, TextTable


class HeatMap(NamedTuple):
    """A coloured cell for each value, with its text in it. `limits` are those of the colours."""

    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: Float[np.ndarray, "row column"]
    texts: Sequence[Sequence[str]]
    limits: tuple[float, float] | None = None


def in_heat_maps(
    name: str, rows: list[Row], *heat_maps: HeatMap, notes: Sequence[str] = ()
) -> Findings:
    """Return the table `name.csv`, and heat maps that are both printed and drawn in `name.png`."""
    printed = []
    for each in heat_maps:
        lines = [
            [label, *(text.replace("±", "+/- ").replace("\n", " ") for text in texts)]
            for label, texts in zip(each.rows, each.texts, strict=True)
        ]
        title = each.title.replace("\n", " ")
        printed += [f"\n{title}:", TextTable(["", *each.columns], lines)]
    figures = {f"{name}.png": functools.partial(draw_heat_maps, *heat_maps)}
    return Findings({f"{name}.csv": rows}, figures, [*printed, *notes])


def draw_heat_maps(*heat_maps: HeatMap) -> Any:
    """Draw each below the last, with a scale of its own."""
    widths, heights = zip(*map(_inches_of, heat_maps), strict=True)
    figure = new_figure(max(widths), sum(heights))
    panels = figure.subfigures(len(heat_maps), squeeze=False, height_ratios=heights)
    for panel, heat_map in zip(panels.flat, heat_maps, strict=True):
        _draw_heat_map(panel, heat_map)
    return figure


def _inches_of(heat_map: HeatMap) -> tuple[float, float]:
    title, rows, columns, _, texts, _ = heat_map
    margin, row_height = 0.085 * max(map(len, rows)), 0.5 if "\n" in texts[0][0] else 0.32
    width = max(5.5, 0.09 * max(map(len, title.splitlines())), margin + 0.8 * len(columns) + 1.5)
    return width, row_height * len(rows) + 0.05 * max(map(len, columns)) + 1.3


def _draw_heat_map(panel: Any, heat_map: HeatMap) -> None:
    title, rows, columns, values, texts, limits = heat_map
    axes = panel.subplots()
    low, high = limits or (np.nanmin(values), np.nanmax(values))
    panel.colorbar(axes.imshow(values, cmap="viridis", vmin=low, vmax=high, aspect="auto"))
    for row, column in np.ndindex(values.shape):
        colour = "white" if values[row, column] <= (low + high) / 2 else "black"
        axes.text(column, row, texts[row][column], ha="center", va="center", color=colour, size=9)
    slanted = {"rotation": 35, "ha": "right"} if max(map(len, columns)) > 8 else {}
    axes.set_xticks(range(len(columns)), columns, parse_math=False, **slanted)
    axes.set_yticks(range(len(rows)), rows, parse_math=False)
    panel.suptitle(title, size=11)
