"""Comparing runs: success rates, every seed's scores, tests of differences, and figures."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from pola_eqx.analysis.comparison import draw_comparison, draw_seeds, lines_along_a_setting
from pola_eqx.analysis.differences import find_differences
from pola_eqx.analysis.entries import Entry, as_text, in_sections
from pola_eqx.analysis.figures import MAX_GAMES, Line, Panels, draw_curves, draw_measures
from pola_eqx.analysis.findings import Findings, Row, TextTable, as_rows
from pola_eqx.analysis.latex import latex_table
from pola_eqx.core.console import log
from pola_eqx.errors import RunError
from pola_eqx.evaluation.score_names import (
    FOUND_TFT,
    FOUND_TFT_EVER,
    ROUNDS,
    SECONDS,
    is_reward,
    usual_scores,
)

Against = Literal["updates", "rounds", "seconds"]
_COSTS = {"rounds": (ROUNDS, "rounds played"), "seconds": (SECONDS, "seconds of one device")}
_SEEDS_AND_MEAN = "(thin: each seed; bold: their mean)"
_BESIDE_THE_MEAN = ("lowest", "highest", "median", "median_low", "median_high")


def compare(
    entries: list[Entry], scores: Sequence[str], against: Against, same_game: bool
) -> Findings:
    """Compare the entries in `scores`, or else in the usual ones, with curves `against` that cost.

    With `same_game`, only their seats keep entries apart, whatever their games.
    """
    metrics = _metrics(entries)
    scores = scores or usual_scores(metrics)
    together, games = in_sections(entries, same_game=True), in_sections(entries, same_game)
    drawn = games if len(games) <= MAX_GAMES else together
    panels = [_panels(game, players, against) for game, players in drawn.items()]
    if not any(each.lines for each in panels):
        raise RunError(f"--against: none of these runs has recorded any {against}")

    rows, printed, latex = _final_table(games, scores)
    tables = {
        "table.csv": rows,
        "report.csv": [_first_cells(x, metrics) | _final_cells(x, _metrics([x])) for x in entries],
        "seeds.csv": [row for entry in entries for row in _seed_rows(entry, metrics)],
        "curves.csv": [row for entry in entries for row in _curve_rows(entry)],
    }
    compared, conclusions = find_differences(games, scores, len(together))
    tables |= {"differences.csv": compared} if compared else {}
    printed += conclusions

    x_label = _COSTS[against][1] if against in _COSTS else "update"
    meaning = f"reward per round, mean over agents\n{_SEEDS_AND_MEAN}"
    figures = {
        "report.png": functools.partial(draw_curves, panels, meaning, x_label),
        "seeds.png": functools.partial(draw_seeds, drawn, scores),
    }
    setting, lines = lines_along_a_setting(entries)
    if lines:
        figures["comparison.png"] = functools.partial(draw_comparison, setting, lines, scores)
    if measures := [name for name in metrics if any(name in x.measures for x in entries)]:
        figures["measures.png"] = functools.partial(_draw_measures, together, measures)
    return Findings(tables, figures, printed, {"table.tex": latex})


def _metrics(entries: Sequence[Entry]) -> list[str]:
    """The names that any entry has, with the rewards first."""
    names = dict.fromkeys(name for entry in entries for name in entry.curves)
    return sorted(names, key=lambda name: not is_reward(name))


def _draw_measures(by_seats: dict[str, list[Entry]], measures: list[str]) -> Any:
    """Draw a panel for each measure in each section."""
    lines, titles = [], []
    for seats, entries in by_seats.items():
        named = {name: f"{name}, {seats}" if seats else name for name in measures}
        titles += named.values()
        for entry in entries:
            own = {title: name for name, title in named.items() if name in entry.curves}
            means = {title: entry.spreads[name].mean for title, name in own.items()}
            seeds = {title: entry.curves[name] for title, name in own.items()}
            lines.append(Line(entry.label, entry.updates, means, seeds=seeds))
    return draw_measures(lines, titles, f"mean over agents\n{_SEEDS_AND_MEAN}")


def _panels(game: str, entries: list[Entry], against: Against) -> Panels:
    lines = []
    for entry in entries:
        x = np.array(entry.updates, dtype=float)
        if against in _COSTS:
            x = entry.mean_costs[_COSTS[against][0]]
            if not (x > 0).any():
                log(f"{entry.label} has recorded no {against}, and has no curve.")
                continue
        means = {name: spread.mean for name, spread in entry.spreads.items()}
        lines.append(Line(entry.contender, x.tolist(), means, seeds=entry.curves))
    # A level is a mean over all seats, and says nothing of some of them.
    levels = [entry.summary["levels"] for entry in entries if entry.summary and not entry.seats]
    are_shared = levels and all(other == levels[0] for other in levels)
    return Panels(game, lines, levels[0] if are_shared else {})


def _first_cells(entry: Entry, metrics: Sequence[str]) -> Row:
    cells = entry.columns(metrics).items()
    return {key: as_text(x) if isinstance(x, list | dict) else x for key, x in cells}


def _seed_rows(entry: Entry, metrics: Sequence[str]) -> list[Row]:
    columns = {
        "seed": entry.seeds,
        "succeeded": entry.succeeded or [None] * len(entry.seeds),
        **{name: cost[-1] for name, cost in entry.costs.items()},
        **{name: entry.final(name) for name in _metrics([entry])},
    }
    return as_rows(_first_cells(entry, metrics), columns)


def _curve_rows(entry: Entry) -> list[Row]:
    return [
        {"run": entry.label, "case": entry.case, "metric": name, "update": update}
        | {column: values[index] for column, values in (entry.mean_costs | vars(spread)).items()}
        for name, spread in entry.spreads.items()
        for index, update in enumerate(entry.updates)
        if spread.seeds[index]
    ]


def _final_cells(entry: Entry, scores: Sequence[str]) -> Row:
    """An entry's success, its cost a seed, and how each of `scores` is spread at the end."""
    seeds, succeeded = len(entry.seeds), sum(entry.succeeded) if entry.succeeded else None
    low, high = (None, None) if succeeded is None else entry.success_interval
    cells = {
        "succeeded": succeeded,
        "seeds": seeds,
        "success_rate": None if succeeded is None else succeeded / seeds,
        "success_low": low,
        "success_high": high,
        "failed": entry.failed,
        "update": entry.updates[-1],
        "updates": entry.settings["updates"],
        **{name: cost[-1] for name, cost in entry.mean_costs.items()},
    }
    for name in scores:
        spread = entry.final_spread(name)
        cells |= {name: spread["mean"]} | {f"{name}_{x}": spread[x] for x in _BESIDE_THE_MEAN}
    return cells


