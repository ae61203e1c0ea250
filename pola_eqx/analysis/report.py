"""Comparing runs: curves with confidence bands, success rates and a table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from pola_eqx.analysis.comparison import draw_comparison
from pola_eqx.analysis.figures import PANELS, Line, draw_lines
from pola_eqx.config.groups import seats_by_group
from pola_eqx.config.layers import EXPERIMENT, read_settings
from pola_eqx.config.options import Report, Schedule
from pola_eqx.config.values import interpret
from pola_eqx.console import say, show_table
from pola_eqx.runs.atomic import write_csv
from pola_eqx.runs.errors import RunError
from pola_eqx.runs.folder import METRICS, read_record
from pola_eqx.runs.metrics import EVER, FOUND, read_curves, scored_updates
from pola_eqx.runs.summary import is_score, read_summary
from pola_eqx.runs.sweep import labelled_folders
from pola_eqx.settings import arguments_of

ByUpdate = Float[np.ndarray, " update"]


def report(folders: Sequence[Path], out: Path) -> None:
    """Write `report.png`, `report.csv` and `curves.csv` in `out`, and print the table.

    Runs that vary one number also get `comparison.png`.
    """
    lines, finals, points, levels, chosen = [], [], [], [], []
    for label, folder in labelled_folders(folders).items():
        read_record(folder)
        settings, summary = _settings(folder), read_summary(folder)
        seeds = range(settings["seed"], settings["seed"] + settings["seeds"])
        if not scored_updates(folder / METRICS):
            say(f"{folder} has no metrics yet, and is left out.")
            continue
        levels += [summary["levels"]] if summary else []
        chosen += Report(scores=settings.get("report.scores", ())).scores

        groups = seats_by_group(settings)
        for group, seats in groups.items():
            name = label if len(groups) == 1 else f"{label} / {group}"
            updates, curves = read_curves(folder / METRICS, seeds, seats)
            estimates = {metric: mean_and_interval(curve) for metric, curve in curves.items()}
            means, bands = ({m: e[part] for m, e in estimates.items()} for part in (0, 1))
            lines.append(Line(name, updates, means, bands))
            finals.append(_final_row(lines[-1], settings["updates"], len(seeds), summary))
            points += [
                {"run": name, "metric": metric, "update": u, "mean": m, "ci95": h, "seeds": n}
                for metric, estimate in estimates.items()
                for u, m, h, n in zip(updates, *estimate, strict=True)
                if n
            ]
    if not lines:
        raise RunError("none of these runs has any metrics yet")

    out.mkdir(parents=True, exist_ok=True)
    shared_levels = levels[0] if levels and all(other == levels[0] for other in levels) else {}
    draw_lines(out / "report.png", lines, shared_levels, "\n(bands: 95% confidence over seeds)")
    write_csv(out / "report.csv", finals)
    write_csv(out / "curves.csv", points)
    present = [name for name in PANELS if any(name in line.values for line in lines)]
    scores = list(dict.fromkeys(chosen)) or present
    compared = "comparison.png, " * draw_comparison(out / "comparison.png", finals, scores)
    _show(finals, scores)
    say(f"Wrote {compared}report.png, report.csv and curves.csv in {out}.")


def mean_and_interval(
    curve: Float[np.ndarray, "update seed"],
) -> tuple[ByUpdate, ByUpdate, Int[np.ndarray, " update"]]:
    """The mean over seeds that have a value, its 95% half-width by Student's t, and their count."""
    from scipy.special import stdtrit  # slow to import, and only needed for a report

    present = np.isfinite(curve)
    count = present.sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):  # NaN is right for too few seeds
        mean = np.sum(curve, axis=1, where=present) / count
        variance = np.sum((curve - mean[:, None]) ** 2, axis=1, where=present) / (count - 1)
        return mean, stdtrit(count - 1, 0.975) * np.sqrt(variance / count), count


def _settings(folder: Path) -> dict[str, Any]:
    """Not through `Run.open`, so that a report needs none of a user's own classes."""
    settings = read_settings(folder / EXPERIMENT)
    return settings | {
        key: interpret(key, settings.get(key, argument.default), argument)
        for key, argument in arguments_of(Schedule).items()
    }


def _final_row(line: Line, planned: int, seeds: int, summary: dict[str, Any]) -> dict[str, Any]:
    succeeded = summary.get("succeeded")
    row = {
        "run": line.label,
        "update": line.updates[-1],
        "updates": planned,
        "seeds": seeds,
        "failed": len(summary["failures"]) if summary else None,
        "succeeded": sum(succeeded) if succeeded else None,
        "success_rate": sum(succeeded) / seeds if succeeded else None,
    }
    if row["failed"] == seeds:  # its last scores are from before the failures
        return row
    for name in sorted(line.values, key=lambda name: not is_score(name)):
        row |= {name: line.values[name][-1], f"{name}_ci95": (line.bands or {})[name][-1]}
    return row


def _show(finals: list[dict[str, Any]], scores: list[str]) -> None:
    def score(row: dict[str, Any], name: str) -> str:
        if name not in row:
            return "-"
        if name in (FOUND, EVER):
            return f"{round(row[name] * row['seeds'])}/{row['seeds']}"
        interval = row[f"{name}_ci95"]
        return f"{row[name]:.3f}" + (f" +/- {interval:.3f}" if np.isfinite(interval) else "")

    rows = [
        [
            row["run"],
            f"{row['update']}/{row['updates']}",
            f"{row['seeds']}" + (f" ({row['failed']} failed)" if row["failed"] else ""),
            *(score(row, name) for name in scores),
            "-" if row["succeeded"] is None else f"{row['succeeded']}/{row['seeds']}",
        ]
        for row in finals
    ]
    say("\nMeans over agents at the last update, with 95% confidence over seeds:")
    has_bar = any(row["succeeded"] is not None for row in finals)
    header = ["run", "update", "seeds", *scores] + ["success"] * has_bar
    show_table(header, [row[: len(header)] for row in rows])
