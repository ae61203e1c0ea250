"""A tuning from its first trial to its report: search, choose, and train on the reported seeds.

Each batch of trials is a sweep under `trials/`, and `tuning.json` has the values of each. So a
tuning resumes as sweeps do. In the end the folder itself becomes the run or the sweep of the best.
"""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

import jax

from pola_eqx.analysis.entries import as_text
from pola_eqx.config.cases import Point
from pola_eqx.config.experiment import keys_in_case
from pola_eqx.config.layers import SWEEP, TUNING
from pola_eqx.config.search import Values
from pola_eqx.config.writing import brief_toml
from pola_eqx.core.console import log, show_table, warn
from pola_eqx.errors import RunError, SettingError
from pola_eqx.launch import studies
from pola_eqx.launch.runner import train_runs
from pola_eqx.launch.slurm import Cluster
from pola_eqx.runs.atomic import write_csv, write_json, write_text
from pola_eqx.runs.budget import ROUNDS, SECONDS
from pola_eqx.runs.folder import Run, locked, read_versioned, require_unused
from pola_eqx.runs.sweep import Sweep
from pola_eqx.tuning.judging import rescore
from pola_eqx.tuning.plan import Plan, objective_name
from pola_eqx.tuning.record import BEST, TRIALS, has_trained, open_record
from pola_eqx.tuning.trials import Trials, as_subject, as_words


@dataclasses.dataclass(frozen=True)
class Tuned:
    """The values that each case chose, and the runs of those on the reported seeds."""

    best: dict[str, Values]
    runs: dict[str, Run]


def tune(plan: Plan, folder: Path, caller: studies.Caller, cluster: Cluster | None = None) -> Tuned:
    """Carry `plan` out in `folder`, or go on with it there. A `cluster` does all the training."""
    if jax.process_count() > 1:
        raise RunError("a tuning runs in one process: spread it with --cluster")
    studies.check_ahead({label: case.base for label, case in plan.cases.items()})
    if cluster:
        cluster.check(folder)
    if not (folder / TUNING).exists() and set(folder.glob("*")) != {folder / TRIALS}:
        require_unused(folder)
    with locked(folder / TRIALS):
        plan, record = open_record(plan, folder)
        search = _Search(plan, record, folder, caller, cluster)
        with studies.telling_how_to_resume(folder):
            best = search.run()
            chosen = {label: plan.cases[label].reported(values) for label, values in best.items()}
            if not any(each.agents_of_seed for each in chosen.values()):  # no file describes those
                write_text(folder / BEST, brief_toml(chosen, best))
            sweep = Sweep.of_cases(chosen)
            with locked(folder):  # beside the trials, where a new run would want an empty folder
                sweep.create(folder)
            if cluster:
                search.train_on(cluster, sweep.runs(folder))
        log("\nNow on the seeds that are reported.")
        return Tuned(best, studies.start(sweep, folder, caller))


