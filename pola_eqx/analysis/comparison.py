"""Figures that compare the entries of a report, in which each keeps its colour and its line."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from pola_eqx.analysis import curves
from pola_eqx.analysis.entries import (
    SUCCESS,
    Entry,
    Sections,
    as_text,
    in_sections,
    metrics_in,
    to_show,
)
from pola_eqx.analysis.figures import (
    CHARACTERS_AN_INCH,
    COLUMN,
    PAGE,
    Line,
    Panels,
    add_legend,
    figure_of_panels,
    in_rows,
    new_figure,
    wrapped,
)
from pola_eqx.analysis.looks import COLOURS, Looks
from pola_eqx.analysis.words import (
    as_axis_label,
    as_heading,
    capitalised,
    setting_in_words,
    with_settings_in_words,
)
from pola_eqx.core.console import log
from pola_eqx.errors import RunError
from pola_eqx.evaluation.score_names import ROUNDS, SECONDS

Against = Literal["updates", "rounds", "seconds"]
Along = dict[tuple[str, str], dict[float, Entry]]  # by label and group, and by a setting's value

MAX_SECTIONS = 12
_COSTS = {"rounds": ROUNDS, "seconds": SECONDS}
_MAX_LINES_WITH_SEEDS = 10
_MAX_TICKS = 7
_DOT = {"s": 11, "alpha": 0.65, "linewidths": 0}


def comparing_figures(
    entries: list[Entry], scores: Sequence[str], against: Against, same_game: bool
) -> dict[str, Callable[[], Any]]:
    """Return the drawing of each of a report's figures, by the name of its file."""
    sections, metrics = in_sections(entries, same_game), metrics_in(entries)
    if len(to_show(sections, scores)) > MAX_SECTIONS:
        sections = in_sections(entries, same_game=True)
    told_apart = [entry for own in sections.values() for entry in own]
    setting, along = _along_a_setting(to_show({"": entries}, scores)[""])
    rules = {x.folder: rule for (rule, _), points in along.items() for x in points.values()}
    families = {label_of(entry): rules[entry.folder] for entry in told_apart} if along else {}
    looks = Looks(((label_of(entry), _group_of(entry)) for entry in told_apart), families)

    def curves_of(names: Sequence[str]) -> Callable[[], Any]:
        panels = _curves_of(to_show(sections, names), against)
        layout = metrics, looks, _note(entries, panels), _x_label(against)
        return functools.partial(curves.draw_curves, panels, names, *layout)

    judged = to_show(sections, [SUCCESS, *scores])
    drawings = {
        "report.png": curves_of(scores),
        "seeds.png": functools.partial(_draw_seeds, judged, scores, looks),
    }
    if along:
        drawings["comparison.png"] = functools.partial(_draw_along, setting, along, scores, metrics)
    if measures := [name for name in metrics if any(name in x.measures for x in entries)]:
        drawings["measures.png"] = curves_of(measures[: curves.MAX_MEASURES])
    return drawings


def draw_score(axes: Any, entries: list[Entry], score: str, against: Against) -> None:
    """Add the curves of one score to `axes` and to its legend, whatever the entries' sections."""
    sections = in_sections(entries, same_game=True)
    having = [x for own in sections.values() for x in own if _has_values(x, score)]
    if not having:
        raise RunError(f"these runs have no value of {score}")
    (panel,) = _curves_of({"": having}, against)
    handles, texts = [], []
    if earlier := axes.get_legend():
        handles, texts = earlier.legend_handles, [text.get_text() for text in earlier.texts]
    taken = {str(line.get_color()).upper() for line in axes.lines}.intersection(COLOURS)
    looks = Looks(((line.label, line.group) for line in panel.lines), taken=len(taken))
    levels = curves.draw_panel(axes, panel, score, metrics_in(entries), looks, _x_label(against))
    levels = {text: line for text, line in levels.items() if text not in texts}
    own_handles, own_texts = looks.legend()
    legend = axes.legend([*handles, *own_handles, *levels.values()], [*texts, *own_texts, *levels])
    for text in legend.get_texts():
        text.set_parse_math(False)


def label_of(entry: Entry) -> str:
    """Return the name of an entry's run, with its settings in words."""
    return with_settings_in_words(entry.contender.removesuffix(entry.suffix), entry.axes)


def title_of(section: str, entries: Sequence[Entry]) -> str:
    """Return a section's title, with its game's settings in words and with a capital."""
    return capitalised(with_settings_in_words(section, entries[0].game))


