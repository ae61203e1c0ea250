"""Comparing runs: curves with confidence bands, success rates and a table."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from pola_eqx.runs.atomic import write_text
from pola_eqx.runs.console import say, show_table
from pola_eqx.runs.errors import RunError
from pola_eqx.runs.figures import PANELS, Line, draw_lines
from pola_eqx.runs.folder import EXPERIMENT, METRICS, read_record
from pola_eqx.runs.layers import read_settings
from pola_eqx.runs.metrics import read_curves
from pola_eqx.runs.options import Schedule
from pola_eqx.runs.summary import is_score, read_summary
from pola_eqx.runs.sweep import run_folders
from pola_eqx.runs.values import interpret
from pola_eqx.settings import arguments_of

ByUpdate = Float[np.ndarray, " update"]


def report(folders: Sequence[Path], out: Path) -> None:
    """Write `report.png`, `report.csv` and `curves.csv` in `out`, and print the table."""
    lines, finals, points, levels = [], [], [], []
    for label, folder in _labelled(folders).items():
        read_record(folder)
        schedule = _schedule(folder)
        seeds = range(schedule.seed, schedule.seed + schedule.seeds)
        started = (folder / METRICS).exists()
        updates, curves = (
            read_curves(folder / METRICS, seeds, schedule.agents) if started else ([], {})
        )
        if not updates:
            say(f"{folder} has no metrics yet, and is left out.")
            continue
        summary = read_summary(folder)
        if "levels" in summary:
            levels.append(summary["levels"])

        estimates = {name: mean_and_interval(curve) for name, curve in curves.items()}
        means, bands = ({name: e[part] for name, e in estimates.items()} for part in (0, 1))
        lines.append(Line(label, updates, means, bands))
        finals.append(_final_row(lines[-1], schedule.updates, len(seeds), summary))
        points += [
            {"run": label, "metric": name, "update": u, "mean": m, "ci95": h, "seeds": n}
            for name, estimate in estimates.items()
            for u, m, h, n in zip(updates, *estimate, strict=True)
            if n
        ]
    if not lines:
        raise RunError("none of these runs has any metrics yet")

    out.mkdir(parents=True, exist_ok=True)
    shared_levels = levels[0] if levels and all(other == levels[0] for other in levels) else {}
    draw_lines(out / "report.png", lines, shared_levels, "\n(bands: 95% confidence over seeds)")
    _write_csv(out / "report.csv", finals)
    _write_csv(out / "curves.csv", points)
    _show(finals)
    say(f"Wrote report.png, report.csv and curves.csv in {out}.")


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


def _schedule(folder: Path) -> Schedule:
    """Only the top-level keys, so that a report needs none of a user's own classes."""
    settings = read_settings(folder / EXPERIMENT)
    return Schedule(
        **{
            key: interpret(key, settings[key], argument)
            for key, argument in arguments_of(Schedule).items()
            if key in settings
        }
    )


def _labelled(folders: Sequence[Path]) -> dict[str, Path]:
    """Each run under its short name, or under its path where short names clash."""
    named = {path: name for folder in folders for name, path in run_folders(folder).items()}
    names = list(named.values())
    return {name if names.count(name) == 1 else str(path): path for path, name in named.items()}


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
    for name in filter(is_score, line.values):
        row |= {name: line.values[name][-1], f"{name}_ci95": (line.bands or {})[name][-1]}
    return row


def _show(finals: list[dict[str, Any]]) -> None:
    def score(row: dict[str, Any], name: str) -> str:
        if name not in row:
            return "-"
        interval = row[f"{name}_ci95"]
        return f"{row[name]:.3f}" + (f" +/- {interval:.3f}" if np.isfinite(interval) else "")

    rows = [
        [
            row["run"],
            f"{row['update']}/{row['updates']}",
            f"{row['seeds']}" + (f" ({row['failed']} failed)" if row["failed"] else ""),
            *(score(row, name) for name in PANELS),
            "-" if row["succeeded"] is None else f"{row['succeeded']}/{row['seeds']}",
        ]
        for row in finals
    ]
    say("\nReward per round at the last update, with 95% confidence over seeds:")
    show_table(["run", "update", "seeds", *PANELS, "success"], rows)


def _write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    def cell(value: Any) -> Any:
        if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")):
            return f"'{value}"  # or a spreadsheet would run it as a formula
        return "" if isinstance(value, float) and np.isnan(value) else value

    text = io.StringIO()
    columns = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: cell(value) for name, value in row.items()} for row in rows)
    write_text(path, text.getvalue())
