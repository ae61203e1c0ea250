"""A tuning from its first trial to its report: search, choose, and train on the reported seeds.

Each batch of trials is a sweep under `trials/`, and `tuning.json` has the values of each. So a
tuning resumes as sweeps do. In the end the folder itself becomes the run or the sweep of the best.
"""

import dataclasses
import importlib.metadata
import json
import shutil
from pathlib import Path
from typing import Any

import jax

from pola_eqx.analysis.entries import as_text
from pola_eqx.config.cases import Point
from pola_eqx.config.experiment import Experiment, keys_in_case
from pola_eqx.config.layers import RECORD, SWEEP, TUNING
from pola_eqx.config.writing import brief_toml
from pola_eqx.core.console import log, show_table, warn
from pola_eqx.errors import RunError
from pola_eqx.launch import studies
from pola_eqx.launch.analysing import write_report
from pola_eqx.launch.runner import train_runs
from pola_eqx.launch.slurm import Cluster
from pola_eqx.runs.atomic import write_csv, write_json, write_text
from pola_eqx.runs.budget import ROUNDS, SECONDS
from pola_eqx.runs.checkpoint import CHECKPOINTS, FORMAT_VERSION
from pola_eqx.runs.folder import Run, locked, read_versioned, require_unused
from pola_eqx.runs.sweep import Sweep
from pola_eqx.runs.upgrade import DEFAULTS
from pola_eqx.tuning.judging import Outcome, judge
from pola_eqx.tuning.plan import Plan
from pola_eqx.tuning.sampler import Values, propose

TRIALS, BEST = "trials", "best.toml"
_FIELDS = {"identity", "source", "proposed"}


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
        search = _Search(plan, folder, caller, cluster)
        with studies.telling_how_to_resume(folder):
            best = search.run()
            chosen = {label: plan.cases[label].experiment(x, {}) for label, x in best.items()}
            search.write_choice(best, chosen)
            sweep = Sweep.of_cases(chosen)
            with locked(folder):  # beside the trials, where a new run would want an empty folder
                sweep.create(folder)
            if cluster:
                search.train_on(cluster, sweep.runs(folder))
        log("\nNow on the seeds that are reported.")
        trained = studies.start(sweep, folder, caller)
        if len(chosen) == 1:  # a sweep has ended with its own
            write_report([folder], folder)
    return Tuned(best, trained)


def is_searching(folder: Path) -> bool:
    """Whether `folder` holds a tuning that has not yet chosen."""
    return (folder / TUNING).exists() and not any((folder / x).exists() for x in (RECORD, SWEEP))


def stored_plan(folder: Path) -> Plan:
    """The plan of the tuning in `folder`."""
    if (source := read_versioned(folder / TUNING, _FIELDS)["source"]) is None:
        raise RunError(f"{folder} was begun from Python: make the same call again to continue it")
    return Plan.of_source(source)


