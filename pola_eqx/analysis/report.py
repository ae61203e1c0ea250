"""Comparing runs: success rates, every seed's scores, tests of differences, and figures."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from pola_eqx.analysis.comparison import draw_comparison, draw_seeds
from pola_eqx.analysis.differences import differences, show_differences
from pola_eqx.analysis.entries import Entry, entries_of, in_sections
from pola_eqx.analysis.figures import MAX_GAMES, PANELS, Line, Panels, draw_curves, draw_measures
from pola_eqx.analysis.final_table import final_cells, write_table
from pola_eqx.config.groups import under
from pola_eqx.config.layers import RECORD
from pola_eqx.config.options import Report
from pola_eqx.config.score_names import is_reward, nearest_score, social_scores
from pola_eqx.core.console import log
from pola_eqx.errors import RunError
from pola_eqx.runs.atomic import write_csv
from pola_eqx.runs.budget import ROUNDS, SECONDS
from pola_eqx.runs.folder import MEASURES_FIGURE, read_record
from pola_eqx.runs.origins import stored_settings
from pola_eqx.runs.variation import as_text, variants_in

Against = Literal["updates", "rounds", "seconds"]
AGAINST = get_args(Against)
_COSTS = {"rounds": (ROUNDS, "rounds played"), "seconds": (SECONDS, "seconds of one device")}
_NOT_ALWAYS_WRITTEN = [
    "differences.csv",
    "comparison.png",
    "comparison.pdf",
    MEASURES_FIGURE,
    "measures.pdf",
]
_SEEDS_AND_MEAN = "(thin: each seed; bold: their mean)"


def report(
    folders: Sequence[Path],
    out: Path,
    scores: Sequence[str] = (),
    against: Against = "updates",
    same_game: bool = False,
) -> None:
    """Write the tables and the figures in `out`, and print the table and the differences.

    They show `scores`, or else the runs' `report.scores`. Curves are drawn `against` that cost.
    With `same_game`, only their seats keep entries apart, whatever their settings say.
    """
    entries, shown = _entries(folders, scores)
    together, games = in_sections(entries, same_game=True), in_sections(entries, same_game)
    drawn = games if len(games) <= MAX_GAMES else together
    panels = [_panels(game, players, against) for game, players in drawn.items()]
    if not any(each.lines for each in panels):
        raise RunError(f"--against: none of these runs has recorded any {against}")

    out.mkdir(parents=True, exist_ok=True)
    for name in _NOT_ALWAYS_WRITTEN:  # or an earlier report's would seem to belong to this one
        if name != MEASURES_FIGURE or not (out / RECORD).exists():  # which is that run's own
            (out / name).unlink(missing_ok=True)
    metrics = _metrics(entries)
    finals = [_first_cells(each, metrics) | final_cells(each, _metrics([each])) for each in entries]
    write_csv(out / "report.csv", finals)
    write_csv(out / "seeds.csv", [row for entry in entries for row in _seed_rows(entry, metrics)])
    write_csv(out / "curves.csv", [row for entry in entries for row in _curve_rows(entry)])
    write_table(games, shown, out)
    if compared := differences(games, shown):
        write_csv(out / "differences.csv", compared)
        show_differences(compared, max(len(entry.independent) for entry in entries))
    elif len(games) > len(together):
        log("Runs on different games are not tested against each other, unless with --same-game.")
    if len(together) > 1:
        log("Agents in different seats are not tested against each other.")

    x_label = _COSTS[against][1] if against in _COSTS else "update"
    meaning = f"reward per round, mean over agents\n{_SEEDS_AND_MEAN}"
    draw_curves(out / "report.png", panels, meaning, x_label, is_for_print=True)
    draw_seeds(out / "seeds.png", drawn, shown)
    draw_comparison(out / "comparison.png", entries, shown)
    if measures := _measures(entries):
        _draw_measures(out / MEASURES_FIGURE, together, measures)
    log(f"Wrote table.tex, report.csv, report.png, and the other tables and figures in {out}.")


def _entries(folders: Sequence[Path], scores: Sequence[str]) -> tuple[list[Entry], list[str]]:
    """The entries, and the scores to show."""
    runs = [(variant, stored_settings(variant.folder)) for variant in variants_in(folders)]
    chosen, in_success = list(scores), []
    for _, settings in runs:
        in_success += under("success.", settings)
        if not scores:
            chosen += Report(scores=settings.get("report.scores", ())).scores
    entries = [entry for run in runs for entry in entries_of(*run, [*chosen, *in_success])]
    if not entries:
        raise RunError("none of these runs has any metrics yet")
    known = _metrics(entries)
    for name in scores:
        if name not in known:
            hint = nearest_score(name, known)
            raise RunError(f"--score: these runs have no score {name!r}; {hint}")
    unasked = [*(name for name in PANELS if name in known), *social_scores(known)]
    return entries, list(dict.fromkeys(chosen)) or unasked


def _metrics(entries: Sequence[Entry]) -> list[str]:
    """The names that any entry has, with the rewards first."""
    names = dict.fromkeys(name for entry in entries for name in entry.curves)
    return sorted(names, key=lambda name: not is_reward(name))


def _measures(entries: Sequence[Entry]) -> list[str]:
    folders = dict.fromkeys(entry.variant.folder for entry in entries)
    recorded = {name for each in folders for name in read_record(each).get("measures", [])}
    return [name for name in _metrics(entries) if name in recorded]


def _draw_measures(path: Path, by_seats: dict[str, list[Entry]], measures: list[str]) -> None:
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
    draw_measures(path, lines, titles, f"mean over agents\n{_SEEDS_AND_MEAN}", is_for_print=True)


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


def _first_cells(entry: Entry, metrics: Sequence[str]) -> dict[str, Any]:
    variant = dataclasses.replace(entry.variant, label=entry.label)
    return {
        key: as_text(value) if isinstance(value, list | dict) else value
        for key, value in variant.columns(metrics).items()
    }


def _seed_rows(entry: Entry, metrics: Sequence[str]) -> list[dict[str, Any]]:
    first = _first_cells(entry, metrics)
    columns = {
        "seed": entry.seeds,
        "succeeded": entry.succeeded or [None] * len(entry.seeds),
        **{name: cost[-1] for name, cost in entry.costs.items()},
        **{name: entry.final(name) for name in _metrics([entry])},
    }
    return [
        first | dict(zip(columns, cells, strict=True))
        for cells in zip(*columns.values(), strict=True)
    ]


def _curve_rows(entry: Entry) -> list[dict[str, Any]]:
    return [
        {"run": entry.label, "case": entry.variant.case, "metric": name, "update": update}
        | {column: values[index] for column, values in (entry.mean_costs | vars(spread)).items()}
        for name, spread in entry.spreads.items()
        for index, update in enumerate(entry.updates)
        if spread.seeds[index]
    ]
