"""Sending runs to Slurm through submitit, a job for each."""

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pola_eqx.config.layers import parse_overrides
from pola_eqx.config.values import parse_untyped
from pola_eqx.launch.process import configure_jax
from pola_eqx.launch.runner import train_runs
from pola_eqx.runs.errors import RunError, import_extra
from pola_eqx.runs.folder import Run, locked

MAX_REQUEUES = 100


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


def check_cluster(folder: Path, cluster: str, options: Sequence[str]) -> None:
    """Refuse what `submit` would, while nothing has been written yet."""
    if "%" in str(folder.resolve()):
        raise RunError(f"Slurm would read the % in {folder.resolve()} as a pattern")
    with tempfile.TemporaryDirectory() as scratch:
        _executor(Path(scratch), cluster, options)


def submit(runs: Sequence[Run], logs: Path, cluster: str, options: Sequence[str]) -> list[Any]:
    """Submit the runs as one array of jobs. `options` are submitit's, as `key=value`."""
    executor = _executor(logs, cluster, options)
    try:
        return executor.submit_array([Job(run.folder.resolve()) for run in runs])
    except import_extra("submitit.core.utils", "slurm").FailedJobError as error:
        raise RunError(f"Slurm refused the jobs: {str(error).strip()}") from None


def _executor(logs: Path, cluster: str, options: Sequence[str]) -> Any:
    given = {key: parse_untyped(text) for key, text in parse_overrides(options).settings.items()}
    try:
        executor = import_extra("submitit", "slurm").AutoExecutor(
            logs.resolve(), cluster=cluster, **{f"{cluster}_max_num_timeout": MAX_REQUEUES}
        )
        executor.update_parameters(**{"name": "pola-eqx", "timeout_min": 60} | given)
    except (RuntimeError, NameError, ValueError, AssertionError) as error:
        raise RunError(f"cannot submit to {cluster}: {str(error).splitlines()[0]}") from None
    return executor
