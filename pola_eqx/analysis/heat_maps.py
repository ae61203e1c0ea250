"""Tables of numbers that are both printed and drawn in colour."""

import functools
import itertools
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from pola_eqx.analysis.figures import CHARACTERS_AN_INCH, COLUMN, PAGE, new_figure
from pola_eqx.analysis.findings import Findings, Row, TextTable, as_texts
from pola_eqx.analysis.looks import COLOURS

Texts = Sequence[Sequence[str]]

_LINE, _DIGIT = 0.115, 0.058  # inches of a label's line, and of a character in a cell
_KEY, _BARS = 0.7, 1.3  # inches of the colour bar, and of bars
_MAX_LABEL = 36  # characters in a line, of which a label has up to two
_RATIOS = 0.1, 10.0
_LUMA = 0.3, 0.59, 0.11  # the brightness of red, green and blue


class HeatMap(NamedTuple):
    """A coloured cell for each value, with its text in it.

    Attributes:
        title: The printed heading. The figure names its colours and axes instead.
        texts: A value, and after a line break any spread, which is only printed.
        names: Those of the colours, the rows and the columns.
        scale: Amounts span the values, chances 0 to 1, and ratios a factor of ten around 1.
        words: Labels to draw in place of those that are printed.
        spreads: Small text to draw in each cell, around a blank line for its value.
        note: Whatever else a reader must be told.
        has_bars: If true, the last column is drawn as bars, on a scale of its own.
    """

    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: Float[np.ndarray, "row column"]
    texts: Texts
    names: tuple[str, str, str]
    scale: Literal["amount", "chance", "ratio"] = "amount"
    words: Mapping[str, str] = {}
    spreads: Texts = ()
    note: str = ""
    has_bars: bool = False


class _Layout(NamedTuple):
    """The size of a heat map in inches, and its labels and note as they fit that."""

    width: float
    height: float
    rows: list[str]
    columns: list[str]
    rotation: int
    has_texts: bool
    note: str


def in_heat_maps(name: str, rows: list[Row], *heat_maps: HeatMap) -> Findings:
    """Return the table `name.csv`, and heat maps that are both printed and drawn in `name.png`."""
    printed = []
    for each in heat_maps:
        lines = []
        for label, texts in zip(each.rows, each.texts, strict=True):
            values, _, spreads = zip(
                *(x.replace("±", "+/- ").partition("\n") for x in texts), strict=True
            )
            lines += [[label, *values]] + [["", *spreads]] * any(spreads)
        printed += [f"\n{each.title}:", TextTable(["", *each.columns], lines)]
    printed += dict.fromkeys(each.note.replace("±", "+/-") for each in heat_maps if each.note)
    figures = {f"{name}.png": functools.partial(draw_heat_maps, *heat_maps)}
    return Findings({f"{name}.csv": rows}, figures, printed)


def draw_heat_maps(*heat_maps: HeatMap) -> Any:
    """Draw each below the last, with a scale of its own: in a column, or else across a page."""
    width = max(_layout_of(each, COLUMN).width for each in heat_maps)
    layouts = [_layout_of(each, width) for each in heat_maps]
    figure = new_figure(width, sum(heights := [layout.height for layout in layouts]))
    panels = (
        [figure] if len(heights) == 1 else figure.subfigures(len(heights), 1, height_ratios=heights)
    )
    for panel, heat_map, layout in zip(panels, heat_maps, layouts, strict=True):
        _draw_heat_map(panel, heat_map, layout)
    return figure


def _layout_of(heat_map: HeatMap, least_width: float) -> _Layout:
    """Keep the cells' texts if they fit a page. Only a map whose labels do not is wider."""
    rows = [_folded(heat_map.words.get(row, row), _MAX_LABEL) for row in heat_map.rows]
    columns = [heat_map.words.get(column, column) for column in heat_map.columns]
    columns = columns[: len(columns) - heat_map.has_bars]
    margin = _longest(rows) / CHARACTERS_AN_INCH + _KEY + _BARS * heat_map.has_bars
    margin += 1.5 * _LINE * bool(heat_map.names[1])
    digits = max(map(_longest, _values_as_drawn(heat_map)))
    has_texts = margin + (cell := _DIGIT * digits + 0.05) * len(columns) <= PAGE
    needed = margin + (cell if has_texts else _LINE) * len(columns)
    width = least_width if needed <= least_width else max(PAGE, needed)

    room = int(1.1 * CHARACTERS_AN_INCH * (width - margin) / len(columns))
    level = [textwrap.fill(x, max(room, 1), break_long_words=False) for x in columns]
    if _longest(level) <= room and max(x.count("\n") for x in level) < 3:
        columns, rotation, below = level, 0, _LINE * (1 + max(x.count("\n") for x in level))
    else:
        columns = [_folded(x, _MAX_LABEL if room > 6 else 2 * _MAX_LABEL) for x in columns]
        rotation = 45 if room > 2 else 90
        below = np.sin(np.radians(rotation)) * _longest(columns) / CHARACTERS_AN_INCH + 0.1
    row = _LINE * (1 + max(x.count("\n") for x in rows)) + 0.05 * has_texts
    row = max(row, 0.34 * (has_texts and any(map(any, heat_map.spreads))))
    note = textwrap.fill(heat_map.note, int(1.1 * CHARACTERS_AN_INCH * width))
    key = 0.1 + _longest([heat_map.names[0]]) / CHARACTERS_AN_INCH
    height = max(key, row * len(rows)) + below + 0.35 + _LINE * len(note.splitlines())
    return _Layout(width, height, rows, columns, rotation, has_texts, note)