class _Search:
    """The trials of all cases, batch after batch."""

    def __init__(
        self,
        plan: Plan,
        record: dict[str, Any],
        folder: Path,
        caller: studies.Caller,
        cluster: Cluster | None,
    ) -> None:
        self._plan, self._record, self._folder = plan, record, folder
        self._caller, self._cluster = caller, cluster
        self._trials = {
            label: Trials(label, case, plan.protocol, caller.computations, folder / TRIALS)
            for label, case in plan.cases.items()
        }

    def run(self) -> dict[str, Values]:
        """Return the best values of each case. A tuning that has chosen keeps its choice."""
        best = self._record.get("best")
        if best is None:
            self._try_all()
            return self._choose()
        if callable(self._plan.objective):  # which the record cannot tell from another function
            self._try_all()
            if any(self._trials[label].has_better(values) for label, values in best.items()):
                problem = "chose other values, by another objective"
                raise RunError(f"the tuning in {self._folder} {problem}: choose another folder")
        log(f"The tuning in {self._folder} has chosen its values.")
        return best

    def train_on(self, cluster: Cluster, runs: list[Run]) -> None:
        """Send each unfinished run to `cluster`, and wait for them all."""
        unfinished = studies.ready_for_jobs(runs, self._caller)
        cluster.train(unfinished, self._folder / "jobs", self._caller.accept_changes)

    def _try_all(self) -> None:
        for label, case in self._plan.cases.items():
            for key, reason in case.left_out.items():
                log(f"{as_subject(label)} does not search {key}: {reason}.")
        protocol, proposed = self._plan.protocol, self._record["proposed"]
        for batch, first in enumerate(range(0, protocol.trials, protocol.at_once)):
            count = min(protocol.at_once, protocol.trials - first)
            folder = self._folder / TRIALS / str(batch)
            log(f"\nTrials {first} to {first + count - 1} of {protocol.trials}, for each case.")
            if batch == len(proposed) - 1 and self._is_stuck(proposed[batch], folder):
                shutil.rmtree(folder, ignore_errors=True)
                proposed.pop()
            if batch == len(proposed):
                proposed.append({label: x.propose(count) for label, x in self._trials.items()})
                write_json(self._folder / TUNING, self._record)
            self._try(proposed[batch], folder)
            if batch == len(proposed) - 1 and "best" not in self._record:
                self._write_trials()

    def _is_stuck(self, batch: dict[str, list[Values]], folder: Path) -> bool:
        """An earlier release recorded impossible values too, and then could not go on."""
        return not has_trained(folder) and any(
            isinstance(self._trials[label].examine(values), SettingError)
            for label, proposals in batch.items()
            for values in proposals
        )

    def _try(self, batch: dict[str, list[Values]], folder: Path) -> None:
        """Train the trials of a batch that are new, and judge them."""
        is_begun, points = (folder / SWEEP).exists(), {}
        laid_out = read_versioned(folder / SWEEP, {"points"})["points"] if is_begun else ()
        for label, proposals in batch.items():
            with keys_in_case(label):
                points |= self._trials[label].add(proposals, laid_out)
        sweep = Sweep({k: dataclasses.replace(x, point=Point(k)) for k, x in points.items()})
        runs = dict(zip(points, self._trained(sweep, folder), strict=True))
        for run in runs.values() if "best" not in self._record else ():
            rescore(run)
        for trials in self._trials.values():
            trials.judge(runs)

    def _trained(self, sweep: Sweep, folder: Path) -> list[Run]:
        if not sweep.points:
            return []
        with locked(folder):
            sweep.create(folder)
        runs, caller = sweep.runs(folder), self._caller
        if self._cluster:
            self.train_on(self._cluster, runs)
        else:
            with studies.claimed([folder, *(run.folder for run in runs)]):
                train_runs(runs, caller.signals, caller.accept_changes, caller.computations)
        return runs

    def _choose(self) -> dict[str, Values]:
        """Record and print the choice, unless some case has no evidence for one."""
        best, rows = {label: {} for label in self._trials}, []
        for label, trials in self._trials.items():
            if not trials.case.space:
                continue
            if problem := trials.why_no_best():
                whose = f"the case {label!r} has" if label else "there is"
                kept = f"The trials are kept: see {self._folder / 'trials.csv'}"
                raise RunError(f"{whose} no best trial, as {problem}.\n{kept}")
            best[label], outcome = trials.best()
            if outcome.failed:
                warn(f"Warning: a seed of the best trial of {label or 'all'} went non-finite.")
            objective = objective_name(trials.case), f"{outcome.objective:z.4g}"
            rows.append([label, as_words(best[label]), *objective])
        costs = {label: self._cost(trials) for label, trials in self._trials.items()}
        write_json(self._folder / TUNING, self._record | {"best": best, "costs": costs})
        log("\nThe best trials. The objective flatters them, as they were chosen by it:")
        show_table(["case", "values", "objective", "reached"], rows, text_columns=3)
        return best

    def _cost(self, trials: Trials) -> dict[str, float | None]:
        rounds = sum(each.rounds for each in trials.outcomes.values())
        seconds = sum(each.seconds for each in trials.outcomes.values())
        return {ROUNDS: rounds if rounds >= 0 else None, SECONDS: seconds}

    def _write_trials(self) -> None:
        searched = {key: None for case in self._plan.cases.values() for key in case.space}
        rows = [
            {"case": label, "trial": number, "objective": outcome.objective}
            | ({} if outcome.margin is None else {"margin": outcome.margin})
            | searched
            | {k: as_text(v) if isinstance(v, list | dict) else v for k, v in values.items()}
            | {"failed": outcome.failed, ROUNDS: outcome.rounds}
            | {"folder": outcome.folder.relative_to(self._folder).as_posix()}
            for label, trials in self._trials.items()
            for number, (values, outcome) in enumerate(trials.results())
        ]
        write_csv(self._folder / "trials.csv", rows)
