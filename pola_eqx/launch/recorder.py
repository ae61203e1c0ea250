"""Keeping one run's folder up to date while it trains."""

import numpy as np

from pola_eqx.console import say
from pola_eqx.named import HostArrays
from pola_eqx.runs.checkpoint import Checkpoint, save_checkpoint
from pola_eqx.runs.folder import CHECKPOINTS, METRICS, SUMMARY, Run
from pola_eqx.runs.metrics import append_metrics, sync_metrics, trim_metrics
from pola_eqx.runs.summary import failures
from pola_eqx.runs.tensorboard import TensorBoardLog


class Recorder:
    """Records the `members` of a batch of runs that belong to `run`, from its `checkpoint` on."""

    def __init__(
        self, run: Run, members: slice, columns: list[str], checkpoint: Checkpoint | None
    ) -> None:
        self._run, self._members, self._columns = run, members, columns
        self._earlier_seconds = checkpoint.seconds if checkpoint else {}
        self._reported: list[dict] = []
        experiment, saved = run.experiment, checkpoint.update if checkpoint else -1
        (run.folder / SUMMARY).unlink(missing_ok=True)
        run.write_experiment()
        run.record_start(max(saved, 0))
        # Rows past the checkpoint will be made again, and an extended run's old last row was not
        # due. Without them the file equals that of a run that never stopped.
        trim_metrics(
            run.folder / METRICS, columns, lambda u: u <= saved and experiment.is_scored(u)
        )
        self._tensorboard = (
            TensorBoardLog(run.folder, saved + 1) if experiment.output.tensorboard else None
        )

    def log(self, update: int, values: HostArrays, health: HostArrays) -> None:
        """Write the rows of `update`, for the seeds that have not failed."""
        healthy = np.flatnonzero(~health["failed"][self._members].any(axis=1))
        seeds = [self._run.experiment.seeds[index] for index in healthy]
        values = {name: array[healthy] for name, array in self._own(values).items()}
        append_metrics(self._run.folder / METRICS, self._columns, update, seeds, values)
        if self._tensorboard:
            self._tensorboard.append(update, seeds, values)

    def report_failures(self, health: HostArrays) -> None:
        for failure in failures(self._run.experiment, self._own(health)):
            if failure not in self._reported:
                self._reported.append(failure)
                say(
                    f"Seed {failure['seed']} of {self._run.folder} went non-finite at update "
                    f"{failure['update']}, in agent {', '.join(map(str, failure['agents']))}. "
                    "It keeps its last good state."
                )

    def save(self, update: int, arrays: HostArrays, seconds: dict[str, float]) -> Checkpoint:
        total = {
            name: spent + self._earlier_seconds.get(name, 0) for name, spent in seconds.items()
        }
        checkpoint = Checkpoint(update, self._own(arrays), total)
        sync_metrics(self._run.folder / METRICS)
        save_checkpoint(self._run.folder / CHECKPOINTS, checkpoint, self._run.experiment)
        return checkpoint

    def close(self) -> None:
        if self._tensorboard:
            self._tensorboard.close()

    def _own(self, arrays: HostArrays) -> HostArrays:
        return {name: array[self._members] for name, array in arrays.items()}