def _group_of(entry: Entry) -> str:
    return entry.suffix.removeprefix(" / ")


def _has_values(entry: Entry, score: str) -> bool:
    return bool(np.isfinite(entry.curves.get(score, np.nan)).any())


def _x_label(against: Against) -> str:
    return as_heading(_COSTS[against], ()) if against in _COSTS else curves.UPDATE


def _curves_of(sections: Sections, against: Against) -> list[Panels]:
    """Return each entry's mean over seeds, and its seeds unless they would hide the means."""
    with_seeds, panels = max(map(len, sections.values())) <= _MAX_LINES_WITH_SEEDS, []
    for title, entries in sections.items():
        lines = []
        for entry in entries:
            x = entry.mean_costs[_COSTS[against]] if against in _COSTS else np.array(entry.updates)
            if against in _COSTS and not (x > 0).any():
                log(f"{entry.label} has recorded no {against}, and has no curve.")
                continue
            means = {name: spread.mean for name, spread in entry.spreads.items()}
            seeds = entry.curves if with_seeds and len(entry.seeds) > 1 else {}
            lines.append(Line(label_of(entry), x.tolist(), means, {}, seeds, _group_of(entry)))
        # A level is a mean over all seats, and says nothing of some of them.
        levels = [{} if x.seats else x.summary["levels"] for x in entries if x.summary]
        are_shared = levels and all(other == levels[0] for other in levels)
        panels.append(Panels(title_of(title, entries), lines, levels[0] if are_shared else {}))
    if not any(panel.lines for panel in panels):
        raise RunError(f"--against: none of these runs has recorded any {against}")
    return panels


def _note(entries: Sequence[Entry], panels: Sequence[Panels]) -> str:
    if any(line.seeds for panel in panels for line in panel.lines):
        return "Thin lines are seeds, and bold lines their mean."
    return "A line is a mean over seeds." if any(len(x.seeds) > 1 for x in entries) else ""


def _draw_seeds(sections: Sections, scores: Sequence[str], looks: Looks) -> Any:
    """Draw rows of panels for each section: the success rates, and each score of each seed."""
    everyone = [entry for entries in sections.values() for entry in entries]
    shown = [SUCCESS] * any(entry.succeeded for entry in everyone) + list(scores)
    names = {x: " / ".join(filter(None, [label_of(x), _group_of(x)])) for x in everyone}
    names = {x: name + f" ({x.failed} failed)" * bool(x.failed) for x, name in names.items()}
    for_names = min(max(map(len, names.values())) / CHARACTERS_AN_INCH, 3)
    width = COLUMN if len(shown) == 1 and for_names < 1.4 else PAGE
    names = {entry: wrapped(name, for_names + 0.1) for entry, name in names.items()}
    pitch = 0.06 + 0.12 * max(len(name.splitlines()) for name in names.values())

    rows, most = [], int((PAGE - for_names) / 1.1)
    for title, entries in sections.items():
        own = [SUCCESS] * any(entry.succeeded for entry in entries)
        own += [name for name in scores if any(_has_values(entry, name) for entry in entries)]
        for number, row in enumerate(in_rows(own or shown, most)):
            rows.append(("" if number else title_of(title, entries), entries, row))
    columns = max(len(row) for *_, row in rows)
    inches = (width - for_names) / columns - 0.15
    labels = {name: wrapped(as_axis_label(name, metrics_in(everyone)), inches) for name in scores}
    labels[SUCCESS] = wrapped("Success rate, with its 95% interval", inches)
    margin = 0.3 + 0.13 * max(len(labels[name].splitlines()) for name in shown)
    heights = [pitch * (len(entries) + 0.5) for _, entries, _ in rows]
    figure = new_figure(width, sum(heights) + len(rows) * (margin + 0.15 * any(sections)) + 0.2)
    grid = figure.add_gridspec(len(rows), columns, height_ratios=heights)
    for number, (title, entries, row) in enumerate(rows):
        for column, name in enumerate(row):
            axes = figure.add_subplot(grid[number, column], ylim=(len(entries) - 0.4, -0.6))
            _draw_finals(axes, entries, name, looks)
            if name != SUCCESS:
                axes.locator_params(axis="x", nbins=3 if inches < 1.4 else 5)
            axes.set_xlabel(labels[name], parse_math=False)
            ticks = [names[entry] * (column == 0) for entry in entries]
            axes.set_yticks(range(len(entries)), ticks, parse_math=False)
            if column == 0:
                axes.set_title(wrapped(title, width - for_names), loc="left", parse_math=False)
    figure.supxlabel("A dot is a seed's last value, and a bar their mean.", size=7, color="0.35")
    return figure


