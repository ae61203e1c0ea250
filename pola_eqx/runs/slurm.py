"""Sending runs to Slurm through submitit, a job for each."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pola_eqx.runs.errors import RunError, import_extra
from pola_eqx.runs.folder import Run, locked
from pola_eqx.runs.layers import parse_overrides
from pola_eqx.runs.process import configure_jax
from pola_eqx.runs.runner import train_runs
from pola_eqx.runs.values import parse_untyped

MOST_REQUEUES = 100


@dataclasses.dataclass(frozen=True)
class Job:
    """Trains the run in `folder` from its latest checkpoint."""

    folder: Path

    def __call__(self) -> None:
        configure_jax()
        with locked(self.folder):
            # Signals are left to submitit, which needs them to requeue the job.
            train_runs([Run.open(self.folder)], stop_signals=())

    def checkpoint(self) -> Any:
        """What submitit requeues after a time-out or a preemption: this same job."""
        return import_extra("submitit", "slurm").helpers.DelayedSubmission(self)


def make_executor(folder: Path, cluster: str, options: Sequence[str]) -> Any:
    """An executor that logs under `folder`. `options` are submitit's, as `key=value`."""
    submitit = import_extra("submitit", "slurm")
    parameters = {
        key: parse_untyped(text) for key, text in parse_overrides(options).settings.items()
    }
    if "%" in str(folder.resolve()):
        raise RunError(f"Slurm would read the % in {folder.resolve()} as a pattern")
    try:
        executor = submitit.AutoExecutor(
            folder.resolve() / "jobs",
            cluster=cluster,
            **{f"{cluster}_max_num_timeout": MOST_REQUEUES},
        )
        executor.update_parameters(**{"name": "pola-eqx", "timeout_min": 60} | parameters)
    except (RuntimeError, NameError, ValueError, AssertionError) as error:
        raise RunError(f"cannot submit to {cluster}: {str(error).splitlines()[0]}") from None
    return executor


def submit(executor: Any, runs: Sequence[Run]) -> list[Any]:
    """Submit the runs as one array, and return their jobs."""
    failed_job = import_extra("submitit.core.utils", "slurm").FailedJobError
    try:
        return executor.submit_array([Job(run.folder.resolve()) for run in runs])
    except failed_job as error:
        raise RunError(f"Slurm refused the jobs: {str(error).strip()}") from None
