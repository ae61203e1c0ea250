"""The size, the style and the lines that all figures share."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from pola_eqx.analysis.looks import COLOURS, Looks
from pola_eqx.analysis.words import in_lines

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

_MAX_BOLD_LINES = 6
_PANELS_IN_A_ROW = 3


class Figures(Mapping[str, Any]):
    """Matplotlib figures by the stems of their files. Each is drawn when it is first asked for."""

    def __init__(self, by_file: Mapping[str, Callable[[], Any]]) -> None:
        self._drawings = {name.rpartition(".")[0]: draw for name, draw in by_file.items()}
        self._drawn: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._drawings:
            raise KeyError(f"there is no figure {name!r}; choose from {', '.join(self)}")
        if name not in self._drawn:
            with paper_style():
                self._drawn[name] = self._drawings[name]()
        return self._drawn[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._drawings)

    def __len__(self) -> int:
        return len(self._drawings)

    def __repr__(self) -> str:
        return f"<Figures {list(self)}>"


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
    """The lines of one game and its seats, and its levels of mutual cooperation and defection."""

    game: str
    lines: Sequence[Line]
    levels: Mapping[str, float]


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
    columns = len(in_rows(range(count))[0])
    rows, whole = math.ceil(count / columns), min(width * columns, COLUMN if count == 1 else PAGE)
    figure = new_figure(whole, rows * height * min(1, whole / columns / width))
    for index in range(count):
        figure.add_subplot(rows, columns, index + 1, ylabel="" if index % columns else meaning)
    return figure


def in_rows(items: Sequence[Any], most: int = _PANELS_IN_A_ROW) -> list[Sequence[Any]]:
    """Split `items` into as few rows as hold them, which are as short as they then can be."""
    length = math.ceil(len(items) / math.ceil(len(items) / most))
    return [items[first : first + length] for first in range(0, len(items), length)]


def wrapped(text: str, inches: float) -> str:
    """Break a label into a few lines within that width, even if its letters are wide."""
    from matplotlib.font_manager import FontProperties  # slow to import
    from matplotlib.textpath import text_to_path

    line, font = " ".join(text.split()) or "i", FontProperties(size=8)
    points, *_ = text_to_path.get_text_width_height_descent(line, font, ismath=False)
    an_inch = min(CHARACTERS_AN_INCH, 72 * len(line) / max(points, 1))
    return "\n".join(in_lines(text, max(8, int(an_inch * inches))))


def add_legend(figure: Any, handles: list[Any], labels: list[str], note: str = "") -> None:
    """A legend below the panels, under a `note`. The figure grows, and labels stay text."""
    width, height = figure.get_size_inches()
    labels = [wrapped(label, width - 0.5) for label in labels]

    def inches(column: Iterable[str]) -> float:
        longest = max(len(line) for label in column for line in label.split("\n"))
        return 0.4 + longest / CHARACTERS_AN_INCH

    splits = (np.array_split(labels, count) for count in range(min(len(labels), 8), 0, -1))
    columns = next((x for x in splits if len(x) == 1 or sum(map(inches, x)) <= width), [[]])
    place = {"loc": "outside lower center", "ncols": len(columns), "columnspacing": 1.4}
    title = {"title": wrapped(note, width), "title_fontsize": 7}
    legend = figure.legend(handles, labels, handlelength=2.4, **place, **title)
    legend.get_title().set_color("0.35")
    for text in legend.get_texts():
        text.set_parse_math(False)
    rows = max(sum(1 + label.count("\n") for label in column) for column in columns)
    figure.set_size_inches(width, height + 0.1 + 0.15 * (rows + len(title["title"].splitlines())))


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
        style = {"linewidth": width, "markevery": 0.2, **look}
        if np.isfinite(line.values[name]).sum() <= 1:  # which no line would show
            style |= {"marker": looks.marker(line.label, line.group), "markevery": None}
        label = " / ".join(filter(None, [line.label, line.group]))
        axes.plot(line.x, line.values[name], label=label, **style)
        if name in line.lows:
            band = line.lows[name], line.values[name]
            axes.fill_between(line.x, *band, color=look["color"], alpha=shade, lw=0)
        if name in line.seeds:
            each = [np.column_stack([line.x, seed]) for seed in line.seeds[name].T]
            thin = {"color": look["color"], "linestyle": look["linestyle"], "linewidth": 0.4}
            axes.add_collection(LineCollection(each, alpha=0.1 + shade, zorder=1.5, **thin))
    axes.grid(alpha=0.3)