class _Search:
    """The trials of all cases, batch after batch."""

    def __init__(
        self, plan: Plan, folder: Path, caller: studies.Caller, cluster: Cluster | None
    ) -> None:
        self._plan, self._folder, self._caller, self._cluster = plan, folder, caller, cluster
        self._record = _open_record(plan, folder)
        self._trials: dict[str, list[tuple[Values, Outcome]]] = {label: [] for label in plan.cases}

    def run(self) -> dict[str, Values]:
        """The best values of each case."""
        protocol, proposed = self._plan.protocol, self._record["proposed"]
        for batch, first in enumerate(range(0, protocol.trials, protocol.at_once)):
            count = min(protocol.at_once, protocol.trials - first)
            log(f"\nTrials {first} to {first + count - 1} of {protocol.trials}, for each case.")
            if is_new := batch == len(proposed):
                proposed.append({label: self._propose(label, count) for label in self._trials})
                write_json(self._folder / TUNING, self._record)
            self._try(proposed[batch], self._folder / TRIALS / str(batch))
            if is_new:
                self._write_trials()
        return {label: self._best(label)[0] for label in self._trials}

    def write_choice(self, best: dict[str, Values], chosen: dict[str, Experiment]) -> None:
        """Write `trials.csv` and `best.toml`, and print the choice."""
        if self._record.setdefault("best", best) != best:
            problem = "chose other values, by another objective"
            raise RunError(f"the tuning in {self._folder} {problem}: choose another folder")
        costs = {label: self._cost(label) for label in best}
        write_json(self._folder / TUNING, self._record | {"costs": costs})
        self._write_trials()
        if not any(each.agents_of_seed for each in chosen.values()):  # no file describes modules
            write_text(self._folder / BEST, brief_toml(chosen, best))
        rows = []
        for label, values in best.items():
            if (outcome := self._best(label)[1]).failed:
                warn(f"Warning: a seed of the best trial of {label or 'all'} went non-finite.")
            told = " ".join(f"{key}={as_text(value)}" for key, value in values.items())
            rows.append([label, told, f"{outcome.objective:z.4g}"])
        log("\nThe best trials. The objective flatters them, as they were chosen by it:")
        show_table(["case", "values", self._plan.description["objective"]], rows, text_columns=2)

    def train_on(self, cluster: Cluster, runs: list[Run]) -> None:
        """Send each unfinished run to `cluster`, and wait for them all."""
        unfinished = studies.ready_for_jobs(runs, self._caller)
        cluster.train(unfinished, self._folder / "jobs", self._caller.accept_changes)

    def _propose(self, label: str, count: int) -> list[Values]:
        tried = [(values, outcome.merit) for values, outcome in self._trials[label]]
        return propose(self._plan.cases[label].space, tried, count, self._plan.protocol.seed)

    def _try(self, batch: dict[str, list[Values]], folder: Path) -> None:
        """Values that a case has had before are not trained again."""
        protocol = self._plan.protocol
        settings = {"seed": protocol.seed, "seeds": protocol.seeds, "output.curves": False}
        outcomes = {(k, repr(values)): x for k, own in self._trials.items() for values, x in own}
        names, points = {}, {}
        for label, proposals in batch.items():
            for number, values in enumerate(proposals, len(self._trials[label])):
                if (label, repr(values)) not in outcomes | names:
                    names[label, repr(values)] = name = f"{label} trial {number}".strip()
                    with keys_in_case(label):
                        experiment = self._plan.cases[label].experiment(values, settings)
                    points[name] = dataclasses.replace(experiment, point=Point(name))
        runs = dict(zip(points, self._trained(Sweep(points), folder), strict=True))
        outcomes |= {key: judge(runs[name], self._plan.objective) for key, name in names.items()}
        for label, proposals in batch.items():
            self._trials[label] += [(each, outcomes[label, repr(each)]) for each in proposals]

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

    def _best(self, label: str) -> tuple[Values, Outcome]:
        return max(self._trials[label], key=lambda trial: trial[1].merit)

    def _cost(self, label: str) -> dict[str, float | None]:
        outcomes = {outcome.folder: outcome for _, outcome in self._trials[label]}.values()
        rounds = sum(each.rounds for each in outcomes)
        seconds = sum(each.seconds for each in outcomes)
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
            for number, (values, outcome) in enumerate(trials)
        ]
        write_csv(self._folder / "trials.csv", rows)


def _open_record(plan: Plan, folder: Path) -> dict[str, Any]:
    if (folder / TUNING).exists():
        record = read_versioned(folder / TUNING, _FIELDS)
        # A release with other keys gives the same files another identity.
        is_same_source = plan.source and record["source"] == json.loads(json.dumps(plan.source))
        if record["identity"] == plan.identity or is_same_source:
            return record
        if "best" in record or any((folder / TRIALS).glob(f"*/*/{CHECKPOINTS}")):
            more = f", or train its choice anew by running {BEST}" if "best" in record else ""
            raise RunError(f"{folder} holds a different tuning: choose another folder{more}")
        # It was refused before it had trained, which should not block the corrected command.
        shutil.rmtree(folder / TRIALS / "0", ignore_errors=True)
    return {
        "format_version": FORMAT_VERSION,
        "identity": plan.identity,
        "tuner": f"Optuna {importlib.metadata.version('optuna')}: random, then TPE",
        **plan.description,
        "source": plan.source,
        "proposed": [],
        **DEFAULTS,
    }