def _values_as_drawn(heat_map: HeatMap) -> Texts:
    texts = as_texts(heat_map.values, 2) if heat_map.scale == "chance" else heat_map.texts
    return [[_signed(text.split("\n")[0]) for text in row] for row in texts]


def _folded(label: str, characters: int) -> str:
    """Break a label into lines. Both ends of a very long one stay, as either may tell it apart."""
    if len(label) > 2 * _MAX_LABEL:
        label = f"{label[:_MAX_LABEL]}…{label[10 - _MAX_LABEL :]}"
    return textwrap.fill(label, characters, break_on_hyphens=False)


def _longest(labels: Sequence[str]) -> int:
    return max(len(line) for label in labels for line in label.split("\n"))


def _draw_heat_map(panel: Any, heat_map: HeatMap, layout: _Layout) -> None:
    values, (meaning, of_rows, of_columns) = heat_map.values, heat_map.names
    texts = _values_as_drawn(heat_map)
    if heat_map.has_bars:
        cells = layout.width - _longest(layout.rows) / CHARACTERS_AN_INCH - _KEY - _BARS
        axes, bars = panel.subplots(1, 2, sharey=True, width_ratios=[cells, _BARS])
        name = heat_map.words.get(heat_map.columns[-1], heat_map.columns[-1])
        _draw_bars(bars, values[:, -1], [row[-1] for row in texts], name)
        values = values[:, :-1]
    else:
        axes = panel.subplots()
    mesh = _draw_cells(axes, values, heat_map.scale, meaning)
    if layout.has_texts:
        is_dark = (mesh.to_rgba(mesh.get_array())[..., :3] @ _LUMA < 0.5) & np.isfinite(values)
        for row, column in itertools.product(*map(range, values.shape)):
            look = {"ha": "center", "color": "white" if is_dark[row, column] else "black"}
            axes.text(column, row, texts[row][column], size=6.5, va="center_baseline", **look)
            if heat_map.spreads and (spread := heat_map.spreads[row][column]):
                axes.text(
                    column, row, _signed(spread), size=5, va="center", linespacing=1.35, **look
                )
    turned = {"rotation": layout.rotation, "ha": "right", "va": "center", "rotation_mode": "anchor"}
    look = turned if layout.rotation else {}
    axes.set_xticks(range(len(layout.columns)), layout.columns, parse_math=False, **look)
    axes.set_yticks(range(len(layout.rows)), layout.rows, parse_math=False)
    axes.set(xlabel=of_columns, ylabel=of_rows, ylim=(len(values) - 0.5, -0.5))
    axes.tick_params(length=0, pad=4)
    axes.spines[:].set_visible(False)
    if layout.note:
        panel.supxlabel(layout.note, size=6.5, color="0.25")


def _draw_cells(axes: Any, values: Float[np.ndarray, "row column"], scale: str, name: str) -> Any:
    """Colour the cells, and add their colour bar."""
    from matplotlib import colormaps  # slow to import
    from matplotlib.colors import ListedColormap, LogNorm, Normalize

    diverging = colormaps["RdBu" if scale == "chance" else "PuOr_r"]
    colours = ListedColormap(diverging(np.linspace(0.1, 0.9, 255)))  # without its darkest ends
    norm, key = Normalize(0, 1), {}
    if scale == "ratio":
        norm, values = LogNorm(*_RATIOS), values.clip(*_RATIOS)
        key = {"extend": "both", "ticks": [_RATIOS[0], 1, _RATIOS[1]], "format": "%g"}
    elif scale == "amount":
        known = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        slack = max(0, 0.001 - np.ptp(known)) / 2  # or rounding errors would get all the colours
        colours, norm = "viridis", Normalize(known.min() - slack, known.max() + slack)
    edges = (np.arange(count + 1) - 0.5 for count in values.shape[::-1])
    mesh = axes.pcolormesh(*edges, values, cmap=colours, norm=norm, edgecolors="white", lw=0.4)
    bar = axes.figure.colorbar(mesh, ax=axes, pad=0.02, aspect=min(40, 12 + len(values)), **key)
    bar.set_label(name)
    bar.outline.set_linewidth(0)
    return mesh


def _draw_bars(axes: Any, values: Float[np.ndarray, " row"], texts: list[str], name: str) -> None:
    bars = axes.barh(range(len(values)), np.nan_to_num(values), 0.7, color=COLOURS[1])
    axes.bar_label(bars, texts, padding=2, size=6.5)
    low, high = np.nanmin([0, *values]), np.nanmax([0.001, *values])
    room = 0.55 * (high - low)  # for the numbers
    axes.set(xlabel=name, xlim=(low - room * (low < 0), high + room))
    axes.locator_params(axis="x", nbins=3)
    axes.tick_params(axis="y", length=0)


def _signed(text: str) -> str:
    return text.replace("-", "\N{MINUS SIGN}")
