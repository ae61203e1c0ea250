"""`budget.csv`: what each seed's training had cost by each scored update."""

import csv
import io
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from pola_eqx.errors import RunError
from pola_eqx.evaluation.score_names import ROUNDS, SECONDS
from pola_eqx.runs.atomic import write_text

BUDGET = "budget.csv"
_HEADER = f"update,seed,{ROUNDS},{SECONDS}\n"


class Cost(NamedTuple):
    """The rounds that one seed has played, and its share of the time. NaN stands for unknown."""

    rounds: float = math.nan
    seconds: float = math.nan


def trim_budget(folder: Path, keep: Callable[[int], bool]) -> None:
    """Start the file, or drop the rows of the updates that `keep` rejects."""
    rows = [_line(*at, cost) for at, cost in _read(folder).items() if keep(at[0])]
    write_text(folder / BUDGET, _HEADER + "".join(rows))


def append_budget(folder: Path, update: int, costs: dict[int, Cost]) -> None:
    """Add a row for each seed of `costs`."""
    try:
        with (folder / BUDGET).open("a", encoding="utf-8", newline="") as file:
            file.writelines(_line(update, seed, cost) for seed, cost in costs.items())
    except OSError as error:
        raise RunError(f"cannot write {folder / BUDGET}: {error.strerror}") from None


def read_budget(
    folder: Path, updates: Sequence[int], seeds: Sequence[int]
) -> dict[str, Float[np.ndarray, "update seed"]]:
    """The rounds and the seconds by name. They are NaN where the file has no row."""
    rows = _read(folder)
    costs = np.array([[rows.get((update, seed), Cost()) for seed in seeds] for update in updates])
    rounds, seconds = np.moveaxis(costs.reshape(len(updates), len(seeds), 2), -1, 0)
    return {ROUNDS: rounds, SECONDS: seconds}


def _line(update: int, seed: int, cost: Cost) -> str:
    return f"{update},{seed},{cost.rounds:.0f},{cost.seconds:.6g}\n"


def _read(folder: Path) -> dict[tuple[int, int], Cost]:
    if not (path := folder / BUDGET).exists():
        return {}
    text = path.read_text("utf-8-sig", errors="replace")
    rows = {}
    for number, row in enumerate(csv.DictReader(io.StringIO(text)), 2):
        try:
            rows[int(row["update"]), int(row["seed"])] = Cost(
                float(row[ROUNDS]), float(row[SECONDS])
            )
        except (KeyError, TypeError, ValueError):
            if number <= text.count("\n"):  # a killed process may have left half a last line
                raise RunError(f"{path} is damaged at line {number}: mend or delete it") from None
    return rows
