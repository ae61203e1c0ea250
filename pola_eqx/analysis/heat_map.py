"""Tables of numbers as a picture."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from pola_eqx.analysis.figures import new_figure, save_figure


class HeatMap(NamedTuple):
    """A coloured cell for each value, with its text in it. `limits` are those of the colours."""

    values: Float[np.ndarray, "row column"]
    rows: Sequence[str]
    columns: Sequence[str]
    title: str
    texts: Sequence[Sequence[str]]
    limits: tuple[float, float] | None = None


def draw_heat_maps(path: Path, heat_maps: Sequence[HeatMap]) -> None:
    """Draw each below the last, with a scale of its own."""
    widths, heights = zip(*map(_size, heat_maps), strict=True)
    figure = new_figure(max(widths), sum(heights))
    panels = figure.subfigures(len(heat_maps), squeeze=False, height_ratios=heights)
    for panel, heat_map in zip(panels.flat, heat_maps, strict=True):
        _draw(panel, heat_map)
    save_figure(figure, path)


def _size(heat_map: HeatMap) -> tuple[float, float]:
    _, rows, columns, title, texts, _ = heat_map
    margin, row_height = 0.085 * max(map(len, rows)), 0.5 if "\n" in texts[0][0] else 0.32
    width = max(5.5, 0.09 * max(map(len, title.splitlines())), margin + 0.8 * len(columns) + 1.5)
    return width, row_height * len(rows) + 0.05 * max(map(len, columns)) + 1.3


def _draw(panel: Any, heat_map: HeatMap) -> None:
    values, rows, columns, title, texts, limits = heat_map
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
