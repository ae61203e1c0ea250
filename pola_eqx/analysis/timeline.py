"""The picture of an episode: panels with a row for each seat and a column for each round."""

import itertools
import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from pola_eqx.analysis.figures import CHARACTERS_AN_INCH, PAGE, Line, draw_lines
from pola_eqx.analysis.tracks import Cells, Links, Track

MAX_TRACKS = 8
MAX_LINES = 6  # seats that get a colour each
MAX_NAMED = 16  # seats that get a name each, and whose links can be followed
_MAX_NAME = 24
_MAX_CELLS = 20_000  # that are drawn one by one
_ROW, _MARGIN, _TALLEST = 0.14, 0.65, 7.5  # inches: of a seat, around a panel, and of all panels


class Cast(NamedTuple):
    """The label of the agent in each seat, its group or nothing, and any colour that it has."""

    labels: Sequence[str]
    groups: Sequence[str]
    colours: Sequence[Any] = ()


def short(name: str) -> str:
    """Cut the middle out of a name that would leave no room for the picture."""
    half = _MAX_NAME // 2
    return name if len(name) <= _MAX_NAME else f"{name[:half]}…{name[1 - half :]}"


def timeline_grid(tracks: Sequence[Track]) -> tuple[int, int, float]:
    """Return the rows and the columns of the panels, one being for rewards, and a row's inches."""
    (seats, rounds), count = tracks[0].values.shape, min(len(tracks), MAX_TRACKS) + 1
    height = float(np.clip(_ROW * seats, 0.5, 2.8)) + _MARGIN
    fewest = math.ceil(count * height / _TALLEST)
    has_arcs = seats <= MAX_NAMED and any(track.links is not None for track in tracks)
    columns = min(count, 3, max(fewest, (40 if has_arcs else 60) // max(rounds, 20)))
    columns = math.ceil(count / (rows := math.ceil(count / columns)))
    return rows, columns, height


def draw_timeline(
    figure: Any, tracks: Sequence[Track], totals: Float[np.ndarray, "seat state"], cast: Cast
) -> None:
    """Fill a figure or a subfigure that is a page wide, and as high as `timeline_grid` says."""
    rows, columns, height = timeline_grid(tracks)
    width, shown = (PAGE - 0.8) / columns - 0.2, tracks[:MAX_TRACKS]
    if len(shown) < len(tracks):
        figure.suptitle(f"The first {len(shown)} of {len(tracks)} panels")
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(len(shown))]
    panels.append(figure.add_subplot(rows, columns, (len(shown) + 1, rows * columns)))
    keys, titles = [], [track.title for track in shown] + ["Reward so far"]
    for place, (axes, track) in enumerate(zip(panels, shown, strict=False)):
        if not track.kinds and len(totals) <= MAX_LINES:
            keys.append(_draw_seats(axes, track.values, 1, cast))
            continue
        keys.append(_draw_cells(axes, track))
        _name_rows(axes, cast, height - _MARGIN)
        axes.tick_params(axis="y", length=0, labelleft=place % columns == 0)
        if track.links is not None and len(totals) <= MAX_NAMED and width > 0.07 * len(totals.T):
            _draw_links(axes, track.links, len(totals))
            titles[place] += f", with arcs to {track.linked}"
    keys.append(_draw_seats(panels[-1], totals, 0, cast))

    across = [_entries_across(texts, width) for _, texts in keys]
    lines = [math.ceil(len(texts) / n) for (_, texts), n in zip(keys, across, strict=True)]
    for place, (axes, (handles, texts)) in enumerate(zip(panels, keys, strict=True)):
        first = place - place % columns
        pad = 4 + 9 * max(lines[first : first + columns])  # so that a row's titles are level
        title = textwrap.fill(titles[place], int(0.9 * width * CHARACTERS_AN_INCH))
        axes.set_title(title, loc="left", pad=pad, weight="bold", parse_math=False)
        axes.locator_params(axis="x", integer=True, nbins=int(3 * width), steps=[1, 2, 5, 10])
        axes.set_xlabel("Round" * (place >= (rows - 1) * columns))
        if texts:
            _add_key(axes, handles, texts, across[place])


def _draw_cells(axes: Any, track: Track) -> tuple[list[Any], list[str]]:
    """Colour each cell by its value, and return the handles and the texts of a key."""
    from matplotlib import colormaps, colors, patches  # slow to import

    (seats, rounds), count = track.values.shape, len(track.kinds)
    palette = list(track.colours) or colormaps["viridis"](np.linspace(0.1, 0.9, count))
    scale = {"cmap": "viridis"}
    if count:
        scale = {"cmap": colors.ListedColormap(palette), "vmin": -0.5, "vmax": count - 0.5}
    if seats * rounds <= _MAX_CELLS and rounds <= 300:
        edges = np.arange(rounds + 1) + 0.5, np.arange(seats + 1) - 0.5
        has_room = seats <= MAX_NAMED and rounds <= 60
        between = {"edgecolors": "white" if has_room else "face", "linewidth": 0.3 * has_room}
        cells = axes.pcolormesh(*edges, track.values, **between, **scale)
    else:  # an image blends the cells that share a pixel, where a mesh would drop some
        extent = 0.5, rounds + 0.5, seats - 0.5, -0.5
        blend = {"aspect": "auto", "interpolation_stage": "rgba"}
        cells = axes.imshow(track.values, extent=extent, **blend, **scale)
    axes.set(xlim=(0.5, rounds + 0.5), ylim=(seats - 0.5, -0.5))
    axes.spines[:].set_visible(False)
    if not count:
        axes.figure.colorbar(cells, ax=axes, pad=0.02)
    key = {kind: colour for kind, colour in zip(track.kinds, palette, strict=True) if kind}
    key |= {"no move": "white"} if np.isnan(track.values).any() else {}
    return [patches.Patch(facecolor=x, edgecolor="0.4", lw=0.3) for x in key.values()], list(key)


def _draw_seats(axes: Any, values: Cells, first: int, cast: Cast) -> tuple[list[Any], list[str]]:
    """Draw a line for each of a few seats, or else thin ones around each group's mean."""
    rounds = list(range(first, first + values.shape[1]))
    if len(values) <= MAX_LINES:
        seats = zip(cast.labels, values, strict=True)
        lines = [Line("", rounds, {"": own}, group=label) for label, own in seats]
    else:
        groups = {name: values[np.equal(cast.groups, name)] for name in cast.groups}
        lines = [
            Line(f"mean of {name or 'all'}", rounds, {"": own.mean(0)}, seeds={"": own.T})
            for name, own in groups.items()
        ]
    draw_lines(axes, "", lines)
    for line, colour in zip(axes.lines, cast.colours, strict=False):
        line.set_color(colour)
    for line in axes.lines if first else ():  # as a move between two rounds without one has no line
        line.set(marker=".", markevery=None)
    axes.set_xlim(first / 2, rounds[-1] + 0.5)
    return list(axes.lines), [short(line.group or line.label) for line in lines]


def _name_rows(axes: Any, cast: Cast, inches: float) -> None:
    """Name each of a few seats, or else each stretch of one group's seats, or else number them."""
    seats = len(cast.labels)
    if seats <= MAX_NAMED:
        axes.set_yticks(range(seats), list(map(short, cast.labels)), parse_math=False)
        return
    sizes = [len(list(run)) for _, run in itertools.groupby(cast.groups)]
    starts, gap = [0, *itertools.accumulate(sizes[:-1])], seats * 0.11 / inches
    if not 1 < len(sizes) <= MAX_NAMED:
        numbers = range(0, seats, math.ceil(seats / 8))
        axes.set_yticks(numbers, [f"seat {number}" for number in numbers])
        return
    axes.hlines(np.array(starts[1:]) - 0.5, *axes.get_xlim(), color="black", linewidth=0.5)
    names: dict[float, list[str]] = {}
    for start, size in zip(starts, sizes, strict=True):
        middle, last = start + (size - 1) / 2, max(names, default=-math.inf)
        names.setdefault(last if middle - last < gap else middle, []).append(cast.groups[start])
    axes.set_yticks(list(names), [short(", ".join(own)) for own in names.values()])


def _draw_links(axes: Any, links: Links, seats: int) -> None:
    """Draw an arc for each link, with a dot where it ends."""
    from matplotlib.collections import LineCollection  # slow to import

    (when, who, whom), along = links.T[..., None], np.linspace(0, 1, 17)
    bulge = (0.15 + 0.5 * abs(whom - who) / seats) * np.sin(np.pi * along)
    arcs = np.stack([when + 0.75 + bulge, who + (whom - who) * along], axis=-1)
    axes.add_collection(LineCollection(list(arcs), colors="black", linewidth=0.4))
    axes.scatter(when + 0.75, whom, 3, "black", linewidths=0)


def _entries_across(texts: Sequence[str], inches: float) -> int:
    fitting = max(1, int(1.2 * inches * CHARACTERS_AN_INCH / (4 + max(map(len, texts), default=0))))
    return math.ceil(len(texts) / math.ceil(len(texts) / fitting)) if texts else 1


def _add_key(axes: Any, handles: list[Any], texts: list[str], across: int) -> None:
    tight = {"borderpad": 0, "borderaxespad": 0.3, "labelspacing": 0.2, "columnspacing": 0.9}
    tight |= {"handlelength": 1.2, "handletextpad": 0.4, "ncols": across}
    key = axes.legend(handles, texts, loc="lower left", bbox_to_anchor=(0, 1), **tight)
    for text in key.get_texts():
        text.set_parse_math(False)
