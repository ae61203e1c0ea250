"""Comparing runs: curves with confidence bands, success rates and a table."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from pola_eqx.analysis.comparison import draw_comparison
from pola_eqx.analysis.figures import PANELS, Band, Line, draw_lines, draw_measures
from pola_eqx.config.groups import seats_by_group, under
from pola_eqx.config.layers import EXPERIMENT, read_settings
from pola_eqx.config.options import Report
from pola_eqx.config.resolve import resolve_options
from pola_eqx.config.score_names import FOUND_TFT, FOUND_TFT_EVER, is_reward, nearest_score
from pola_eqx.core.console import log, show_table
from pola_eqx.errors import RunError
from pola_eqx.runs.atomic import write_csv
from pola_eqx.runs.folder import MEASURES_FIGURE, METRICS, read_record
from pola_eqx.runs.metrics import read_metrics
from pola_eqx.runs.summary import read_summary
from pola_eqx.runs.sweep import labelled_folders


@dataclasses.dataclass(frozen=True)
class Estimate:
    """The mean over the `seeds` that have a value, and the half-width of its 95% interval."""

    mean: Float[np.ndarray, " update"]
    ci95: Float[np.ndarray, " update"]
    seeds: Int[np.ndarray, " update"]


@dataclasses.dataclass(frozen=True)
class _Entry:
    """A run, or one of its groups. `summary` is empty until the run finishes."""

    label: str
    updates: list[int]
    estimates: dict[str, Estimate]
    settings: dict[str, Any]
    summary: dict[str, Any]


def report(folders: Sequence[Path], out: Path, scores: Sequence[str] = ()) -> None:
    """Write `report.png`, `report.csv` and `curves.csv` in `out`, and print the table.

    Runs that vary one number also get `comparison.png`. It and the table show `scores`, or else
    the runs' `report.scores`.
    """
    runs = labelled_folders(folders)
    settings = {label: _settings(folder) for label, folder in runs.items()}
    chosen, in_success = list(scores), []
    for own in settings.values():
        in_success += under("success.", own)
        if not scores:
            chosen += Report(scores=own.get("report.scores", ())).scores
    entries = []
    for label, folder in runs.items():
        entries += _entries(label, folder, settings[label], [*chosen, *in_success])
    if not entries:
        raise RunError("none of these runs has any metrics yet")
    known = list(dict.fromkeys(name for entry in entries for name in entry.estimates))
    for name in scores:
        if name not in known:
            hint = nearest_score(name, known)
            raise RunError(f"--score: these runs have no score {name!r}; {hint}")
    shown = list(dict.fromkeys(chosen)) or [name for name in PANELS if name in known]

    out.mkdir(parents=True, exist_ok=True)
    _draw_curves(out / "report.png", entries)
    finals = [_final_row(entry) for entry in entries]
    write_csv(out / "report.csv", finals)
    write_csv(out / "curves.csv", [row for entry in entries for row in _curve_rows(entry)])
    written = "report.png, report.csv and curves.csv"
    measures = [name for each in runs.values() for name in read_record(each).get("measures", [])]
    if measures := [name for name in dict.fromkeys(measures) if name in known]:
        meaning = "mean over agents\n(bands: 95% confidence over seeds)"
        draw_measures(out / MEASURES_FIGURE, _lines(entries), measures, meaning)
        written = f"{MEASURES_FIGURE}, {written}"
    if draw_comparison(out / "comparison.png", finals, shown):
        written = f"comparison.png, {written}"
    _show(finals, shown)
    log(f"Wrote {written} in {out}.")


def estimate_over_seeds(curve: Float[np.ndarray, "update seed"]) -> Estimate:
    """The mean over seeds at each update, with its interval by Student's t."""
    from scipy.special import stdtrit  # slow to import, and only needed for a report

    present = np.isfinite(curve)
    count = present.sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):  # NaN is right for too few seeds
        mean = np.sum(curve, axis=1, where=present) / count
        variance = np.sum((curve - mean[:, None]) ** 2, axis=1, where=present) / (count - 1)
        return Estimate(mean, stdtrit(count - 1, 0.975) * np.sqrt(variance / count), count)


