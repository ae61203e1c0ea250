"""`metrics.csv`: a row for each evaluated update, seed and agent."""

import csv
import io
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from pola_eqx.named import HostArrays
from pola_eqx.runs.atomic import replacing
from pola_eqx.runs.errors import RunError

INDEX = ("update", "seed", "agent")
FOUND, EVER = "found_tft", "found_tft_ever"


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


def scored_updates(path: Path) -> set[int]:
    """The updates that have rows. Reading them all also proves the file sound."""
    return {int(row["update"]) for row in _rows(path)} if path.exists() else set()


def read_curves(
    path: Path, seeds: Sequence[int], seats: range
) -> tuple[list[int], dict[str, Float[np.ndarray, "update seed"]]]:
    """The updates, and each metric's mean over `seats`. NaN stands where a seed lacks a value."""
    names: list[str] = []
    totals: dict[tuple[int, int], Float[np.ndarray, " column"]] = {}
    for row in _rows(path):
        names = [name for name in row if name not in INDEX]
        place = int(row["update"]), int(row["seed"])
        if place[1] not in seeds:
            raise RunError(f"{path} has seed {place[1]}, which the run's experiment.toml has not")
        if int(row["agent"]) not in seats:
            continue
        # The leading 1 counts the agents.
        totals[place] = totals.get(place, 0) + np.array([1, *(_number(row[n]) for n in names)])
    updates = {update: i for i, update in enumerate(sorted({update for update, _ in totals}))}
    means = np.full((len(names), len(updates), len(seeds)), np.nan)
    for (update, seed), total in totals.items():
        if total[0] == len(seats):
            means[:, updates[update], seeds.index(seed)] = total[1:] / len(seats)
    curves = dict(zip(names, means, strict=True))
    if FOUND in curves:
        # The paper's rule: the first policy is not tested, and a later failure takes nothing away.
        curves[FOUND] = np.nan_to_num(curves[FOUND])
        trained = np.array(list(updates))[:, None] > 0
        curves[EVER] = np.maximum.accumulate(curves[FOUND] * trained)
    return list(updates), curves


def _rows(path: Path) -> Iterator[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        # A killed process may have left half a line.
        reader = csv.DictReader(line for line in file if line.endswith("\n"))
        try:
            for row in reader:
                for name in INDEX:
                    int(row[name])
                for cell in row.values():
                    _number(cell)
                yield row
        except (KeyError, TypeError, ValueError, csv.Error):
            raise RunError(f"{path} is damaged at line {reader.line_num}") from None


def _number(cell: str) -> float:
    return math.nan if cell == "" else float(cell)


def _lines(rows: list[list]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