def _draw_finals(axes: Any, entries: Sequence[Entry], name: str, looks: Looks) -> None:
    """Draw a row for each entry, with its success rate or with its seeds' values of a score."""
    for place, entry in enumerate(entries):
        look = looks.line(label_of(entry), _group_of(entry), with_markers=True)
        colour, marker = look["color"], look["marker"]
        if name != SUCCESS:
            fanned_out = place + np.linspace(-0.3, 0.3, len(entry.seeds) + 2)[1:-1]
            axes.scatter(entry.final(name), fanned_out, color=colour, marker=marker, **_DOT)
            axes.plot(entry.final_spread(name)["mean"], place, "k|", markersize=11, zorder=0.9)
        elif entry.succeeded:
            axes.plot(entry.success_interval, [place, place], **look | {"marker": ""})
            axes.plot(np.mean(entry.succeeded), place, color=colour, marker=marker, markersize=4)
    if name == SUCCESS:
        axes.set(xlim=(-0.06, 1.06), xticks=[0, 0.5, 1])
    axes.tick_params(axis="y", length=0)
    axes.grid(alpha=0.3)


def _along_a_setting(entries: Sequence[Entry]) -> tuple[str, Along]:
    """Return the last setting that the runs vary, and lines along it if it is always a number."""
    setting, lines = next(reversed(entries[0].axes), ""), {}
    for entry in entries:
        if type(value := entry.axes.get(setting)) not in (int, float):
            return setting, {}
        line = lines.setdefault(_line_along(entry, setting), {})
        if line.setdefault(value, entry) is not entry:
            return setting, {}  # as nothing would tell the two apart
    return setting, lines if len({entry.folder for entry in entries}) > 1 else {}


def _line_along(entry: Entry, setting: str) -> tuple[str, str]:
    """Return all else that tells an entry: its rule, for a colour, and its game and its group."""
    rule, game = [entry.case], []
    for key, value in entry.axes.items():
        if key != setting:
            (rule if f"{key}=" in entry.contender else game).append(f"{key}={as_text(value)}")
    colour, line = (with_settings_in_words(" ".join(x).strip(), entry.axes) for x in (rule, game))
    return colour, " / ".join(filter(None, [line, _group_of(entry)]))


def _draw_along(setting: str, lines: Along, scores: Sequence[str], metrics: list[str]) -> Any:
    """Draw each of `scores` against the setting."""
    from matplotlib.transforms import offset_copy  # slow to import

    ticks, looks = sorted({x for points in lines.values() for x in points}), Looks(lines)
    is_logarithmic = ticks[0] > 0 and ticks[-1] >= 8 * ticks[0]
    places = np.log(ticks) if is_logarithmic else np.array(ticks)
    have_room = np.all(np.diff(places) * _MAX_TICKS >= np.ptp(places))
    # Side by side, by a few points, so that lines which coincide all stay visible.
    shifts = (np.arange(len(lines)) - (len(lines) - 1) / 2) * min(2, 12 / len(lines))

    figure = figure_of_panels(len(scores), PAGE / 2, 2.1 if len(scores) < 3 else 2.6, "")
    for axes, score in zip(figure.axes, scores, strict=True):
        axes.set_xscale("log" if is_logarithmic else "linear")
        for (who, points), shift in zip(lines.items(), shifts, strict=True):
            xs, look = sorted(points), looks.line(*who, with_markers=True)
            seeds = [(x, value) for x in xs for value in points[x].final(score)]
            dots = axes.scatter(*zip(*seeds, strict=True), color=look["color"], **_DOT | {"s": 4})
            (means,) = axes.plot(xs, [points[x].final_spread(score)["mean"] for x in xs], **look)
            shifted = offset_copy(axes.transData, figure, x=shift, units="points")
            dots.set_offset_transform(shifted)
            means.set_transform(shifted)
        axes.set_xlabel(wrapped(capitalised(setting_in_words(setting)), 1.8), parse_math=False)
        axes.set_ylabel(wrapped(as_axis_label(score, metrics), 1.4), parse_math=False)
        if have_room:
            axes.set_xticks(ticks, [f"{tick:zg}" for tick in ticks])
            axes.minorticks_off()
        axes.margins(x=0.08)
        axes.grid(alpha=0.3)
    handles, texts = looks.legend(with_markers=True) if any(map(any, lines)) else ([], [])
    add_legend(figure, handles, texts, "Small dots are seeds, and lines join their means.")
    return figure
