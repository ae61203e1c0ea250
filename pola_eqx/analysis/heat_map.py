"""A table of numbers as a picture."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from pola_eqx.analysis.figures import new_figure, save_figure


def draw_heat_map(
    path: Path,
    values: Float[np.ndarray, "row column"],
    rows: Sequence[str],
    columns: Sequence[str],
    title: str,
    texts: Sequence[Sequence[str]],
    limits: tuple[float, float] | None = None,
) -> None:
    """A coloured cell for each value, with its text in it."""
    margin = 0.085 * max(map(len, rows))
    row_height = 0.5 if "\n" in texts[0][0] else 0.32
    height = row_height * len(rows) + 0.05 * max(map(len, columns))
    figure = new_figure(max(5.5, margin + 0.8 * len(columns) + 1.5), height + 1.3)
    axes = figure.subplots()
    low, high = limits or (np.nanmin(values), np.nanmax(values))
    figure.colorbar(axes.imshow(values, cmap="viridis", vmin=low, vmax=high, aspect="auto"))
    for row, column in np.ndindex(values.shape):
        colour = "black" if values[row, column] > (low + high) / 2 else "white"
        axes.text(column, row, texts[row][column], ha="center", va="center", color=colour, size=9)
    slanted = {"rotation": 35, "ha": "right"} if max(map(len, columns)) > 8 else {}
    axes.set_xticks(range(len(columns)), columns, parse_math=False, **slanted)
    axes.set_yticks(range(len(rows)), rows, parse_math=False)
    figure.suptitle(title, size=11)
    save_figure(figure, path)
