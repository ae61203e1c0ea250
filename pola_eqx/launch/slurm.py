"""Sending runs to Slurm through submitit, a job for each."""

import dataclasses
import math
import re
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pola_eqx.config.layers import parse_overrides
from pola_eqx.config.values import parse_untyped
from pola_eqx.core.console import log
from pola_eqx.errors import RunError, StoppedError, import_extra
from pola_eqx.launch.process import configure_jax
from pola_eqx.launch.runner import train_runs
from pola_eqx.launch.stopping import Signals
from pola_eqx.runs.folder import Run, locked
from pola_eqx.runs.summary import is_finished

MAX_REQUEUES = 100
NOTICE_SECONDS = {"slurm": 90.0, "local": 30.0}  # submitit's defaults for `signal_delay_s`
_TIME_LIMITS = ("timeout_min", "slurm_timeout_min", "slurm_time")


@dataclasses.dataclass(frozen=True)
class Job:
    """Trains the run in `folder` from its latest checkpoint."""

    folder: Path
    notice_seconds: float = NOTICE_SECONDS["slurm"]
    accept_changes: bool = False

    def __call__(self) -> None:
        configure_jax()
        # Submitit's handler of the notice requeues the job and leaves. It gets the signal once the
        # run is saved, or sooner if waiting any longer would cost the job its place in the queue.
        notice = import_extra("submitit", "slurm").JobEnvironment._usr_sig()
        signals = Signals(
            stop=(notice,), save=(signal.SIGTERM,), patience_seconds=0.8 * self.notice_seconds
        )
        try:
            with locked(self.folder):
                train_runs([Run.open(self.folder)], signals, self.accept_changes)
        except StoppedError as stop:
            signal.raise_signal(stop.signal_number)

    def checkpoint(self) -> Any:
        """What submitit requeues after a time-out or a preemption: this same job."""
        return import_extra("submitit", "slurm").helpers.DelayedSubmission(self)


@dataclasses.dataclass(frozen=True)
class Cluster:
    """Where submitit sends jobs, with its `options` as `key=value`."""

    name: str
    options: Sequence[str] = ()

    def check(self, folder: Path) -> None:
        """Refuse what `submit` would, while nothing has been written yet."""
        if "%" in str(folder.resolve()):
            raise RunError(f"Slurm would read the % in {folder.resolve()} as a pattern")
        with tempfile.TemporaryDirectory() as scratch:
            _executor(Path(scratch), self.name, self.options)

    def submit(self, runs: Sequence[Run], logs: Path, accept_changes: bool = False) -> list[Any]:
        """Submit the runs as one array of jobs."""
        if not runs:
            return []
        executor, given = _executor(logs, self.name, self.options), job_parameters(self.options)
        notice = given.get(f"{self.name}_signal_delay_s", NOTICE_SECONDS[self.name])
        try:
            return executor.submit_array(
                [Job(run.folder.resolve(), float(notice), accept_changes) for run in runs]
            )
        except import_extra("submitit.core.utils", "slurm").FailedJobError as error:
            raise RunError(f"Slurm refused the jobs: {str(error).strip()}") from None

    def train(self, runs: Sequence[Run], logs: Path, accept_changes: bool) -> None:
        """`submit`, and wait until every run has finished."""
        if jobs := self.submit(runs, logs, accept_changes):
            log(f"Waiting for {len(jobs)} jobs, which log in {logs}.")
        for job in jobs:
            job.wait()
        for run, job in zip(runs, jobs, strict=True):
            if not is_finished(run):
                raise RunError(
                    f"the job of {run.folder} ended early: see {job.paths.stderr}. "
                    "The same command submits it again"
                )


def job_parameters(options: Sequence[str]) -> dict[str, Any]:
    """`key=value` options for submitit, with any time limit in minutes.

    Submitit passes a limit in another form on to Slurm, but then fails to requeue the job.
    """
    parameters = {}
    for key, text in parse_overrides(options).settings.items():
        parameters[key] = _minutes(key, text) if key in _TIME_LIMITS else parse_untyped(text)
        if key.endswith("_signal_delay_s") and type(parameters[key]) is not int:
            raise RunError(f"{key}: expected a whole number of seconds, got {text!r}")
    additional = parameters.get("slurm_additional_parameters")
    if isinstance(additional, dict) and "time" in additional:
        raise RunError("slurm_additional_parameters: give the time limit as --job timeout_min=N")
    return parameters


def _minutes(key: str, text: str) -> int:
    """A time in one of Slurm's forms, rounded up to minutes as Slurm rounds it."""
    match = re.fullmatch(r"(?:(?P<days>\d+)-)?(?P<clock>\d+(?::\d+){0,2})", text.strip("'\""))
    if match is None:
        raise RunError(f"{key}: expected minutes, or a time such as 1-12:00:00, got {text!r}")
    fields = [int(field) for field in match["clock"].split(":")]
    begins_with_hours = match["days"] is not None or len(fields) == 3
    units = (3600, 60, 1) if begins_with_hours else (60, 1)
    seconds = sum(field * unit for field, unit in zip(fields, units, strict=False))
    return int(match["days"] or 0) * 24 * 60 + math.ceil(seconds / 60)


def _executor(logs: Path, cluster: str, options: Sequence[str]) -> Any:
    given = job_parameters(options)
    try:
        executor = import_extra("submitit", "slurm").AutoExecutor(
            logs.resolve(), cluster=cluster, **{f"{cluster}_max_num_timeout": MAX_REQUEUES}
        )
        executor.update_parameters(**{"name": "pola-eqx", "timeout_min": 60} | given)
    except (RuntimeError, NameError, ValueError, AssertionError) as error:
        raise RunError(f"cannot submit to {cluster}: {str(error).splitlines()[0]}") from None
    return executor
