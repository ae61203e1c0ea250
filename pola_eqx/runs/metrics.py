"""`metrics.csv`: a row for each evaluated update, seed and agent."""

import csv
import io
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from pola_eqx.runs.atomic import replacing
from pola_eqx.runs.errors import RunError
from pola_eqx.runs.named import HostArrays

INDEX = ("update", "seed", "agent")


def trim_metrics(path: Path, columns: Sequence[str], keep: Callable[[int], bool]) -> None:
    """Start the file, or drop the rows of the updates that `keep` rejects."""
    with replacing(path) as new:
        new.write(_lines([[*INDEX, *columns]]))
        for row in _rows(path) if path.exists() else ():
            if keep(int(row["update"])):
                new.write(_lines([[row.get(name, "") for name in (*INDEX, *columns)]]))


def append_metrics(
    path: Path, columns: Sequence[str], update: int, seeds: Sequence[int], values: HostArrays
) -> None:
    """Add one update's rows. `values` are indexed by seed and agent, and may lack columns."""
    rows = [
        [update, seed, agent, *(values[c][i, agent] if c in values else "" for c in columns)]
        for i, seed in enumerate(seeds)
        for agent in range(values["self_play"].shape[1])
    ]
    try:
        with path.open("ab") as file:
            file.write(_lines(rows))
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}") from None


def sync_metrics(path: Path) -> None:
    """Put the rows on disk, so that no checkpoint is ever ahead of them."""
    with path.open("ab") as file:
        os.fsync(file.fileno())


def read_curves(
    path: Path, seeds: Sequence[int], agents: int
) -> tuple[list[int], dict[str, Float[np.ndarray, "update seed"]]]:
    """The updates, and each metric's mean over agents. NaN stands where a seed has no value."""
    rows_by_update: dict[int, dict[int, list[list[float]]]] = {}
    names: list[str] = []
    for row in _rows(path):
        names = [name for name in row if name not in INDEX]
        rows = rows_by_update.setdefault(int(row["update"]), {}).setdefault(int(row["seed"]), [])
        rows.append([float(row[name] or "nan") for name in names])
        if len(rows) == agents:  # keep only the mean, so that a long run of many agents fits
            rows_by_update[int(row["update"])][int(row["seed"])] = [np.mean(rows, axis=0).tolist()]
    means = np.full((len(names), len(rows_by_update), len(seeds)), np.nan)
    for i, by_seed in enumerate(rows_by_update.values()):
        for seed, rows in by_seed.items():
            means[:, i, seeds.index(seed)] = np.mean(rows, axis=0)
    return list(rows_by_update), dict(zip(names, means, strict=True))


def _rows(path: Path) -> Iterator[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        # A killed process may have left half a line.
        reader = csv.DictReader(line for line in file if line.endswith("\n"))
        for row in reader:
            whole = None not in row and None not in row.values()
            if not (whole and all(row.get(name, "").isdecimal() for name in INDEX)):
                raise RunError(f"{path} is damaged at line {reader.line_num}")
            yield row


def _lines(rows: list[list]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