def _settings(folder: Path) -> dict[str, Any]:
    """Not through `Run.open`, so that a report needs none of a user's own classes."""
    read_record(folder)
    settings = read_settings(folder / EXPERIMENT)
    return settings | resolve_options(settings).table("")


def _entries(label: str, folder: Path, settings: dict[str, Any], scores: list[str]) -> list[_Entry]:
    seeds = range(settings["seed"], settings["seed"] + settings["seeds"])
    summary = read_summary(folder)
    metrics = read_metrics(folder / METRICS, seeds, settings["agents"])
    if not metrics.updates:
        log(f"{folder} has no metrics yet, and is left out.")
        return []
    groups, entries = seats_by_group(settings), []
    for group, seats in groups.items():
        curves = metrics.of_seats(seats).curves(scores)
        estimates = {name: estimate_over_seeds(curve) for name, curve in curves.items()}
        name = label if len(groups) == 1 else f"{label} / {group}"
        entries.append(_Entry(name, metrics.updates, estimates, settings, summary))
    return entries


def _lines(entries: list[_Entry]) -> list[Line]:
    lines = []
    for entry in entries:
        means = {name: each.mean for name, each in entry.estimates.items()}
        bands = {
            name: Band(each.mean - each.ci95, each.mean + each.ci95)
            for name, each in entry.estimates.items()
        }
        lines.append(Line(entry.label, entry.updates, means, bands))
    return lines


def _draw_curves(path: Path, entries: list[_Entry]) -> None:
    levels = [entry.summary["levels"] for entry in entries if entry.summary]
    shared_levels = levels[0] if levels and all(other == levels[0] for other in levels) else {}
    meaning = "reward per round, mean over agents\n(bands: 95% confidence over seeds)"
    draw_lines(path, _lines(entries), shared_levels, meaning)


def _curve_rows(entry: _Entry) -> list[dict[str, Any]]:
    return [
        {
            "run": entry.label,
            "metric": name,
            "update": update,
            "mean": estimate.mean[index],
            "ci95": estimate.ci95[index],
            "seeds": estimate.seeds[index],
        }
        for name, estimate in entry.estimates.items()
        for index, update in enumerate(entry.updates)
        if estimate.seeds[index]
    ]


def _final_row(entry: _Entry) -> dict[str, Any]:
    seeds, succeeded = entry.settings["seeds"], entry.summary.get("succeeded")
    row = {
        "run": entry.label,
        "update": entry.updates[-1],
        "updates": entry.settings["updates"],
        "seeds": seeds,
        "failed": len(entry.summary["failures"]) if entry.summary else None,
        "succeeded": sum(succeeded) if succeeded else None,
        "success_rate": sum(succeeded) / seeds if succeeded else None,
    }
    if row["failed"] == seeds:  # its last scores are from before the failures
        return row
    for name in sorted(entry.estimates, key=lambda name: not is_reward(name)):
        estimate = entry.estimates[name]
        row |= {name: estimate.mean[-1], f"{name}_ci95": estimate.ci95[-1]}
    return row


def _show(finals: list[dict[str, Any]], scores: list[str]) -> None:
    has_success = any(final["succeeded"] is not None for final in finals)
    rows = []
    for final in finals:
        seeds = str(final["seeds"])
        if final["failed"]:
            seeds += f" ({final['failed']} failed)"
        row = [final["run"], f"{final['update']}/{final['updates']}", seeds]
        row += [_shown(final, name) for name in scores]
        if has_success:
            succeeded = final["succeeded"]
            row.append("-" if succeeded is None else f"{succeeded}/{final['seeds']}")
        rows.append(row)
    header = ["run", "update", "seeds", *scores]
    if has_success:
        header.append("success")
    log("\nAt the last update, with 95% confidence over seeds. A plain score is the agents' mean:")
    show_table(header, rows)


def _shown(final: dict[str, Any], score: str) -> str:
    if score not in final:
        return "-"
    if score in (FOUND_TFT, FOUND_TFT_EVER):
        return f"{round(final[score] * final['seeds'])}/{final['seeds']}"
    mean, interval = final[score], final[f"{score}_ci95"]
    return f"{mean:.3f} +/- {interval:.3f}" if np.isfinite(interval) else f"{mean:.3f}"