def _final_table(games: dict[str, list[Entry]], scores: Sequence[str]) -> tuple[list, list, str]:
    """Return the rows of `table.csv`, what to print, and `table.tex`."""
    entries = {entry: game for game, players in games.items() for entry in players}
    section = "section" if any(entry.seats for entry in entries) else "game"
    rows, shown = [], []
    for entry, game in entries.items():
        cells = _final_cells(entry, scores)
        rows.append({"run": entry.label, "case": entry.case, "game": game} | cells)
        shown.append({section: game} | _shown_cells(entry, cells, scores))
    header = [name for name in shown[0] if any(cells[name] for cells in shown)]
    lines, first = [[cells[name] for name in header] for cells in shown], header.index("run")
    sections: dict[str, list[Sequence[str]]] = {game: [] for game in games}
    for game, line in zip(entries.values(), lines, strict=True):
        sections[game].append(line[first:])
    printed = [
        "\nA score is the mean over seeds (lowest, highest). Rounds and seconds are one seed's.",
        TextTable(header, lines, text_columns=first + 1),
    ]
    if copied := [
        f"{entry.label} has {len(entry.independent)} in {len(entry.seeds)} seeds"
        for entry in entries
        if len(entry.independent) < len(entry.seeds)
    ]:
        printed += [f"Intervals and tests count only independent trainings: {'; '.join(copied)}."]
    return rows, printed, latex_table(header[first:], sections)


def _shown_cells(entry: Entry, row: Row, scores: Sequence[str]) -> dict[str, str]:
    """Return the `_final_cells` as text, which is empty where there is nothing to tell."""
    success = "{succeeded}/{seeds} [{success_low:z.2f}, {success_high:z.2f}]"
    seeds = "" if entry.succeeded else "{seeds}"  # which a success has told
    return {
        "run": entry.contender,
        "success [95%]": success.format(**row) if entry.succeeded else "",
        **{name: _score(entry, row, name) for name in scores},
        "seeds": ("{seeds} ({failed} failed)" if entry.failed else seeds).format(**row),
        "update": "" if row["update"] == row["updates"] else "{update}/{updates}".format(**row),
        "rounds": _cost(row[ROUNDS]),
        "seconds": _cost(row[SECONDS]),
    }


def _score(entry: Entry, row: Row, name: str) -> str:
    if math.isnan(mean := row[name]):
        return "-"
    # In a pool, a seed has the share of its agents that pass.
    if name in (FOUND_TFT, FOUND_TFT_EVER) and np.isin(entry.final(name), (0, 1)).all():
        return f"{round(mean * row['seeds'])}/{row['seeds']}"
    extremes = f" ({row[f'{name}_lowest']:z.3f}, {row[f'{name}_highest']:z.3f})"
    return f"{mean:z.3f}{extremes if row['seeds'] > 1 else ''}"


def _cost(amount: float) -> str:
    """Three digits, with a suffix for thousands, millions or billions."""
    if not amount > 0:
        return ""
    amount = float(f"{amount:.3g}")
    thousands = min(max(0, int(math.log10(amount) // 3)), 3)
    return f"{amount / 1000**thousands:g}{('', 'k', 'M', 'G')[thousands]}"
