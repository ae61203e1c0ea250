"""How well one trial of a search has done."""

import dataclasses
import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from pola_eqx.config.search import SUCCESS
from pola_eqx.core.checking import describe
from pola_eqx.errors import SettingError
from pola_eqx.evaluation.score_names import is_upper_bound
from pola_eqx.launch.results import Results
from pola_eqx.runs.atomic import write_json
from pola_eqx.runs.budget import ROUNDS, SECONDS
from pola_eqx.runs.folder import SUMMARY, Run
from pola_eqx.runs.summary import read_summary, with_named_scores
from pola_eqx.tuning.case import Objective


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A finished trial. Its costs are those of all its seeds.

    Attributes:
        objective: Its value, which is the worst possible if it or a seed is non-finite. Such a
            seed only lowers a share of successes.
        margin: For such a share, how far a seed ends beyond its nearest bound, on average.
        merit: Orders the trials, so that the best has most.
    """

    folder: Path
    objective: float
    margin: float | None
    merit: float
    failed: int
    rounds: float
    seconds: float

    @property
    def is_evidence(self) -> bool:
        """False if nothing in the trial could rank it above another."""
        if self.margin is None:
            return math.isfinite(self.objective)
        return self.objective > 0 or math.isfinite(self.margin)


def why_no_evidence(outcomes: Collection[Outcome], objective: Objective | None) -> str:
    """Say why none of these trials can be chosen."""
    if all(each.failed for each in outcomes):
        return "a seed went non-finite in every trial. Search lower rates"
    if callable(objective):
        return "the objective's function gave NaN or an infinity for every trial that stayed finite"
    score = "a score that `success` bounds" if objective == SUCCESS else objective
    return f"{score} is empty in every trial that stayed finite. Choose another objective"


def rescore(run: Run) -> None:
    """Give a finished trial's scores today's meaning, as another release may have trained it."""
    if (summary := with_named_scores(run)) != read_summary(run.folder):
        write_json(run.folder / SUMMARY, summary)


def judge(run: Run, objective: Objective) -> Outcome:
    """Return the outcome of a finished run."""
    summary = read_summary(run.folder)
    failed, margin = len(summary["failures"]), None
    if objective == SUCCESS:
        value, margin = float(np.mean(summary["succeeded"])), _margin(summary)
        # A few seeds give few shares. The margin decides among equal ones, and no others.
        merit = value + math.atan(margin) / (4 * len(summary["seeds"]))
    else:
        sign = -1 if isinstance(objective, str) and is_upper_bound(objective) else 1
        value = math.nan if failed else _value(run, summary, objective)
        merit = sign * value if math.isfinite(value) else -math.inf
        value = sign * merit
    rounds, seconds = (float(np.array(summary[x], dtype=float).sum()) for x in (ROUNDS, SECONDS))
    return Outcome(run.folder, value, margin, merit, failed, rounds, seconds)


def _value(run: Run, summary: dict[str, Any], objective: Objective) -> float:
    if isinstance(objective, str):
        return float(np.array(summary[objective], dtype=float).mean())
    value = objective(Results(run.folder, {"": run}))
    if np.shape(value) != () or np.asarray(value).dtype.kind not in "fiub":
        raise SettingError("objective", f"must return one number, got {describe(value)}")
    return float(value)


def _margin(summary: dict[str, Any]) -> float:
    beyond = [
        (np.array(summary[name], dtype=float) - bound) * (-1 if is_upper_bound(name) else 1)
        for name, bound in summary["success"].items()
    ]
    margin = float(np.min(beyond, axis=0).mean())
    return -math.inf if math.isnan(margin) else margin
